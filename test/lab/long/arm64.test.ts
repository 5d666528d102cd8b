import { join } from 'node:path';
import { beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { HAWSER, LAB_START_MS, REPO, install } from '../labs.js';
import { disk } from '../suites/local/rig.js';

const NODE = join(REPO, 'test/lab/rigs/arm64-node.sh');

beforeAll(() => install('arm64'), LAB_START_MS);

// Few checks, since each takes seconds when emulated. On btrfs, the state file needs an ioctl.
it.each([
  { type: 'image', dataDisk: 'ext4', checks: ['attach/busy', 'mount/restart', 'snapshot/data', 'expand/idle'] },
  { type: 'directory', dataDisk: 'btrfs', checks: ['volume/data', 'mount/read-only', 'clone/data'] },
])('$type volumes on $dataDisk pass $checks on arm64', async ({ type, dataDisk, checks }) => {
  const options = [`--parameter=type=${type}`, `--temp-dir=${await disk(dataDisk, '1G')}`, `--only=${checks.join()}`];
  const { stdout } = await execa(NODE, [HAWSER, 'conformance', 'local', ...options], { stdout: ['pipe', 'inherit'] });
  expect(stdout).toContain(`\n${checks.length} passed, 0 failed, 0 skipped.`);
});
