import { type Attributes, Refused } from '@hawser/sdk';
import type { Engine, Mounts, Pod } from '@hawser/sdk/engine';
import {
  type NodeDefinition,
  NodeServiceCapability_RPC_Type as Rpc,
  VolumeUsage_Unit as Unit,
} from './generated/csi/v1/node.js';
import { conditionOf, required, sizeOf, usageOf } from './requests.js';
import type { Handlers } from './server.js';

/** What kubelet adds to a volume's context about the pod. The service account's tokens are secrets. */
const POD_INFO = /^csi\.storage\.k8s\.io\/(pod\.|serviceAccount\.|ephemeral$)/;

export function nodeHandlers(
  mounts: Mounts,
  { abilities, machine }: Engine,
  forKubelet: boolean,
): Handlers<NodeDefinition> {
  const capabilities = [
    Rpc.STAGE_UNSTAGE_VOLUME,
    Rpc.GET_VOLUME_STATS,
    Rpc.VOLUME_CONDITION,
    Rpc.SINGLE_NODE_MULTI_WRITER,
    ...(abilities.expansion ? [Rpc.EXPAND_VOLUME] : []),
  ];
  return {
    nodeGetCapabilities: () => ({ capabilities: capabilities.map((type) => ({ rpc: { type } })) }),

    nodeGetInfo: async (_request, caller) => ({
      nodeId: machine.node,
      accessibleTopology: { segments: await mounts.topology(caller) },
    }),

    nodeStageVolume: (request, caller) =>
      mounts.stage(
        {
          handle: required(request.volumeId, 'volume_id'),
          path: required(request.stagingTargetPath, 'staging_target_path'),
          usage: usageOf(request.volumeCapability),
          attributes: attributesOf(request),
          external: forKubelet,
        },
        { ...caller, secrets: request.secrets },
      ),

    nodeUnstageVolume: ({ volumeId, stagingTargetPath }, caller) =>
      mounts.unstage(
        { handle: required(volumeId, 'volume_id'), path: required(stagingTargetPath, 'staging_target_path') },
        caller,
      ),

    nodePublishVolume(request, caller) {
      const wanted = {
        handle: required(request.volumeId, 'volume_id'),
        path: required(request.targetPath, 'target_path'),
        usage: usageOf(request.volumeCapability),
        stagingPath: request.stagingTargetPath,
        restage: forKubelet,
        external: forKubelet,
        readOnly: request.readonly,
        attributes: attributesOf(request),
        pod: podOf(request.volumeContext),
      };
      if (wanted.stagingPath === '')
        throw new Refused('The field staging_target_path is required. Stage the volume first.');
      return mounts.publish(wanted, { ...caller, secrets: request.secrets });
    },

    nodeUnpublishVolume: ({ volumeId, targetPath }, caller) =>
      mounts.unpublish({ handle: required(volumeId, 'volume_id'), path: required(targetPath, 'target_path') }, caller),

    async nodeGetVolumeStats({ volumeId, volumePath }, caller) {
      const place = { handle: required(volumeId, 'volume_id'), path: required(volumePath, 'volume_path') };
      const { bytes, inodes, problem } = await mounts.stats(place, caller);
      return {
        usage: [
          ...(bytes ? [{ ...bytes, unit: Unit.BYTES }] : []),
          ...(inodes ? [{ ...inodes, unit: Unit.INODES }] : []),
        ],
        volumeCondition: conditionOf(problem),
      };
    },

    ...(abilities.expansion && {
      async nodeExpandVolume({ volumeId, volumePath, capacityRange, secrets }, caller) {
        const wanted = {
          handle: required(volumeId, 'volume_id'),
          path: required(volumePath, 'volume_path'),
          size: sizeOf(capacityRange).required,
        };
        return { capacityBytes: (await mounts.expand(wanted, { ...caller, secrets })).size };
      },
    }),
  };
}

function attributesOf(request: {
  readonly volumeContext: Attributes;
  readonly publishContext: Attributes;
}): Attributes {
  const own = Object.entries(request.volumeContext).filter(([key]) => !POD_INFO.test(key));
  return { ...Object.fromEntries(own), ...request.publishContext };
}

/** kubelet names the pod if the CSIDriver has `podInfoOnMount`. */
function podOf(context: Attributes): Pod | undefined {
  const [uid, name, namespace] = ['uid', 'name', 'namespace'].map((key) => context[`csi.storage.k8s.io/pod.${key}`]);
  return uid ? { uid, name, namespace } : undefined;
}
