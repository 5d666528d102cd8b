import { type BackendTraits, InvalidArgument } from '@hawser/sdk';
import type { Abilities, Controller, Engine, VolumeInfo, VolumeOrigin } from '@hawser/sdk/engine';
import { PagedListing } from '@hawser/sdk/util';
import {
  type ControllerDefinition,
  ControllerServiceCapability_RPC_Type as Rpc,
  type ListVolumesResponse_Entry,
  type Volume,
  type VolumeContentSource,
} from './generated/csi/v1/controller.js';
import { pageOf } from './paging.js';
import { conditionOf, required, sizeOf, usageOf, usagesOf } from './requests.js';
import type { Handlers } from './server.js';
import type { Sparse } from './service.js';
import { snapshotHandlers } from './snapshots.js';

const MUTABLE_PARAMETERS_UNCHECKED =
  'This driver checks mutable parameters only when it applies them, so it cannot confirm them. Ask without them.';

export function controllerHandlers(
  controller: Controller,
  { abilities, log, traits }: Engine,
): Handlers<ControllerDefinition> {
  const pages = new PagedListing<VolumeInfo>();
  return {
    controllerGetCapabilities: () => ({
      capabilities: capabilitiesOf(abilities, traits).map((type) => ({ rpc: { type } })),
    }),

    async createVolume(request, caller) {
      const { parameters, mutableParameters, secrets, accessibilityRequirements: topology } = request;
      const engineRequest = {
        name: required(request.name, 'name'),
        usages: usagesOf(request.volumeCapabilities),
        size: sizeOf(request.capacityRange),
        parameters,
        mutableParameters,
        origin: request.volumeContentSource && originOf(request.volumeContentSource),
        requisite: topology?.requisite.map(({ segments }) => segments),
        preferred: topology?.preferred.map(({ segments }) => segments),
      };
      return { volume: volumeOf(await controller.createVolume(engineRequest, { ...caller, secrets })) };
    },

    deleteVolume: ({ volumeId, secrets }, caller) =>
      controller.deleteVolume({ handle: required(volumeId, 'volume_id') }, { ...caller, secrets }),

    async controllerPublishVolume({ volumeId, nodeId, volumeCapability, volumeContext, secrets }, caller) {
      const engineRequest = {
        handle: required(volumeId, 'volume_id'),
        node: required(nodeId, 'node_id'),
        usage: usageOf(volumeCapability),
        attributes: volumeContext,
      };
      return { publishContext: await controller.grant(engineRequest, { ...caller, secrets }) };
    },

    controllerUnpublishVolume: ({ volumeId, nodeId, secrets }, caller) =>
      controller.withdraw(
        { handle: required(volumeId, 'volume_id'), node: nodeId || undefined },
        { ...caller, secrets },
      ),

    async validateVolumeCapabilities(request, caller) {
      const { volumeId, volumeCapabilities, volumeContext, secrets } = request;
      const { refusal } = await controller.validateVolume(
        { handle: required(volumeId, 'volume_id'), usages: usagesOf(volumeCapabilities), attributes: volumeContext },
        { ...caller, secrets },
      );
      const hasMutable = Object.keys(request.mutableParameters).length > 0;
      const message = refusal ?? (hasMutable ? MUTABLE_PARAMETERS_UNCHECKED : undefined);
      return message === undefined ? { confirmed: { volumeCapabilities, volumeContext } } : { message };
    },

    async listVolumes(request, caller) {
      const { items, nextToken } = await pageOf(pages, request, () => controller.listVolumes(caller));
      return { entries: items.map(entryOf), nextToken };
    },

    controllerGetVolume: async ({ volumeId }, caller) =>
      entryOf(await controller.getVolume({ handle: required(volumeId, 'volume_id') }, caller)),

    // CSI requires parameters, but csi-sanity expects OK without any.
    async controllerModifyVolume({ volumeId, mutableParameters: parameters, secrets }, caller) {
      const handle = required(volumeId, 'volume_id');
      const { unenforced } = await controller.modifyVolume({ handle, parameters }, { ...caller, secrets });
      if (unenforced !== undefined) log.warn('I/O limits are saved, but not enforced.', { handle, reason: unenforced });
    },

    async getCapacity({ parameters, volumeCapabilities, accessibleTopology }, caller) {
      // Kubernetes's provisioner sends the access mode UNKNOWN.
      const usages = volumeCapabilities.map((capability) => usageOf(capability, 'ReadWriteOnce'));
      const topology = accessibleTopology?.segments;
      const { available, largest } = await controller.capacity({ parameters, usages, topology }, caller);
      return { availableCapacity: Math.floor(available), maximumVolumeSize: Math.floor(largest) };
    },

    ...(abilities.expansion && expansionHandlers(controller)),
    ...(abilities.snapshots && snapshotHandlers(controller)),
  };
}

function expansionHandlers(controller: Controller): Handlers<ControllerDefinition> {
  return {
    async controllerExpandVolume({ volumeId, capacityRange, volumeCapability, secrets }, rpcCaller) {
      const caller = { ...rpcCaller, secrets };
      const handle = required(volumeId, 'volume_id');
      const size = sizeOf(required(capacityRange, 'capacity_range'));
      if (volumeCapability) {
        const { refusal } = await controller.validateVolume({ handle, usages: [usageOf(volumeCapability)] }, caller);
        if (refusal !== undefined) throw new InvalidArgument(`Volume ${handle} cannot be used as asked. ${refusal}`);
      }
      const grown = await controller.expandVolume({ handle, size }, caller);
      return { capacityBytes: grown.size, nodeExpansionRequired: grown.onNode };
    },
  };
}

function capabilitiesOf({ snapshots, cloning, expansion }: Abilities, { unknownCapacity }: BackendTraits): Rpc[] {
  return [
    Rpc.CREATE_DELETE_VOLUME,
    Rpc.PUBLISH_UNPUBLISH_VOLUME,
    Rpc.LIST_VOLUMES,
    Rpc.GET_VOLUME,
    Rpc.VOLUME_CONDITION,
    ...(unknownCapacity ? [] : [Rpc.GET_CAPACITY]),
    Rpc.SINGLE_NODE_MULTI_WRITER,
    Rpc.MODIFY_VOLUME,
    ...(snapshots ? [Rpc.CREATE_DELETE_SNAPSHOT, Rpc.LIST_SNAPSHOTS, Rpc.GET_SNAPSHOT] : []),
    ...(cloning ? [Rpc.CLONE_VOLUME] : []),
    ...(expansion ? [Rpc.EXPAND_VOLUME] : []),
  ];
}

function originOf({ snapshot, volume }: VolumeContentSource): VolumeOrigin {
  if (snapshot) return { kind: 'snapshot', handle: required(snapshot.snapshotId, 'snapshot_id') };
  return { kind: 'volume', handle: required(volume?.volumeId, 'volume_id of volume_content_source') };
}

function volumeOf({ handle, size, attributes, origin, topology }: VolumeInfo): Sparse<Volume> {
  return {
    volumeId: handle,
    capacityBytes: size,
    volumeContext: attributes,
    contentSource:
      origin &&
      (origin.kind === 'snapshot'
        ? { snapshot: { snapshotId: origin.handle } }
        : { volume: { volumeId: origin.handle } }),
    accessibleTopology: topology && [{ segments: topology }],
  };
}

function entryOf(info: VolumeInfo): Sparse<ListVolumesResponse_Entry> {
  return { volume: volumeOf(info), status: { volumeCondition: conditionOf(info.problem) } };
}
