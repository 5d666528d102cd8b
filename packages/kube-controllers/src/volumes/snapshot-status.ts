import type { MergePatch } from '@hawser/kube';
import { messageOf } from '@hawser/sdk';
import type { GroupSnapshotInfo, SnapshotInfo } from '@hawser/sdk/engine';
import type { GroupMember, GroupSnapshotContent } from '../kinds.js';

/** What both a VolumeSnapshotContent and a group's content say of a snapshot. */
export function snapshotStatus({ handle, size, createdAt }: SnapshotInfo): Omit<GroupMember, 'volumeHandle'> {
  return { snapshotHandle: handle, restoreSize: size, creationTime: Date.parse(createdAt) * 1e6, readyToUse: true };
}

export function groupStatus(
  apiVersion: string,
  { handle, snapshots, createdAt }: GroupSnapshotInfo,
): MergePatch<GroupSnapshotContent['status']> {
  const members = apiVersion.endsWith('/v1beta1')
    ? {
        volumeSnapshotHandlePairList: snapshots.map((one) => ({
          volumeHandle: one.volume,
          snapshotHandle: one.handle,
        })),
      }
    : { volumeSnapshotInfoList: snapshots.map((one) => ({ volumeHandle: one.volume, ...snapshotStatus(one) })) };
  return { volumeGroupSnapshotHandle: handle, creationTime: createdAt, readyToUse: true, error: null, ...members };
}

/** The snapshot controller copies the error to the user's VolumeSnapshot or VolumeGroupSnapshot. */
export function errorStatus(error: unknown): { readyToUse: false; error: { message: string; time: string } } {
  return { readyToUse: false, error: { message: messageOf(error), time: new Date().toISOString() } };
}
