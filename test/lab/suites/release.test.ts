// As much of the release workflow as can be checked without GitHub.
import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { LAB_START_MS, REPO, cachedProgram, install } from '../labs.js';

const run = execa({ cwd: REPO, reject: false });
const manifest = (folder: string) => JSON.parse(readFileSync(join(REPO, folder, 'package.json'), 'utf8'));

beforeAll(() => install('actionlint'), LAB_START_MS);

it('passes actionlint', async () => {
  const outcome = await run(cachedProgram('actionlint'), ['.github/workflows/release.yaml']);
  expect(outcome).toMatchObject({ stdout: '', stderr: '', exitCode: 0 });
});

it('publishes every package once, after those that it needs', async () => {
  const { stdout, stderr } = await run('node', ['scripts/release.js', `v${manifest('.').version}`]);
  expect(stderr).toBe('');
  const order = stdout.split('\n');
  const packages = readdirSync(join(REPO, 'packages')).map((folder) => manifest(`packages/${folder}`));
  expect(order.toSorted()).toEqual(packages.map(({ name }) => name).sort());
  for (const { name, dependencies, peerDependencies } of packages) {
    const later = order.slice(order.indexOf(name));
    expect(Object.keys({ ...dependencies, ...peerDependencies }).filter((need) => later.includes(need))).toEqual([]);
  }
});

it('refuses a tag that is not the version, and names each place', async () => {
  const outcome = await run('node', ['scripts/release.js', 'v99.0.0']);
  expect(outcome).toMatchObject({ stdout: '', exitCode: 1 });
  for (const place of [
    'Chart.yaml: appVersion',
    "the image's tag",
    'sdk/package.json: version',
    'cli/package.json: @hawser/sdk',
  ])
    expect(outcome.stderr).toContain(place);
});
