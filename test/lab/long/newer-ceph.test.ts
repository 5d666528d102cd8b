// The Ceph suites and the fault suite once more, on later releases with three OSDs and two active MDSs.
import { beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { LAB_START_MS, REPO, WITH_CEPH, install } from '../labs.js';

describe.each([
  ['18', '10'],
  ['20', '11'],
] as const)('Ceph %s', (release, qemu) => {
  beforeAll(() => install(`ceph${release}`), LAB_START_MS);

  it(`has that release's daemons and clients, and QEMU ${qemu}`, async () => {
    const versionOf = async (program: string) => (await execa(WITH_CEPH, [release, program, '--version'])).stdout;
    for (const program of ['ceph-osd', 'ceph-fuse', 'rbd'])
      expect(await versionOf(program)).toContain(`version ${release}.`);
    expect(await versionOf('qemu-storage-daemon')).toContain(`version ${qemu}.`);
  });

  it.each([
    'test:lab -- suites/ceph.test',
    'test:long -- long/ceph-daemons long/ceph-encryption long/ceph-interruption long/ceph-mirror long/ceph-node long/ceph-stalls long/ceph-transfers',
    'test:faults -- --sites ceph --seed 1 --minutes 2',
  ])(
    'passes `npm run %s`',
    async (script) => {
      const options = { cwd: REPO, stdout: 'inherit', stderr: 'inherit', reject: false } as const;
      expect((await execa(WITH_CEPH, [release, 'npm', 'run', ...script.split(' ')], options)).exitCode).toBe(0);
    },
    30 * 60_000,
  );
});
