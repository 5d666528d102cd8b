import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from '@jest/globals';
import { REPO } from './lab/labs.js';

const names = readdirSync(join(REPO, 'packages'));
const manifest = (folder) => JSON.parse(readFileSync(join(REPO, folder, 'package.json'), 'utf8'));

it.each(names)('%s has the licence', (name) => {
  expect(readFileSync(join(REPO, 'packages', name, 'LICENSE'))).toEqual(readFileSync(join(REPO, 'LICENSE')));
});

it.each(names.filter((name) => name !== 'sdk' && name !== 'cli'))('%s takes the sdk as a peer', (name) => {
  const { dependencies = {}, peerDependencies } = manifest(`packages/${name}`);
  expect(Object.keys(peerDependencies)).toContain('@hawser/sdk');
  expect(Object.keys(dependencies)).not.toContain('@hawser/sdk');
});

// From a git URL, npm installs the root package alone, and links the others without installing what they need.
it('the root package links every package, and repeats their dependencies', () => {
  const needed = Object.assign({}, ...names.map((name) => manifest(`packages/${name}`).dependencies));
  for (const name of names) needed[`@hawser/${name}`] = `file:packages/${name}`;
  expect(manifest('.').dependencies).toEqual(needed);
});
