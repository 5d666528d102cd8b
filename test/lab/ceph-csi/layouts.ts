// Makes what ceph-csi makes, with Ceph's own commands. `npm run test:long -- ceph-takeover` compares it with the real thing.
import { randomBytes, randomUUID } from 'node:crypto';
import type { CephLab } from '../labs.js';
import type { VaultLab } from '../vault.js';

/** An entry of ceph-csi's list of clusters, less the monitors. */
export interface Site {
  readonly clusterID: string;
  readonly rbd?: { readonly radosNamespace: string };
  readonly cephFS?: { readonly subvolumeGroup: string };
  /** Rook's `NAMESPACE.`, before each driver's name. */
  readonly prefix?: string;
}

/** A volume or a snapshot, as its PersistentVolume or VolumeSnapshotContent has it. It can be passed to `adoptForeign`. */
export interface Made {
  readonly driver: string;
  readonly kind: 'volume' | 'snapshot';
  readonly handle: string;
  /** For a snapshot, those of its volume. */
  readonly attributes: Record<string, string>;
  /** As it was requested, such as `pvc-UID`. */
  readonly name: string;
}

export interface VolumeRequest {
  readonly name?: string;
  readonly size?: number;
  readonly from?: Made;
  /** The pool that topology chooses. The self-made layout keeps the journal's directory in the class's `pool`, as older releases did. */
  readonly inPool?: string;
}

/** ceph-csi's controller, or what stands in for it. A class with `fsName` is CephFS. */
export interface CephCsi {
  createVolume(parameters: Record<string, string>, request?: VolumeRequest): Promise<Made>;
  createSnapshot(volume: Made, name?: string): Promise<Made>;
  expand(volume: Made, size: number): Promise<void>;
  delete(made: Made): Promise<void>;
}

export const METADATA_POOL = 'cephfs.cephfs.meta';
export const DEFAULT_SIZE = 32 * 2 ** 20;
/** Where ceph-csi keeps its passphrases in the lab's Vault. */
export const VAULT_FOLDER = 'hawser/ceph-csi';

export const isCephFs = ({ attributes }: Pick<Made, 'attributes'>) => 'fsName' in attributes;
export const uuidOf = ({ handle }: Made) => handle.slice(-36);
export const driverOf = ({ prefix = '' }: Site, attributes: Record<string, string>) =>
  `${prefix}${isCephFs({ attributes }) ? 'cephfs' : 'rbd'}.csi.ceph.com`;

/** The name of its image, its subvolume or its CephFS snapshot. */
export const storageName = (made: Made) =>
  made.kind === 'snapshot' ? `csi-snap-${uuidOf(made)}` : (made.attributes.imageName ?? made.attributes.subvolumeName);

/** Its image, as `rbd` takes it. */
export const imageOf = (made: Made) =>
  [made.attributes.pool, made.attributes.radosNamespace, storageName(made)].filter(Boolean).join('/');

/** The object that has its journal entry, and the arguments with which `rados` finds that. */
export function entryOf(made: Made, pool = made.attributes.pool) {
  const { radosNamespace } = made.attributes;
  const place = isCephFs(made)
    ? `-p ${METADATA_POOL} -N csi`
    : `-p ${pool}${radosNamespace ? ` -N ${radosNamespace}` : ''}`;
  return { place, object: `csi.${made.kind === 'volume' ? 'volume' : 'snap'}.${uuidOf(made)}` };
}

const hex = (value: number, digits: number) => value.toString(16).padStart(digits, '0');

