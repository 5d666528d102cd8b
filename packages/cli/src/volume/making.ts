import { type CallOptions, Mode } from '@hawser/frontend-csi/client';
import { formatSize } from '@hawser/sdk';
import type { Driver } from '../remote/driver.js';
import { holdersOf } from '../remote/holders.js';
import { print, printable } from '../remote/output.js';
import { withProgress } from '../remote/terminal.js';
import { readVolumeSize, refuseTwoFilesystems } from './class-options.js';
import { type Meant, identify, unknownName } from './naming.js';

export interface Wanted {
  readonly size?: string;
  readonly parameter?: Readonly<Record<string, string>>;
  readonly fsType?: string;
  readonly block?: boolean;
  readonly node?: string;
}

const COPY: CallOptions = { timeoutMs: 24 * 3600_000 };

export async function createVolume(driver: Driver, name: string, wanted: Wanted, origin?: Meant): Promise<void> {
  const { admin, controller, limit, secrets } = driver;
  refuseTwoFilesystems(wanted.fsType, wanted.parameter);
  const type = wanted.block ? { block: {} } : { mount: { fsType: wanted.fsType } };
  const request = {
    name,
    capacityRange: wanted.size === undefined ? undefined : { requiredBytes: String(readVolumeSize(wanted.size)) },
    volumeCapabilities: [{ ...type, accessMode: { mode: Mode.SINGLE_NODE_MULTI_WRITER } }],
    parameters: wanted.parameter,
    secrets,
    volumeContentSource:
      origin &&
      (origin.kind === 'volume'
        ? { volume: { volumeId: origin.handle } }
        : { snapshot: { snapshotId: origin.handle } }),
    accessibilityRequirements:
      wanted.node === undefined ? undefined : { requisite: [{ segments: await topologyOf(driver, wanted.node) }] },
  };
  const made = await withProgress(driver, name, controller.createVolume(request, { ...(origin && COPY), ...limit }));
  const volume = await admin.getVolume({ handle: made.volume?.volumeId }, limit);
  await print(driver.format, volume, () =>
    printable(`Volume ${name} has ${formatSize(volume.size)}: ${volume.handle}`),
  );
}

export async function cloneVolume(driver: Driver, source: string, name: string, wanted: Wanted): Promise<void> {
  await createVolume(driver, name, wanted, await identify(driver, source, ['volume', 'snapshot']));
}

export async function takeSnapshot(driver: Driver, text: string, name: string, { parameter }: Wanted): Promise<void> {
  const { handle: volume } = await identify(driver, text, ['volume']);
  const request = { name, sourceVolumeId: volume, parameters: parameter, secrets: driver.secrets };
  const taking = driver.controller.createSnapshot(request, { ...COPY, ...driver.limit });
  const {
    snapshotId: handle = '',
    sizeBytes: size,
    creationTime,
  } = (await withProgress(driver, name, taking)).snapshot ?? {};
  const taken = { name, handle, volume, size, createdAt: creationTime?.toISOString() };
  await print(driver.format, taken, () => printable(`Snapshot ${name} of ${text} is ready: ${handle}`));
}

export async function expandVolume(driver: Driver, text: string, wanted: string): Promise<void> {
  const { admin, controller, limit, secrets } = driver;
  const bytes = String(readVolumeSize(wanted));
  const { handle } = await identify(driver, text, ['volume']);
  const expanding = controller.controllerExpandVolume(
    { volumeId: handle, capacityRange: { requiredBytes: bytes }, secrets },
    limit,
  );
  const { capacityBytes: size, nodeExpansionRequired } = await withProgress(driver, handle, expanding);

  const holders = nodeExpansionRequired ? holdersOf((await admin.listHolds({ handle }, limit)).holds) : [];
  const nodes = holders.filter(({ state }) => state === 'held').map(({ node }) => node);
  const { node: here, role } = await admin.describe({}, limit);
  const pendingOn = nodes.filter((node) => node !== here || role === 'controller');
  if (pendingOn.length < nodes.length) await withProgress(driver, handle, admin.grow({ handle, size, secrets }, limit));
  await print(driver.format, { handle, size, pendingOn }, () => [
    printable(`Volume ${text} has ${formatSize(size)}.`),
    ...pendingOn.map((node) => `Node ${node} has it mounted, and will see the new size when it next mounts it.`),
  ]);
}

async function topologyOf({ admin, limit }: Driver, name: string): Promise<Record<string, string>> {
  const { nodes } = await admin.listNodes({}, limit);
  const node = nodes.find((candidate) => candidate.name === name);
  if (!node) throw unknownName('node', name, nodes, 'hawser node list');
  return node.topology;
}
