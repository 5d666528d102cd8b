import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from '@jest/globals';
import { REPO } from './lab/labs.js';

it('has every file that the walk-throughs in docs/architecture.md name', () => {
  const page = readFileSync(join(REPO, 'docs/architecture.md'), 'utf8');
  const files = [...page.matchAll(/`([\w-]+\/[\w/-]+\.ts)`/g)].map(([, file]) => file);
  const exists = (file) => existsSync(join(REPO, 'packages', file.includes('/src/') ? '' : 'sdk/src', file));
  expect([files.length > 20, files.filter((file) => !exists(file))]).toEqual([true, []]);
});
