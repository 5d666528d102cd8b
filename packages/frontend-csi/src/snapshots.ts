import { toHawserError } from '@hawser/sdk';
import type { Caller, Controller, SnapshotInfo } from '@hawser/sdk/engine';
import { PagedListing, digest } from '@hawser/sdk/util';
import type { ControllerDefinition, Snapshot } from './generated/csi/v1/controller.js';
import { pageOf } from './paging.js';
import { required } from './requests.js';
import type { Handlers } from './server.js';
import type { Sparse } from './service.js';

export function snapshotHandlers(controller: Controller): Handlers<ControllerDefinition> {
  const pages = new PagedListing<SnapshotInfo>();
  return {
    async createSnapshot({ name, sourceVolumeId, parameters, secrets }, caller) {
      const engineRequest = {
        name: required(name, 'name'),
        volume: required(sourceVolumeId, 'source_volume_id'),
        parameters,
      };
      return { snapshot: snapshotOf(await controller.createSnapshot(engineRequest, { ...caller, secrets })) };
    },

    deleteSnapshot: ({ snapshotId, secrets }, caller) =>
      controller.deleteSnapshot({ handle: required(snapshotId, 'snapshot_id') }, { ...caller, secrets }),

    async getSnapshot({ snapshotId, secrets }, caller) {
      const handle = required(snapshotId, 'snapshot_id');
      return { snapshot: snapshotOf(await controller.getSnapshot({ handle }, { ...caller, secrets })) };
    },

    async listSnapshots(request, caller) {
      const { snapshotId, sourceVolumeId, secrets } = request;
      const list = async (): Promise<SnapshotInfo[]> => {
        const found = await findSnapshots(controller, snapshotId, { ...caller, secrets });
        return found.filter(({ volume }) => sourceVolumeId === '' || volume === sourceVolumeId);
      };
      const query = digest(JSON.stringify([snapshotId, sourceVolumeId, secrets]), 24);
      const { items, nextToken } = await pageOf(pages, request, list, query);
      return { entries: items.map((info) => ({ snapshot: snapshotOf(info) })), nextToken };
    },
  };
}

async function findSnapshots(controller: Controller, handle: string, caller: Caller): Promise<SnapshotInfo[]> {
  if (handle === '') return controller.listSnapshots(caller);
  try {
    return [await controller.getSnapshot({ handle }, caller)];
  } catch (error) {
    if (toHawserError(error).code === 'NotFound') return [];
    throw error;
  }
}

export function snapshotOf({ handle, volume, size, createdAt, group }: SnapshotInfo): Sparse<Snapshot> {
  return {
    snapshotId: handle,
    sourceVolumeId: volume,
    sizeBytes: size,
    creationTime: new Date(createdAt),
    readyToUse: true,
    groupSnapshotId: group,
  };
}
