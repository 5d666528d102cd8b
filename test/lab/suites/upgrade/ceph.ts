import { join } from 'node:path';
import { afterAll, beforeAll, describe } from '@jest/globals';
import { addUser } from '../../ceph-users.js';
import { type CephLab, LAB_START_MS, scratch, startCeph } from '../../labs.js';
import { RELEASE, buildRelease } from '../../release.js';
import { rollingTests } from './rolling.js';
import { type Kind, MIB, type Site, thisMachine } from './site.js';
import { useStore } from './stores.js';
import { takeoverTests } from './takeover.js';

/** One Ceph cluster for the tests of a block. */
function useCeph() {
  let ceph: CephLab;
  const settings: Record<string, string[]> = {};
  const sh = async (line: string) => String((await ceph.run(line.split(' '))).stdout);
  const json = async (line: string) => JSON.parse(await sh(`${line} --format json`));

  beforeAll(async () => {
    [ceph] = await Promise.all([startCeph(), buildRelease()]);
    // The rights that the release asked for must still be enough.
    const { BOTH, CAPS } = await import(join(RELEASE, 'test/lab/ceph-users.ts'));
    const dir = scratch();
    await Promise.all(
      Object.entries<Record<string, string>>({ all: BOTH, ...CAPS }).map(async ([role, caps]) => {
        const { config } = await addUser(ceph, role, caps, dir);
        settings[role] = Object.entries(config).flatMap(([key, value]) => ['--set', `${key}=${value}`]);
      }),
    );
    // An OSD otherwise pauses for seconds between the objects of a deleted snapshot.
    await sh('ceph config set osd osd_snap_trim_sleep_hdd 0');
    await sh('ceph fs subvolumegroup create cephfs csi');
  }, LAB_START_MS);

  afterAll(() => ceph?.stop());

  const cephSite = (openStore: () => Promise<string[]>) => async (): Promise<Site> => {
    const store = await openStore();
    return {
      machine: await thisMachine(),
      backend: 'ceph',
      flags: (role) => ['--backend', 'ceph', ...store, ...settings[role]],
      async stored() {
        const lists = ['rbd ls', 'rbd trash ls', 'ceph fs subvolume ls cephfs csi'];
        const objects = (await sh('rados -p rbd ls'))
          .split('\n')
          .filter((name) => /^rbd_(data|header|id)\./.test(name));
        return [...(await Promise.all(lists.map(json))).flat().map((entry) => entry.name ?? entry), ...objects];
      },
      fences: async () => (await sh('ceph osd blocklist ls')).split('\n').filter(isHawsersFence),
    };
  };

  async function staticImage(name: string) {
    const file = join(scratch(), 'image');
    await sh(`mkfs.ext4 -q ${file} 32M`);
    await sh(`rbd import --no-progress --image-feature layering ${file} ${name}`);
    return { handle: name, remove: () => sh(`rbd rm --no-progress ${name}`) };
  }

  const STATIC_IMAGE: Kind = {
    name: 'static-image',
    mountOnly: true,
    provide: async (name) => ({ ...(await staticImage(name)), attributes: { staticVolume: 'true', pool: 'rbd' } }),
  };
  const STATIC_FOLDER: Kind = {
    name: 'static-folder',
    mountOnly: true,
    async provide(name) {
      await sh(`ceph fs subvolume create cephfs ${name} --group_name csi`);
      const rootPath = await sh(`ceph fs subvolume getpath cephfs ${name} csi`);
      const remove = () => sh(`ceph fs subvolume rm cephfs ${name} csi`);
      return { handle: name, attributes: { staticVolume: 'true', fsName: 'cephfs', rootPath }, remove };
    },
  };

  return { cephSite, STATIC_IMAGE, STATIC_FOLDER };
}

export function cephTests() {
  const { cephSite, STATIC_IMAGE, STATIC_FOLDER } = useCeph();

  describe('taken over on the etcd store', () =>
    takeoverTests(
      cephSite(useStore('etcd')),
      [
        RBD,
        { ...XFS, name: 'layering', parameters: { pool: 'rbd', imageFeatures: 'layering' } },
        LOCKED,
        RAW,
        { ...RAW, name: 'locked-raw', parameters: { pool: 'rbd', imageFeatures: 'layering,exclusive-lock' } },
        CEPHFS,
        STATIC_IMAGE,
        STATIC_FOLDER,
        { ...RBD, name: 'flex', via: 'flex', mountOnly: true },
        { ...CEPHFS, name: 'by-hand', via: 'hand', mountOnly: true },
      ],
      { fences: true },
    ));

  describe('rolling', () => rollingTests(cephSite(useStore('etcd')), [RBD, LOCKED, RAW, CEPHFS], { scope: 'cluster' }));
}

export function cephOnEmbeddedTests() {
  const { cephSite } = useCeph();
  // What is in Ceph does not depend on the store, so fewer kinds do here.
  takeoverTests(
    cephSite(useStore('embedded')),
    [
      RBD,
      { ...RAW, readOnly: true, mountOnly: true },
      { ...RBD, name: 'by-hand', via: 'hand', mountOnly: true },
      { ...CEPHFS, mountOnly: true },
      { ...CEPHFS, name: 'flex', via: 'flex', mountOnly: true },
    ],
    { fences: true },
  );
}

// A helper that the release started may be unable to grow its image, and ext4 needs CAP_SYS_RESOURCE to grow mounted.
const RBD = { name: 'rbd', parameters: { pool: 'rbd' }, fsType: 'ext4', growsLate: true };
const XFS = { ...RBD, fsType: 'xfs', size: 320 * MIB };
const RAW = { ...RBD, name: 'raw', block: true };
const LOCKED = {
  ...RBD,
  name: 'locked',
  parameters: { pool: 'rbd', imageFeatures: 'layering,exclusive-lock,object-map,fast-diff', mkfsOptions: '-m0 -L own' },
};
const CEPHFS = { name: 'cephfs', parameters: { fsName: 'cephfs' } };

/** Ceph's own entries, for the clients of a restarted daemon or a broken lock, last a day at most. */
function isHawsersFence(line: string) {
  return Date.parse(line.split(' ')[1]) > Date.now() + 7 * 24 * 3600_000;
}
