// The whole conformance kit, with every kill, of which suites/ceph runs a part. Most of its time goes in waiting for Ceph.
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { BOTH, addUser } from '../ceph-users.js';
import { type CephLab, HAWSER, LAB_START_MS, scratch, startCeph } from '../labs.js';

let ceph: CephLab;
let settings: string[];

beforeAll(async () => {
  ceph = await startCeph();
  await ceph.run(['ceph', 'config', 'set', 'mgr', 'mgr_stats_period', '1']);
  const { config } = await addUser(ceph, 'both', BOTH, scratch());
  settings = Object.entries(config).map(([key, value]) => `--set=${key}=${value}`);
}, LAB_START_MS);

afterAll(() => ceph?.stop());

const FLAGS = {
  RBD: [
    '--parameter=pool=rbd',
    '--static-attribute=pool=rbd',
    '--static-attribute=image={name}',
    '--expected-skips=grant',
  ],
  CephFS: [
    ...['--parameter=fsName=cephfs', '--static-attribute=fsName=cephfs', '--static-attribute=rootPath={subvolumePath}'],
    '--expected-skips=grant,attach/read-only,attach/busy,fence/filesystem',
  ],
};

it.concurrent.each(Object.entries(FLAGS))(
  'passes the whole kit with %s',
  async (kind, flags) => {
    const show = function* (line: unknown) {
      process.stderr.write(`${kind}: ${line}\n`);
      yield line;
    };
    const command = [HAWSER, 'conformance', 'ceph', `--temp-dir=${scratch()}`, ...settings, ...flags];
    const { stdout } = await execa('node', command, { stdout: show, reject: false });
    expect(stdout).toMatch(/^[1-9]\d* passed, 0 failed/m);
  },
  2 * 3600_000,
);
