// Taking over from ceph-csi, on layouts that the test makes, and on the real ceph-csi's if `CEPH_CSI` names that program.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import vaultKeys from '@hawser/keys-vault';
import { parseSettings } from '@hawser/sdk';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { guardTests } from '../ceph-csi/guards.js';
import { keyTests } from '../ceph-csi/keys.js';
import {
  type CephCsi,
  type Made,
  type Site,
  entryOf,
  imageOf,
  isCephFs,
  selfMadeCephCsi,
} from '../ceph-csi/layouts.js';
import { CEPH_CSI, type RealCephCsi, vaultSettingsOf, startCephCsi } from '../ceph-csi/real.js';
import { type Drivers, deleteAll, takeOverAndGiveBack } from '../ceph-csi/scenario.js';
import { startSuccessor } from '../ceph-csi/successor.js';
import { type CsiUsers, addCsiUsers } from '../ceph-csi/users.js';
import { LAB_START_MS, scratch } from '../labs.js';
import { type Harness, RWO, startHarness } from '../suites/ceph/harness.js';
import { type VaultLab, startVault } from '../vault.js';

const [RBD, CEPHFS] = [{ pool: 'rbd', imageFeatures: 'layering' }, { fsName: 'cephfs' }];
const PLAIN: Site = { clusterID: 'b9127830-b0cc-4e34-aa47-9d1a2e9949a8' };
const ROOK: Site = {
  clusterID: 'rook-ceph',
  prefix: 'rook-ceph.',
  rbd: { radosNamespace: 'rook' },
  cephFS: { subvolumeGroup: 'rook' },
};

let harness: Harness;
let vault: VaultLab;
let users: CsiUsers;
const real = new Map<Site, RealCephCsi>();
beforeAll(async () => {
  [harness, vault] = await Promise.all([startHarness(), startVault()]);
  users = await addCsiUsers(harness.lab);
  for (const line of [
    'ceph osd pool create zone',
    'rbd pool init zone',
    'rbd namespace create rbd/rook',
    'rbd namespace create zone/rook',
  ])
    await harness.sh(line);
  for (const group of ['csi', 'rook']) await harness.sh(`ceph fs subvolumegroup create cephfs ${group}`);
  // Before anything is mounted, since its mount namespace would keep that.
  for (const site of CEPH_CSI ? [PLAIN, ROOK] : []) real.set(site, await startCephCsi(harness.lab, site, users, vault));
}, LAB_START_MS);
afterAll(async () => {
  for (const driver of real.values()) await driver.stop();
  await Promise.all([harness?.stop(), vault?.stop()]);
});

function driversFor(site: Site, maker: () => CephCsi) {
  let drivers: Drivers;
  beforeAll(async () => {
    const entry = { ...vaultSettingsOf(vault), vaultTokenFile: vault.settings.vaultTokenFile };
    const keys = await vaultKeys.open(parseSettings(vaultKeys.config, entry, 'setting'));
    const providers = (id: string) => Promise.resolve(id === 'vault' ? keys : undefined);
    drivers = { harness, site, old: maker(), hawser: await startSuccessor(harness, site, users, providers) };
  });
  return () => drivers;
}

