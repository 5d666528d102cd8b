import type { GroupSnapshotInfo, SnapshotInfo } from '@hawser/frontend-csi/client';

export interface Group extends GroupSnapshotInfo {
  readonly name: string;
}

/** A group snapshot has no record of its own, so groups are listed by their members. */
export function groupsOf(snapshots: readonly SnapshotInfo[]): Group[] {
  const groups = new Map<string, Group>();
  for (const member of snapshots.toSorted((a, b) => (a.volume < b.volume ? -1 : 1))) {
    const { group: handle, groupName: name = '', createdAt } = member;
    if (handle === undefined) continue;
    const group = groups.get(handle) ?? { name, handle, snapshots: [], createdAt };
    groups.set(handle, {
      ...group,
      snapshots: [...group.snapshots, member],
      createdAt: createdAt < group.createdAt ? createdAt : group.createdAt,
    });
  }
  return [...groups.values()];
}
