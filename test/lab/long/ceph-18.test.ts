// The Ceph suites and the fault suite once more, on Ceph 18 with three OSDs and two active MDSs.
import { join } from 'node:path';
import { beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { LAB_START_MS, REPO, install } from '../labs.js';

const WRAPPER = join(REPO, 'test/lab/with-ceph-18.sh');

beforeAll(() => install('ceph18'), LAB_START_MS);

it('has the daemons and the clients of Ceph 18, and QEMU 10', async () => {
  const versionOf = async (program: string) => (await execa(WRAPPER, [program, '--version'])).stdout;
  for (const program of ['ceph-osd', 'ceph-fuse', 'rbd']) expect(await versionOf(program)).toContain('version 18.');
  expect(await versionOf('qemu-storage-daemon')).toContain('version 10.');
});

it.each([
  'test:lab -- suites/ceph.test',
  'test:long -- long/ceph-daemons long/ceph-encryption long/ceph-interruption long/ceph-mirror long/ceph-node long/ceph-stalls',
  'test:faults -- --sites ceph --seed 1 --minutes 2',
])(
  'passes `npm run %s`',
  async (script) => {
    const options = { cwd: REPO, stdout: 'inherit', stderr: 'inherit', reject: false } as const;
    expect((await execa(WRAPPER, ['npm', 'run', ...script.split(' ')], options)).exitCode).toBe(0);
  },
  30 * 60_000,
);
