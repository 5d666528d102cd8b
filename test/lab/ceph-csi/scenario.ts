import { createHash, randomUUID } from 'node:crypto';
import { readFileSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { eventually } from '../labs.js';
import { type Harness, MIB, RWO } from '../suites/ceph/harness.js';
import { fillVolume, readVolume } from './contents.js';
import { type CephCsi, DEFAULT_SIZE, type Made, type Site, isCephFs } from './layouts.js';
import type { RealCephCsi } from './real.js';
import type { Item, Successor } from './successor.js';

/** The two drivers on one cluster. */
export interface Drivers {
  readonly harness: Harness;
  readonly site: Site;
  readonly old: CephCsi & Partial<Pick<RealCephCsi, 'withStaged'>>;
  readonly hawser: Successor;
}

interface Options {
  /** Also ceph-csi's copies, and the way back. */
  readonly inFull: boolean;
  /** Decides the order of deletions, and which driver does each. */
  readonly seed: string;
  readonly inPool?: string;
}

const GROWN = 96 * MIB;

/** Hawser's copy of a volume or a snapshot, made with the class of ceph-csi's that the origin has. */
export async function copyOf(
  { hawser, site }: Drivers,
  origin: Item,
  parameters: Record<string, string>,
): Promise<Item> {
  const request = {
    name: `pvc-${randomUUID()}`,
    usages: [RWO],
    parameters: { clusterID: site.clusterID, ...parameters },
  };
  const { kind, handle } = origin;
  const made = await hawser.controller.createVolume({ ...request, origin: { kind, handle } }, hawser.as(origin));
  return { driver: origin.driver, kind: 'volume', handle: made.handle, attributes: made.attributes };
}

export async function snapshotOf({ hawser, site }: Drivers, volume: Item): Promise<Item> {
  const request = {
    name: `snapshot-${randomUUID()}`,
    volume: volume.handle,
    parameters: { clusterID: site.clusterID },
  };
  return {
    driver: volume.driver,
    attributes: volume.attributes,
    kind: 'snapshot',
    handle: (await hawser.controller.createSnapshot(request, hawser.as(volume))).handle,
  };
}

/** Deletes everything in an order that the seed decides. With `byEither`, ceph-csi deletes about half of its own. */
export async function deleteAll(
  { old, hawser }: Drivers,
  items: readonly (Item | Made)[],
  seed: string,
  byEither: boolean,
) {
  const lots = items.map((item, index) => ({ item, lot: createHash('sha256').update(`${seed} ${index}`).digest() }));
  for (const { item, lot } of lots.sort((a, b) => a.lot.compare(b.lot))) {
    if (byEither && 'name' in item && lot[31] % 2 === 0) await old.delete(item);
    else await hawser.delete(item);
    expect(await hawser.listed()).not.toContain(item.handle);
  }
  // A repeat finds nothing to do.
  await hawser.delete(items[0]);
}

/** Hawser does all that it does with its own volumes, ceph-csi gets them back, and nothing is left of them in the end. */
export async function takeOverAndGiveBack(drivers: Drivers, parameters: Record<string, string>, options: Options) {
  const { harness, old, hawser } = drivers;
  const { controller, nodes, as } = hawser;
  const { inFull, seed, inPool } = options;

  const volume = await old.createVolume(parameters, { inPool });
  await fillVolume(harness.lab, volume, { file: 'first' });
  const snapshot = await old.createSnapshot(volume);
  const copies: Made[] = [];
  for (const from of inFull ? [snapshot, volume] : isCephFs(volume) ? [] : [volume])
    copies.push(await old.createVolume(parameters, { from, inPool }));
  const { handle } = volume;

  // Looking changes nothing, and only a call that is meant for the old driver adopts.
  for (const made of [volume, snapshot]) await controller.inspectForeign(made, as(made));
  await expect(controller.getVolume({ handle })).rejects.toMatchObject({ code: 'NotFound' });
  expect((await hawser.listed()).filter((listed) => listed === handle || listed === snapshot.handle)).toEqual([]);

  // A node adopts it with its own Secret, and it grows while it is mounted.
  const mounted = await hawser.mount(volume);
  expect(readFileSync(join(mounted.path, 'file'), 'utf8')).toBe('first');
  writeFileSync(join(mounted.path, 'file'), 'second', { flush: true });
  await controller.expandVolume({ handle, size: { required: GROWN } }, as(volume));
  expect(await controller.getVolume({ handle })).toMatchObject({
    name: volume.name,
    size: GROWN,
    takenOverFrom: volume.driver,
  });
  if (!isCephFs(volume)) expect((await controller.trimVolume({ handle }, as(volume))).bytes).toBeGreaterThan(0);
  await mounted.unmount();

  // The policy applies from the next stage. Fencing has no Secret.
  await controller.adoptForeign({ ...volume, failover: 'auto' }, as(volume));
  const doomed = await hawser.mount(volume);
  await eventually(() =>
    expect(statfsSync(doomed.path).blocks * statfsSync(doomed.path).bsize).toBeGreaterThan(2 * DEFAULT_SIZE),
  );
  const [{ key, holders }] = await hawser.leader.holds.list({ handle });
  expect(holders).toMatchObject([{ failover: 'auto' }]);
  await hawser.leader.holds.revoke({ key, token: holders[0].token, reason: 'a test' });
  expect(() => writeFileSync(join(doomed.path, 'file'), 'late', { flush: true })).toThrow();
  expect(await hawser.read(volume, 'file', nodes[1])).toBe('second');
  await doomed.unmount();

  const ownSnapshot = await snapshotOf(drivers, volume);
  const restored = await copyOf(drivers, snapshot, parameters);
  const all: (Item | Made)[] = [volume, snapshot, ...copies, ownSnapshot, restored];
  for (const copy of [restored, ...copies]) expect(await hawser.read(copy, 'file')).toBe('first');
  expect(await controller.listSnapshots()).toContainEqual(
    expect.objectContaining({ handle: snapshot.handle, name: snapshot.name, volume: handle }),
  );
  expect(await hawser.listed()).toEqual(expect.arrayContaining(all.map((item) => item.handle)));

  if (inFull) {
    for (const origin of [volume, ownSnapshot]) {
      const copy = await copyOf(drivers, origin, parameters);
      expect(await hawser.read(copy, 'file')).toBe('second');
      all.push(copy);
    }
    const request = { name: `group-${randomUUID()}`, volumes: [handle, copies[0].handle] };
    const group = await controller.createGroupSnapshot(request, as(volume));
    expect(group.snapshots.map((member) => member.volume).sort()).toEqual(request.volumes.sort());
    await controller.deleteGroupSnapshot({ handle: group.handle }, as(volume));
    all.push(...(await giveBack(drivers, parameters, volume, snapshot, inPool)));
  }

  // Where the journal is in another pool, ceph-csi's own delete leaves an object there.
  await deleteAll(drivers, all, seed, inFull && !inPool);
  if (isCephFs(volume)) await hawser.expectEmptyFilesystem();
  else for (const pool of new Set([parameters.pool, inPool ?? parameters.pool])) await hawser.expectEmptyPool(pool);
}

/** Returns what ceph-csi made while it had them back. */
async function giveBack(
  drivers: Drivers,
  parameters: Record<string, string>,
  volume: Made,
  snapshot: Made,
  inPool?: string,
) {
  const { harness, old, hawser } = drivers;
  const read = (made: Made) =>
    isCephFs(made) && old.withStaged
      ? old.withStaged(made, (path) => readFileSync(join(path, 'file'), 'utf8'))
      : readVolume(harness.lab, made, 'file');
  expect(await read(volume)).toBe('second');
  const size = GROWN + 32 * MIB;
  await old.expand(volume, size);
  const restored = await old.createVolume(parameters, { from: snapshot, size, inPool });
  expect(await read(restored)).toBe('first');
  const clone = await old.createVolume(parameters, { from: volume, size, inPool });
  const later = await old.createSnapshot(volume);

  // An image's copies have inherited Hawser's labels, which must not count.
  expect(
    (await hawser.listed()).filter((handle) => [volume, clone, later].some((made) => made.handle === handle)),
  ).toEqual([volume.handle]);
  expect((await hawser.controller.adoptForeign(clone, hawser.as(clone))).volume).toMatchObject({
    handle: clone.handle,
    name: clone.name,
    failover: 'manual',
  });
  expect(await hawser.read(clone, 'file')).toBe('second');
  expect(await hawser.controller.getVolume({ handle: volume.handle })).toMatchObject({ size });
  return [restored, clone, later];
}
