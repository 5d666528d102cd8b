import type { SnapshotInfo } from '@hawser/frontend-csi/client';
import { formatSize } from '@hawser/sdk';
import type { Connection } from '../client/connection.js';
import { byName, fields, print, table } from '../output.js';
import { groupsOf } from './groups.js';
import { identify } from './lookup.js';

export async function listSnapshots({ admin, format, callOptions }: Connection): Promise<void> {
  const snapshots = byName((await admin.listSnapshots({}, callOptions)).snapshots);
  await print(format, snapshots, () => snapshotsTable(snapshots) || 'There are no snapshots.');
}

export async function listGroups({ admin, format, callOptions }: Connection): Promise<void> {
  const groups = byName(groupsOf((await admin.listSnapshots({}, callOptions)).snapshots));
  const rows = groups.map(({ name, snapshots, createdAt, handle }) => [name, snapshots.length, createdAt, handle]);
  await print(
    format,
    groups,
    () => table(['NAME', 'SNAPSHOTS', 'TAKEN', 'HANDLE'], rows) || 'There are no group snapshots.',
  );
}

export async function showGroup(driver: Connection, text: string): Promise<void> {
  const { admin, format, callOptions, secrets } = driver;
  const { handle } = await identify(driver, text, ['group snapshot']);
  const group = await admin.getGroupSnapshot({ handle, secrets }, callOptions);
  const name = group.snapshots[0]?.groupName;
  await print(format, { name, ...group }, () => [
    fields({ Name: name, Handle: handle, Taken: group.createdAt }),
    membersTable(group.snapshots),
  ]);
}

export function membersTable(members: readonly SnapshotInfo[]): string {
  return table(
    ['OF VOLUME', 'SIZE', 'SNAPSHOT'],
    members.map(({ volume, size, handle }) => [volume, formatSize(size), handle]),
  );
}

function snapshotsTable(snapshots: readonly SnapshotInfo[]): string {
  // The column comes last, and only when it is needed, so that the others stay where scripts expect them.
  const heading = [
    'NAME',
    'SIZE',
    'TAKEN',
    'OF VOLUME',
    'HANDLE',
    ...(snapshots.some(({ group }) => group) ? ['GROUP'] : []),
  ];
  const rows = snapshots.map(({ name, size, createdAt, volume, handle, groupName }) =>
    [name, formatSize(size), createdAt, volume, handle, groupName].slice(0, heading.length),
  );
  return table(heading, rows);
}
