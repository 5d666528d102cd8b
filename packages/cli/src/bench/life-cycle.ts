import { mkdir, rmdir } from 'node:fs/promises';
import { join } from 'node:path';
import { ControllerRpc, Mode, NodeRpc, type Volume } from '@hawser/frontend-csi/client';
import { errnoOf } from '@hawser/sdk';
import type { Connection } from '../client/connection.js';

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
export interface TestVolume {
  readonly name: string;
  volume?: Volume;
  publishContext?: Record<string, string>;
}

export interface Step {
  readonly call: string;
  readonly run: (testVolume: TestVolume) => Promise<unknown>;
}

/** A call, and the one that undoes it. */
export type CallPair = readonly [up: Step, down: Step];

/** The calls that take a volume into a pod, as far as this driver has them. Nothing here is specific to Hawser. */
export async function lifeCycleOf(driver: Connection, workload: Workload): Promise<CallPair[]> {
  const { controller, node, callOptions, secrets } = driver;
  const { size, parameters, block, mount, dir } = workload;
  const type = block ? { block: {} } : { mount: {} };
  const volumeCapability = { ...type, accessMode: { mode: Mode.SINGLE_NODE_WRITER } };
  const offers = (await controller.controllerGetCapabilities({}, callOptions)).capabilities.map(({ rpc }) => rpc?.type);
  const here = mount ? await node.nodeGetInfo({}, callOptions) : undefined;
  const requirements = here?.accessibleTopology && { requisite: [here.accessibleTopology] };

  const create = async (testVolume: TestVolume): Promise<void> => {
    const request = {
      name: testVolume.name,
      capacityRange: { requiredBytes: String(size) },
      volumeCapabilities: [volumeCapability],
      accessibilityRequirements: requirements,
      parameters,
      secrets,
    };
    testVolume.volume = (await controller.createVolume(request, callOptions)).volume;
  };
  const remove = async ({ volume }: TestVolume): Promise<unknown> =>
    volume && controller.deleteVolume({ volumeId: volume.volumeId, secrets }, callOptions);
  const creation = pair('CreateVolume', create, 'DeleteVolume', remove);
  if (!here) return [creation];

  const attaches = workload.attach && offers.includes(ControllerRpc.PUBLISH_UNPUBLISH_VOLUME);
  const { capabilities } = await node.nodeGetCapabilities({}, callOptions);
  const stages = capabilities.some(({ rpc }) => rpc?.type === NodeRpc.STAGE_UNSTAGE_VOLUME);
  const staging = ({ name }: TestVolume): string => join(dir, `${name}-staging`);
  const target = ({ name }: TestVolume): string => join(dir, name);
  // One request serves every call, since each encodes only the fields that it has.
  const requestFor = (testVolume: TestVolume): object => ({
    ...testVolume.volume,
    publishContext: testVolume.publishContext,
    stagingTargetPath: stages ? staging(testVolume) : '',
    targetPath: target(testVolume),
    nodeId: here.nodeId,
    volumeCapability,
    secrets,
  });

  const attachment = pair(
    'ControllerPublishVolume',
    async (testVolume) => {
      testVolume.publishContext = (
        await controller.controllerPublishVolume(requestFor(testVolume), callOptions)
      ).publishContext;
    },
    'ControllerUnpublishVolume',
    (testVolume) => controller.controllerUnpublishVolume(requestFor(testVolume), callOptions),
  );
  const stage = pair(
    'NodeStageVolume',
    (testVolume) => mkdir(staging(testVolume)).then(() => node.nodeStageVolume(requestFor(testVolume), callOptions)),
    'NodeUnstageVolume',
    (testVolume) =>
      node.nodeUnstageVolume(requestFor(testVolume), callOptions).then(() => removeFolder(staging(testVolume))),
  );
  const publication = pair(
    'NodePublishVolume',
    (testVolume) => node.nodePublishVolume(requestFor(testVolume), callOptions),
    'NodeUnpublishVolume',
    (testVolume) => node.nodeUnpublishVolume(requestFor(testVolume), callOptions),
  );
  return [creation, ...(attaches ? [attachment] : []), ...(stages ? [stage] : []), publication];
}

function pair(up: string, runUp: Step['run'], down: string, runDown: Step['run']): CallPair {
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
