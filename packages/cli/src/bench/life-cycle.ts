import { mkdir, rmdir } from 'node:fs/promises';
import { join } from 'node:path';
import { ControllerRpc, Mode, NodeRpc, type Volume } from '@hawser/frontend-csi/client';
import { errnoOf } from '@hawser/sdk';
import type { Driver } from '../remote/driver.js';

/** The volumes to measure with. */
export interface Workload {
  readonly size: number;
  readonly parameters: Readonly<Record<string, string>> | undefined;
  readonly block: boolean;
  /** Whether to make the controller's publish calls, where the driver has them. */
  readonly attach: boolean;
  readonly mount: boolean;
  /** An empty folder for mount points. */
  readonly dir: string;
}

/** One volume on its way through the calls. */
export interface Subject {
  readonly name: string;
  volume?: Volume;
  publishContext?: Record<string, string>;
}

export interface Step {
  readonly call: string;
  readonly run: (subject: Subject) => Promise<unknown>;
}

/** A call, and the one that undoes it. */
export type Layer = readonly [up: Step, down: Step];

/** The calls that take a volume into a pod, as this driver wants them made. Nothing here is particular to Hawser. */
export async function layersOf(driver: Driver, workload: Workload): Promise<Layer[]> {
  const { controller, node, limit, secrets } = driver;
  const { size, parameters, block, mount, dir } = workload;
  const type = block ? { block: {} } : { mount: {} };
  const volumeCapability = { ...type, accessMode: { mode: Mode.SINGLE_NODE_WRITER } };
  const offers = (await controller.controllerGetCapabilities({}, limit)).capabilities.map(({ rpc }) => rpc?.type);
  const here = mount ? await node.nodeGetInfo({}, limit) : undefined;
  const requirements = here?.accessibleTopology && { requisite: [here.accessibleTopology] };

  const create = async (subject: Subject): Promise<void> => {
    const request = {
      name: subject.name,
      capacityRange: { requiredBytes: String(size) },
      volumeCapabilities: [volumeCapability],
      accessibilityRequirements: requirements,
      parameters,
      secrets,
    };
    subject.volume = (await controller.createVolume(request, limit)).volume;
  };
  const remove = async ({ volume }: Subject): Promise<unknown> =>
    volume && controller.deleteVolume({ volumeId: volume.volumeId, secrets }, limit);
  const creation = layer('CreateVolume', create, 'DeleteVolume', remove);
  if (!here) return [creation];

  const attaches = workload.attach && offers.includes(ControllerRpc.PUBLISH_UNPUBLISH_VOLUME);
  const { capabilities } = await node.nodeGetCapabilities({}, limit);
  const stages = capabilities.some(({ rpc }) => rpc?.type === NodeRpc.STAGE_UNSTAGE_VOLUME);
  const staging = ({ name }: Subject): string => join(dir, `${name}-staging`);
  const target = ({ name }: Subject): string => join(dir, name);
  // One request serves every call, since each encodes only the fields that it has.
  const about = (subject: Subject): object => ({
    ...subject.volume,
    publishContext: subject.publishContext,
    stagingTargetPath: stages ? staging(subject) : '',
    targetPath: target(subject),
    nodeId: here.nodeId,
    volumeCapability,
    secrets,
  });

  const attachment = layer(
    'ControllerPublishVolume',
    async (subject) => {
      subject.publishContext = (await controller.controllerPublishVolume(about(subject), limit)).publishContext;
    },
    'ControllerUnpublishVolume',
    (subject) => controller.controllerUnpublishVolume(about(subject), limit),
  );
  const stage = layer(
    'NodeStageVolume',
    (subject) => mkdir(staging(subject)).then(() => node.nodeStageVolume(about(subject), limit)),
    'NodeUnstageVolume',
    (subject) => node.nodeUnstageVolume(about(subject), limit).then(() => removeFolder(staging(subject))),
  );
  const publication = layer(
    'NodePublishVolume',
    (subject) => node.nodePublishVolume(about(subject), limit),
    'NodeUnpublishVolume',
    (subject) => node.nodeUnpublishVolume(about(subject), limit),
  );
  return [creation, ...(attaches ? [attachment] : []), ...(stages ? [stage] : []), publication];
}

function layer(up: string, runUp: Step['run'], down: string, runDown: Step['run']): Layer {
  return [
    { call: up, run: runUp },
    { call: down, run: runDown },
  ];
}

/** Some drivers remove the staging folder themselves. */
async function removeFolder(path: string): Promise<void> {
  await rmdir(path).catch((error: unknown) => {
    if (errnoOf(error) !== 'ENOENT') throw error;
  });
}