/** Needs the site's RADOS namespace to exist. An encrypted volume is left as it is before its first mount. */
export function selfMadeCephCsi(ceph: Pick<CephLab, 'run'>, site: Site, vault?: VaultLab): CephCsi {
  const sh = async (line: string) => String((await ceph.run(line.split(' '))).stdout);
  const json = async (line: string) => JSON.parse(await sh(`${line} --format json`));
  const group = site.cephFS?.subvolumeGroup ?? 'csi';
  const inGroup = `--group_name ${group}`;
  const cache = new Map<string, Promise<unknown>>();
  const once = <T>(key: string, work: () => Promise<T>) =>
    cache.set(key, cache.get(key) ?? work()).get(key) as Promise<T>;
  const poolId = (pool: string) =>
    once(pool, async () => (await json(`ceph osd pool get ${pool} size`)).pool_id as number);
  const fsId = () => once('', async () => (await json('ceph fs get cephfs')).id as number);
  const nameKey = ({ kind, name }: Made) =>
    kind === 'volume' ? `csi.volumes.default csi.volume.${name}` : `csi.snaps.default csi.snap.${name}`;
  const keyOf = ({ handle, attributes }: Made) =>
    attributes.encryptionKMSID === 'vault' ? `secret/${VAULT_FOLDER}/${handle}` : undefined;

  async function handleFor(attributes: Record<string, string>, uuid: string) {
    const location = await (isCephFs({ attributes }) ? fsId() : poolId(attributes.pool));
    return `0001-${hex(site.clusterID.length, 4)}-${site.clusterID}-${hex(location, 16)}-${uuid}`;
  }

  async function record(made: Made, more: Record<string, string>) {
    const { pool, journalPool = pool, encrypted, encryptionKMSID = 'default' } = made.attributes;
    const isApart = !isCephFs(made) && journalPool !== pool;
    const { place, object } = entryOf(made);
    const keys = {
      [made.kind === 'volume' ? 'csi.volname' : 'csi.snapname']: made.name,
      'csi.imagename': storageName(made),
      ...(encrypted === 'true' && { 'csi.volume.encryptKMS': encryptionKMSID, 'csi.volume.encryptionType': 'block' }),
      ...(isApart && { 'csi.journalpool': hex(await poolId(journalPool), 16) }),
      ...more,
    };
    for (const [key, value] of Object.entries(keys)) await sh(`rados ${place} setomapval ${object} ${key} ${value}`);
    const home = entryOf(made, journalPool).place;
    await sh(
      `rados ${home} setomapval ${nameKey(made)} ${isApart ? `${hex(await poolId(pool), 16)}/` : ''}${uuidOf(made)}`,
    );
    if (!isCephFs(made))
      await sh(`rados ${home} setomapval ${object} csi.imageid ${(await json(`rbd info ${imageOf(made)}`)).id}`);
    return made;
  }

  async function storeKey(made: Made, from?: Made) {
    const path = keyOf(made);
    if (!path) return;
    const data = from
      ? JSON.parse(await vault!.vault(['kv', 'get', '-format=json', keyOf(from)!])).data.data
      : { data: { passphrase: randomBytes(20).toString('base64url') } };
    await vault!.vault(['kv', 'put', path, '-'], JSON.stringify(data));
  }

  const clone = (from: string, to: string, features: string) =>
    sh(`rbd clone --rbd-default-clone-format 2 --image-feature ${features} ${from} ${to}`);

  /** The snapshot is removed at once, and Ceph keeps it for the clone. */
  async function cloneHead(from: string, to: string, features: string) {
    const snapshot = `${from}@${to.split('/').at(-1)}`;
    await sh(`rbd snap create --no-progress ${snapshot}`);
    await clone(snapshot, to, features);
    await sh(`rbd snap rm --no-progress ${snapshot}`);
  }

  async function makeImage(made: Made, size: number, from?: Made) {
    const { imageFeatures: features = 'layering', encrypted } = made.attributes;
    const image = imageOf(made);
    if (from?.kind === 'snapshot') await clone(`${imageOf(from)}@${storageName(from)}`, image, features);
    else if (from) {
      await cloneHead(imageOf(from), `${image}-temp`, 'layering,deep-flatten');
      await cloneHead(`${image}-temp`, image, features);
    } else {
      await sh(`rbd create --image-feature ${features} --size ${size}B ${image}`);
      if (encrypted === 'true') await sh(`rbd image-meta set ${image} rbd.csi.ceph.com/encrypted encryptionPrepared`);
    }
    await storeKey(made, from);
  }

  async function makeSubvolume(name: string, size: number, from?: Made) {
    await once(`group ${group}`, () => sh(`ceph fs subvolumegroup create cephfs ${group}`));
    if (from) {
      const [origin, snapshot] = [from.attributes.subvolumeName, from.kind === 'snapshot' ? storageName(from) : name];
      if (from.kind === 'volume') await sh(`ceph fs subvolume snapshot create cephfs ${origin} ${name} ${inGroup}`);
      await sh(
        `ceph fs subvolume snapshot clone cephfs ${origin} ${snapshot} ${name} ${inGroup} --target_group_name ${group}`,
      );
      while ((await json(`ceph fs clone status cephfs ${name} ${inGroup}`)).status.state !== 'complete');
      if (from.kind === 'volume') await sh(`ceph fs subvolume snapshot rm cephfs ${origin} ${name} ${inGroup}`);
    } else await sh(`ceph fs subvolume create cephfs ${name} --size ${size} --mode 777 ${inGroup}`);
    return sh(`ceph fs subvolume getpath cephfs ${name} ${inGroup}`);
  }

  /** The manager removes it from the trash once it has no clones. */
  async function trash(image: string) {
    const { id } = await json(`rbd info ${image}`);
    await sh(`rbd trash mv ${image}`);
    await sh(`ceph rbd task add trash remove ${image.replace(/[^/]+$/, id)}`);
  }

  return {
    async createVolume(parameters, { name = `pvc-${randomUUID()}`, size = DEFAULT_SIZE, from, inPool } = {}) {
      const uuid = randomUUID();
      const own = `${parameters.volumeNamePrefix ?? 'csi-vol-'}${uuid}`;
      const place = parameters.fsName
        ? { subvolumeName: own, subvolumePath: await makeSubvolume(own, size, from) }
        : {
            pool: inPool ?? parameters.pool,
            journalPool: parameters.pool,
            imageName: own,
            ...site.rbd,
          };
      const attributes = { clusterID: site.clusterID, ...parameters, ...place } as Record<string, string>;
      const handle = await handleFor(attributes, uuid);
      const made = { driver: driverOf(site, attributes), kind: 'volume', handle, attributes, name } as const;
      if (!isCephFs(made)) await makeImage(made, size, from);
      return record(made, {});
    },

    async createSnapshot(volume, name = `snapshot-${randomUUID()}`) {
      const made = {
        ...volume,
        kind: 'snapshot',
        handle: await handleFor(volume.attributes, randomUUID()),
        name,
      } as const;
      if (isCephFs(made))
        await sh(`ceph fs subvolume snapshot create cephfs ${storageName(volume)} ${storageName(made)} ${inGroup}`);
      else {
        await cloneHead(imageOf(volume), imageOf(made), 'layering,deep-flatten');
        await sh(`rbd snap create --no-progress ${imageOf(made)}@${storageName(made)}`);
        await storeKey(made, volume);
      }
      return record(made, { 'csi.source': storageName(volume) });
    },

    async expand(volume, size) {
      await sh(
        isCephFs(volume)
          ? `ceph fs subvolume resize cephfs ${storageName(volume)} ${size} ${inGroup}`
          : `rbd resize --no-progress --size ${size}B ${imageOf(volume)}`,
      );
    },

    async delete(made) {
      const { subvolumeName, journalPool } = made.attributes;
      const image = imageOf(made);
      if (isCephFs(made) && made.kind === 'volume')
        await sh(`ceph fs subvolume rm cephfs ${subvolumeName} ${inGroup} --retain-snapshots`);
      else if (isCephFs(made))
        await sh(`ceph fs subvolume snapshot rm cephfs ${subvolumeName} ${storageName(made)} ${inGroup}`);
      else {
        const names: string[] = await json(`rbd ls ${image.replace(/\/[^/]+$/, '')}`);
        if (made.kind === 'snapshot') await sh(`rbd snap rm --no-progress ${image}@${storageName(made)}`);
        if (names.includes(`${storageName(made)}-temp`)) await trash(`${image}-temp`);
        await trash(image);
      }
      if (keyOf(made)) await vault!.vault(['kv', 'metadata', 'delete', keyOf(made)!]);
      await sh(`rados ${entryOf(made).place} rm ${entryOf(made).object}`);
      await sh(`rados ${entryOf(made, journalPool).place} rmomapkey ${nameKey(made)}`);
    },
  };
}
