import { describeFreeing } from '@hawser/driver/internal';
import type { SnapshotInfo } from '@hawser/frontend-csi/client';
import { formatSize } from '@hawser/sdk';
import type { Connection } from '../client/connection.js';
import { holdersOf, holdersTable } from '../client/holders.js';
import { fields, pairs, print, printable, table } from '../output.js';
import { findVolume } from './lookup.js';

/** The volumes are worth showing even while a pool is too stuck to be described. */
const POOLS_MS = 5000;

export async function listVolumes(driver: Connection): Promise<void> {
  const { admin, format, callOptions } = driver;
  const [{ volumes }, { holds }, freeing] = await Promise.all([
    admin.listVolumes({}, callOptions),
    admin.listHolds({}, callOptions),
    format === 'table' ? spaceBeingFreed(driver) : [],
  ]);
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
    return [
      table(['NAME', 'SIZE', 'KIND', 'HELD BY', 'CONDITION', 'HANDLE'], rows) || 'There are no volumes.',
      freeing.map(printable).join('\n'),
    ];
  });
}

async function spaceBeingFreed({ admin }: Connection): Promise<string[]> {
  const callOptions = { timeoutMs: POOLS_MS };
  try {
    const [{ nodes }, { scope }] = await Promise.all([
      admin.listNodes({}, callOptions),
      admin.describe({}, callOptions),
    ]);
    return describeFreeing(nodes, scope);
  } catch {
    return ['The pools did not say whether space is still being freed. See "hawser node list".'];
  }
}

export async function listSnapshots({ admin, format, callOptions }: Connection): Promise<void> {
  const snapshots = byName((await admin.listSnapshots({}, callOptions)).snapshots);
  await print(format, snapshots, () => snapshotsTable(snapshots) || 'There are no snapshots.');
}

export async function showVolume(driver: Connection, text: string): Promise<void> {
  const volume = await findVolume(driver, text);
  const { holds } = await driver.admin.listHolds({ handle: volume.handle }, driver.callOptions);
  const [holders, history] = [holdersOf(holds), holds.flatMap((hold) => hold.history)];
  await print(driver.format, { ...volume, holders, history }, () => [
    fields({
      Name: volume.name,
      Handle: volume.handle,
      Claim: volume.claim && `${volume.claim.namespace}/${volume.claim.name}`,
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
