import { type Attributes, Mounter, Refused, type Topology } from '@hawser/sdk';
import type { Engine, Mounts, Pod } from '@hawser/sdk/engine';
import {
  type NodeDefinition,
  NodeServiceCapability_RPC_Type as Rpc,
  VolumeUsage_Unit as Unit,
} from './generated/csi/v1/node.js';
import { clearOldStage } from './old-stage.js';
import { conditionOf, required, sizeOf, usageOf } from './requests.js';
import type { Handlers } from './server.js';

/** The keys about the pod that kubelet adds to a volume's context. They are dropped, as some hold secret tokens. */
const POD_INFO = /^csi\.storage\.k8s\.io\/(pod\.|serviceAccount\.|ephemeral$)/;

export function nodeHandlers(
  mounts: Mounts,
  engine: Engine,
  forKubelet: boolean,
  onTopology: (told: Topology) => void,
): Handlers<NodeDefinition> {
  const { abilities, machine, traits } = engine;
  const capabilities = [
    Rpc.STAGE_UNSTAGE_VOLUME,
    Rpc.GET_VOLUME_STATS,
    Rpc.VOLUME_CONDITION,
    Rpc.SINGLE_NODE_MULTI_WRITER,
    ...(abilities.expansion ? [Rpc.EXPAND_VOLUME] : []),
  ];
  return {
    nodeGetCapabilities: () => ({ capabilities: capabilities.map((type) => ({ rpc: { type } })) }),

    async nodeGetInfo(_request, caller) {
      const segments = await mounts.topology(caller);
      onTopology(segments);
      return { nodeId: machine.node, maxVolumesPerNode: traits.volumesPerNode, accessibleTopology: { segments } };
    },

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

    async nodeUnstageVolume({ volumeId, stagingTargetPath }, caller) {
      const [handle, path] = [required(volumeId, 'volume_id'), required(stagingTargetPath, 'staging_target_path')];
      await mounts.unstage({ handle, path }, caller);
      if (caller.driver !== undefined) await clearOldStage(engine.resolve(Mounter), path, handle);
    },

    nodePublishVolume(request, caller) {
      const engineRequest = {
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
      if (engineRequest.stagingPath === '')
        throw new Refused('The field staging_target_path is required. Stage the volume first.');
      return mounts.publish(engineRequest, { ...caller, secrets: request.secrets });
    },

    nodeUnpublishVolume: ({ volumeId, targetPath }, caller) =>
      mounts.unpublish({ handle: required(volumeId, 'volume_id'), path: required(targetPath, 'target_path') }, caller),

    async nodeGetVolumeStats({ volumeId, volumePath }, caller) {
      const target = { handle: required(volumeId, 'volume_id'), path: required(volumePath, 'volume_path') };
      const { bytes, inodes, problem } = await mounts.stats(target, caller);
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
        const engineRequest = {
          handle: required(volumeId, 'volume_id'),
          path: required(volumePath, 'volume_path'),
          size: sizeOf(capacityRange).required,
        };
        return { capacityBytes: (await mounts.expand(engineRequest, { ...caller, secrets })).size };
      },
    }),
  };
}

function attributesOf(request: {
  readonly volumeContext: Attributes;
  readonly publishContext: Attributes;
}): Attributes {
  const attributes = Object.entries(request.volumeContext).filter(([key]) => !POD_INFO.test(key));
  return { ...Object.fromEntries(attributes), ...request.publishContext };
}

/** kubelet names the pod if the CSIDriver has `podInfoOnMount`. */
function podOf(context: Attributes): Pod | undefined {
  const [uid, name, namespace] = ['uid', 'name', 'namespace'].map((key) => context[`csi.storage.k8s.io/pod.${key}`]);
  return uid ? { uid, name, namespace } : undefined;
}
