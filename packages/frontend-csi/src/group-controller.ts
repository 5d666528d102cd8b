import type { GroupSnapshotInfo, GroupSnapshots } from '@hawser/sdk/engine';
import {
  type GroupControllerDefinition,
  GroupControllerServiceCapability_RPC_Type as Rpc,
  type VolumeGroupSnapshot,
} from './generated/csi/v1/group_controller.js';
import { required } from './requests.js';
import type { Handlers } from './server.js';
import type { Sparse } from './service.js';
import { snapshotOf } from './snapshots.js';

export function groupControllerHandlers(groups: GroupSnapshots): Handlers<GroupControllerDefinition> {
  return {
    groupControllerGetCapabilities: () => ({
      capabilities: [{ rpc: { type: Rpc.CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT } }],
    }),

    async createVolumeGroupSnapshot({ name, sourceVolumeIds, parameters, secrets }, caller) {
      const engineRequest = {
        name: required(name, 'name'),
        volumes: required(sourceVolumeIds, 'source_volume_ids'),
        parameters,
      };
      return { groupSnapshot: groupOf(await groups.createGroupSnapshot(engineRequest, { ...caller, secrets })) };
    },

    async getVolumeGroupSnapshot({ groupSnapshotId, snapshotIds, secrets }, caller) {
      const group = await groups.getGroupSnapshot(targetOf(groupSnapshotId, snapshotIds), { ...caller, secrets });
      return { groupSnapshot: groupOf(group) };
    },

    deleteVolumeGroupSnapshot: ({ groupSnapshotId, snapshotIds, secrets }, caller) =>
      groups.deleteGroupSnapshot(targetOf(groupSnapshotId, snapshotIds), { ...caller, secrets }),
  };
}

/** CSI requires `snapshot_ids`, but csi-sanity sends none. The handle is enough, so they are checked only if given. */
function targetOf(id: string, members: readonly string[]): { handle: string; snapshots?: readonly string[] } {
  return { handle: required(id, 'group_snapshot_id'), snapshots: members.length > 0 ? members : undefined };
}

function groupOf({ handle, snapshots, createdAt }: GroupSnapshotInfo): Sparse<VolumeGroupSnapshot> {
  return {
    groupSnapshotId: handle,
    snapshots: snapshots.map(snapshotOf),
    creationTime: new Date(createdAt),
    readyToUse: true,
  };
}