function scenarios(maker: (site: Site) => CephCsi, seed: string) {
  describe('as it comes', () => {
    const drivers = driversFor(PLAIN, () => maker(PLAIN));
    it.each([RBD, CEPHFS])('takes over, gives back and deletes with %j', (parameters) =>
      takeOverAndGiveBack(drivers(), parameters, { inFull: true, seed }),
    );

    it.each([1, 2, 3])('deletes a chain of snapshots and copies by either driver, in order %i', async (order) => {
      const { old, hawser } = drivers();
      const chain = [await old.createVolume(RBD)];
      for (const step of ['clone', 'snapshot', 'restore', 'snapshot']) {
        const from = chain.at(-1)!;
        chain.push(await (step === 'snapshot' ? old.createSnapshot(from) : old.createVolume(RBD, { from })));
      }
      for (const made of chain.slice(order - 1)) await hawser.controller.adoptForeign(made, hawser.as(made));
      await deleteAll(drivers(), chain, `${seed} ${order}`, order > 1);
      await hawser.expectEmptyPool('rbd');
    });

    describe('keys', () => keyTests(drivers, () => vault));
  });

  describe("under Rook's names, in a namespace and a group", () => {
    const drivers = driversFor(ROOK, () => maker(ROOK));
    const features = 'layering,exclusive-lock,object-map,fast-diff,deep-flatten';
    it('takes over images in a pool that topology chose', () =>
      takeOverAndGiveBack(
        drivers(),
        { ...RBD, imageFeatures: features, volumeNamePrefix: 'db-', mapOptions: 'krbd:lock_on_read' },
        { inFull: true, seed: `${seed} rook`, inPool: 'zone' },
      ));
    it('takes over subvolumes', () =>
      takeOverAndGiveBack(drivers(), { ...CEPHFS, volumeNamePrefix: 'csi.' }, { inFull: false, seed: `${seed} rook` }));
  });
}

describe('self-made layouts', () => {
  scenarios((site) => selfMadeCephCsi(harness.lab, site, vault), 'self-made');
  describe('guards', () => guardTests(driversFor(PLAIN, () => selfMadeCephCsi(harness.lab, PLAIN, vault))));
});

(CEPH_CSI ? describe : describe.skip)('the real ceph-csi', () => {
  scenarios((site) => real.get(site)!, 'real');

  describe('beside Hawser', () => {
    const drivers = driversFor(ROOK, () => real.get(ROOK)!);

    it("sees Hawser's mount of an image", async () => {
      const { old, hawser } = drivers();
      const volume = await old.createVolume(RBD);
      const { unmount } = await hawser.mount(volume, hawser.nodes[0], RWO);
      await expect(old.delete(volume)).rejects.toThrow('still being used');
      await unmount();
      await old.delete(volume);
      await hawser.expectEmptyPool('rbd');
    });

    it('makes the layouts that the other tests make', async () => {
      const layouts = [];
      for (const maker of [drivers().old, selfMadeCephCsi(harness.lab, ROOK, vault)]) {
        const all: Made[] = [];
        for (const parameters of [{ ...RBD, encrypted: 'true', encryptionKMSID: 'vault' }, RBD, CEPHFS]) {
          const volume = await maker.createVolume(parameters);
          const snapshot = await maker.createSnapshot(volume);
          all.push(volume, snapshot);
          for (const from of isCephFs(volume) ? [] : [volume, snapshot])
            all.push(await maker.createVolume(parameters, { from }));
        }
        layouts.push(await Promise.all(all.map(layoutOf)));
        await deleteAll(drivers(), all, 'layouts', false);
      }
      expect(layouts[1]).toEqual(layouts[0]);
      await drivers().hawser.expectEmptyPool('rbd');
    });
  });
});

/** Its handle, attributes, journal and image, with no UUID. */
async function layoutOf(made: Made) {
  const { sh, json } = harness;
  const { place, object } = entryOf(made);
  const file = join(scratch(), 'value');
  const journal: Record<string, string> = {};
  for (const key of (await sh(`rados ${place} listomapkeys ${object}`)).split('\n').filter(Boolean)) {
    await sh(`rados ${place} getomapval ${object} ${key} ${file}`);
    journal[key] = key === 'csi.imageid' ? 'ID' : readFileSync(file, 'utf8');
  }
  const {
    features,
    parent,
    snapshot_count: snapshots,
  } = isCephFs(made) ? ({} as never) : await json(`rbd info ${imageOf(made)}`);

  const layout = {
    handle: made.handle,
    attributes: made.attributes,
    journal,
    features,
    snapshots,
    parent: parent && [parent.image, parent.snapshot],
  };
  return JSON.parse(JSON.stringify(layout).replace(/[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/g, 'UUID'));
}
