// The upgrade suite for ZFS, in the emulated guest.
import { cpSync, mkdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { afterAll, beforeAll, describe } from '@jest/globals';
import { execa } from 'execa';
import { type GuestLab, LAB_START_MS, REPO, eventually, install, scratch, startGuest } from '../labs.js';
import { RELEASE, buildRelease } from '../release.js';
import { rollingTests } from '../suites/upgrade/rolling.js';
import { type Kind, type Machine, type Site, WORKLOAD } from '../suites/upgrade/site.js';
import { takeoverTests } from '../suites/upgrade/takeover.js';

let guest: GuestLab, machine: Machine;
const shared = scratch();
const sh = async (script: string) => String((await guest.run(['bash', '-ec', script])).stdout);

/** The guest sees one folder of this machine, so what it runs is copied there. */
async function share(root: string, name: string) {
  const copy = join(shared, name);
  mkdirSync(copy);
  await execa('cp', ['-a', '--reflink=auto', 'package.json', 'packages', 'node_modules', copy], { cwd: root });
  return join(copy, 'packages/cli/bin/hawser.cjs');
}

beforeAll(async () => {
  await Promise.all([buildRelease(), install('etcd')]);
  let release: string, today: string;
  [guest, release, today] = await Promise.all([
    startGuest({ shared }),
    share(RELEASE, 'release'),
    share(REPO, 'today'),
  ]);
  const workload = join(shared, basename(WORKLOAD));
  cpSync(join(REPO, WORKLOAD), workload);
  await sh('zpool create -m none tank /dev/vdb');
  let count = 0;
  machine = {
    prefix: [join(REPO, 'test/lab/rigs/vm-lab.sh'), 'exec', guest.dir, '--'],
    programs: { release, today },
    workload,
    newFolder: () => `/var/lib/upgrade-${count++}`,
    async reach(socket) {
      const here = join(guest.dir, `csi-${count++}.sock`);
      const forward = ['-O', 'forward', '-L', `${here}:${socket}`];
      await execa('ssh', ['-F', '/dev/null', '-S', join(guest.dir, 'ssh'), ...forward, 'root@lab']);
      return `unix://${here}`;
    },
  };
}, LAB_START_MS);

afterAll(() => guest?.stop());

const lines = async (script: string) => (await sh(script)).split('\n').filter(Boolean);

const zfsSite = (store: string): Site => ({
  machine,
  backend: 'zfs',
  flags: () => ['--backend', 'zfs', '--store', store],
  stored: async () => (await lines('zfs list -Hrt all -o name tank')).slice(1),
  fences: async () =>
    (await lines('zfs get -Hrs local -o name,value readonly tank')).filter((line) => /\ton$/.test(line)),
});

// The tests give each volume to several pods, which a static one allows anyway.
const POOL = { poolname: 'tank', shared: 'yes' };
const DATASET = { name: 'dataset', parameters: { ...POOL, fstype: 'zfs' } };
const ZVOL = { name: 'zvol', parameters: POOL, fsType: 'ext4' };
const STATIC: Kind = {
  name: 'static',
  mountOnly: true,
  async provide(name) {
    await sh(`zfs create -o mountpoint=legacy tank/${name}`);
    return { handle: name, attributes: { poolname: 'tank' }, remove: () => sh(`zfs destroy tank/${name}`) };
  },
};

describe('taken over', () =>
  takeoverTests(
    async () => zfsSite('embedded'),
    [
      DATASET,
      ZVOL,
      { ...ZVOL, name: 'raw', block: true },
      STATIC,
      { ...DATASET, name: 'flex', via: 'flex', mountOnly: true },
      { ...ZVOL, name: 'by-hand', via: 'hand', mountOnly: true },
    ],
    { fences: true },
  ));

describe('rolling', () =>
  rollingTests(
    async () => {
      // The guest has no network, so etcd runs on its loopback, and ends with it.
      cpSync((await execa('which', ['etcd'])).stdout, join(shared, 'etcd'), { dereference: true });
      await sh(`ip link set lo up; ${shared}/etcd --data-dir /run/etcd </dev/null &>/run/etcd.log &`);
      await eventually(() => sh('curl -fsS http://127.0.0.1:2379/health'), 120_000, 1000);
      return zfsSite('etcd://127.0.0.1:2379');
    },
    [DATASET, ZVOL],
    // Two nodes in one guest would each take the pool for their own.
    { scope: 'node', mixed: false },
  ));
