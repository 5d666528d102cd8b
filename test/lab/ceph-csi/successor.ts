import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { KeyProviders } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { expect } from '@jest/globals';
import { Reaper } from '../../../packages/backend-ceph/src/rbd/reaper.js';
import { eventually, scratch } from '../labs.js';
import { type Harness, RWO } from '../suites/ceph/harness.js';
import { METADATA_POOL, type Made, type Site, isCephFs } from './layouts.js';
import { PASSPHRASE } from './real.js';
import { type CsiUsers, clustersOf } from './users.js';

/** One of ceph-csi's volumes or snapshots, or one that Hawser has made for the same driver. */
export type Item = Pick<Made, 'driver' | 'kind' | 'handle' | 'attributes'>;

/** Objects that stay in a pool, but must have no keys left. */
const INDEXES =
  /^(csi\.(volumes|snaps|groups)\.default|hawser\.(volumes|snapshots|deleted|leases)|rbd_(directory|trash|children))$/;
const OF_THE_POOL = /^rbd_(info|namespace|task|mirroring)$/;

export type Successor = Awaited<ReturnType<typeof startSuccessor>>;

/** A controller and two nodes that have taken over both of ceph-csi's drivers, and are called with Rook's Secrets. */
export async function startSuccessor(harness: Harness, site: Site, users: CsiUsers, keyProviders?: KeyProviders) {
  const { lab, sh, json } = harness;
  const { prefix = '', rbd: { radosNamespace } = { radosNamespace: '' }, cephFS } = site;
  const dir = scratch();
  const [clustersFile, clusterMappingFile] = [join(dir, 'clusters.json'), join(dir, 'mappings.json')];
  writeFileSync(clustersFile, clustersOf(lab, [site]));
  const takeOver = [`${prefix}cephfs.csi.ceph.com`, `${prefix}rbd.csi.ceph.com`];
  const start = (name: string, role: 'controller' | 'node', store: Engine['store'] | 'embedded') =>
    harness.start(
      name,
      { clustersFile, clusterMappingFile, secretDir: users.secretDirs[role] },
      { role, store, takeOver, keyProviders, dataDir: join(dir, name) },
    );
  const leader = await start('successor', 'controller', 'embedded');
  const nodes = [await start('new-one', 'node', leader.store), await start('new-two', 'node', leader.store)];
  const controller = leader.controller!;
  const as = (item: Item, role: 'provisioner' | 'node' = 'provisioner') => ({
    driver: item.driver,
    secrets: { ...users[isCephFs(item) ? 'cephfs' : 'rbd'][role], encryptionPassphrase: PASSPHRASE },
  });
  const lines = async (line: string) => (await sh(line)).split('\n').filter(Boolean);

  async function mount(item: Item, node = nodes[0], usage: object = RWO) {
    const path = harness.path();
    const attributes = {
      ...item.attributes,
      'storage.kubernetes.io/csiProvisionerIdentity': `1700000000000-8081-${item.driver}`,
    };
    await node.mounts!.mount({ handle: item.handle, path, usage, attributes }, as(item, 'node'));
    return { path, unmount: () => node.mounts!.unmount({ path }) };
  }

  const listed = async () =>
    [...(await controller.listVolumes()), ...(await controller.listSnapshots())].map(({ handle }) => handle);

  async function leftIn(place: string) {
    const left = [];
    for (const object of await lines(`rados ${place} ls`)) {
      if (INDEXES.test(object))
        left.push(...(await lines(`rados ${place} listomapkeys ${object}`)).map((key) => `${object} ${key}`));
      else if (!OF_THE_POOL.test(object)) left.push(object);
    }
    // Each namespace has this from its start.
    return left.filter((one) => one !== 'rbd_directory state');
  }

  /** Does now what the manager would try again in half a minute or more, and Hawser in five. */
  async function hurry(pool: string) {
    const place = [pool, radosNamespace].filter(Boolean).join('/');
    const trash: { id: string }[] = await json(`rbd trash ls ${place}`);
    const tasks = trash.length > 0 ? await sh('ceph rbd task list') : '';
    for (const { id } of trash.filter((image) => tasks.includes(image.id)))
      await lab.run(['rbd', 'trash', 'rm', `${place}/${id}`], { reject: false });
    leader.resolve(Reaper).resume();
  }

  return {
    leader,
    controller,
    nodes,
    files: { clustersFile, clusterMappingFile },
    as,
    mount,
    listed,
    async read(item: Item, file: string, node = nodes[0]) {
      const { path, unmount } = await mount(item, node);
      try {
        return readFileSync(join(path, file), 'utf8');
      } finally {
        await unmount();
      }
    },
    delete: (item: Item) =>
      controller[item.kind === 'volume' ? 'deleteVolume' : 'deleteSnapshot']({ handle: item.handle }, as(item)),
    async expectEmptyPool(pool: string) {
      await eventually(async () => {
        await hurry(pool);
        expect(await leftIn(`-p ${pool}${radosNamespace && ` -N ${radosNamespace}`}`)).toEqual([]);
      }, 30_000);
    },
    async expectEmptyFilesystem() {
      expect(await json(`ceph fs subvolume ls cephfs --group_name ${cephFS?.subvolumeGroup ?? 'csi'}`)).toEqual([]);
      expect(await leftIn(`-p ${METADATA_POOL} -N csi`)).toEqual([]);
      expect((await listed()).filter((handle) => handle.includes(`:${site.clusterID}/fs`))).toEqual([]);
    },
  };
}
