import type { SnapshotInfo } from '@hawser/frontend-csi/client';
import { formatSize } from '@hawser/sdk';
import type { Driver } from '../remote/driver.js';
import { holdersOf, holdersTable } from '../remote/holders.js';
import { facts, pairs, print, table } from '../remote/output.js';
import { findVolume } from './naming.js';

export async function listVolumes({ admin, format, limit }: Driver): Promise<void> {
  const [{ volumes }, { holds }] = await Promise.all([admin.listVolumes({}, limit), admin.listHolds({}, limit)]);
  const holders = new Map(holds.flatMap((hold) => hold.holders.map(({ handle }) => [handle, hold.holders] as const)));
  const listed = byName(volumes).map((volume) => ({ ...volume, holders: holders.get(volume.handle) ?? [] }));
  await print(format, listed, () => {
    const rows = listed.map((volume) => [
      volume.name,
      formatSize(volume.size),
      volume.kind,
      volume.holders.map(({ node, state }) => (state === 'held' ? node : `${node} (${state})`)).join(', '),
      volume.problem === undefined ? 'healthy' : 'abnormal',
      volume.handle,
    ]);
    return table(['NAME', 'SIZE', 'KIND', 'HELD BY', 'CONDITION', 'HANDLE'], rows) || 'There are no volumes.';
  });
}

export async function listSnapshots({ admin, format, limit }: Driver): Promise<void> {
  const snapshots = byName((await admin.listSnapshots({}, limit)).snapshots);
  await print(format, snapshots, () => snapshotsTable(snapshots) || 'There are no snapshots.');
}

export async function showVolume(driver: Driver, text: string): Promise<void> {
  const volume = await findVolume(driver, text);
  const { holds } = await driver.admin.listHolds({ handle: volume.handle }, driver.limit);
  const [holders, history] = [holdersOf(holds), holds.flatMap((hold) => hold.history)];
  await print(driver.format, { ...volume, holders, history }, () => [
    facts({
      Name: volume.name,
      Handle: volume.handle,
      Size: formatSize(volume.size),
      Kind: volume.kind,
      Filesystem: volume.fsType,
      Node: volume.node,
      Origin: volume.origin && `${volume.origin.kind} ${volume.origin.handle}`,
      Failover: volume.failover,
      Attributes: pairs(volume.attributes),
      Condition: volume.problem ?? 'healthy',
    }),
    holdersTable(holders, 'node') || 'Nobody holds it.',
    table(
      ['TIME', 'STEP'],
      history.map(({ at, message }) => [at, message]),
    ),
  ]);
}

function snapshotsTable(snapshots: readonly SnapshotInfo[]): string {
  return table(
    ['NAME', 'SIZE', 'TAKEN', 'OF VOLUME', 'HANDLE'],
    snapshots.map(({ name, size, createdAt, volume, handle }) => [name, formatSize(size), createdAt, volume, handle]),
  );
}

function byName<T extends { readonly name: string }>(items: readonly T[]): T[] {
  return items.toSorted((a, b) => (a.name < b.name ? -1 : 1));
}
