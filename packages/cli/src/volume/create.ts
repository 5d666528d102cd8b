import { Mode, type Topology, type VolumeInfo } from '@hawser/frontend-csi/client';
import { formatSize } from '@hawser/sdk';
import { type Connection, LONG_CALL } from '../client/connection.js';
import { withProgress } from '../client/terminal.js';
import { print, printable } from '../output.js';
import { readVolumeSize, refuseTwoFilesystems } from './class-options.js';
import { type Target, identify, unknownName } from './lookup.js';

export interface CreateOptions {
  readonly size?: string;
  readonly parameter?: Readonly<Record<string, string>>;
  readonly fsType?: string;
  readonly block?: boolean;
  readonly node?: string;
}

export async function createVolume(
  driver: Connection,
  name: string,
  options: CreateOptions,
  origin?: Target,
): Promise<void> {
  const { admin, controller, callOptions, secrets } = driver;
  refuseTwoFilesystems(options.fsType, options.parameter);
  const type = options.block ? { block: {} } : { mount: { fsType: options.fsType } };
  const requisite = await requisiteOf(driver, options);
  const request = {
    name,
    capacityRange: options.size === undefined ? undefined : { requiredBytes: String(readVolumeSize(options.size)) },
    volumeCapabilities: [{ ...type, accessMode: { mode: Mode.SINGLE_NODE_MULTI_WRITER } }],
    parameters: options.parameter,
    secrets,
    volumeContentSource:
      origin &&
      (origin.kind === 'volume'
        ? { volume: { volumeId: origin.handle } }
        : { snapshot: { snapshotId: origin.handle } }),
    accessibilityRequirements: requisite && { requisite },
  };
  const made = await withProgress(
    driver,
    name,
    controller.createVolume(request, { ...(origin && LONG_CALL), ...callOptions }),
  );
  await printMade(driver, await admin.getVolume({ handle: made.volume?.volumeId }, callOptions));
}

export async function printMade({ format }: Connection, volume: VolumeInfo): Promise<void> {
  await print(format, volume, () =>
    printable(`Volume ${volume.name} has ${formatSize(volume.size)}: ${volume.handle}`),
  );
}

export async function cloneVolume(
  driver: Connection,
  source: string,
  name: string,
  options: CreateOptions,
): Promise<void> {
  await createVolume(driver, name, options, await identify(driver, source, ['volume', 'snapshot']));
}

/** Where `--node` wants the volume. */
export async function requisiteOf(
  { admin, callOptions }: Connection,
  { node: name }: CreateOptions,
): Promise<Topology[] | undefined> {
  if (name === undefined) return undefined;
  const { nodes } = await admin.listNodes({}, callOptions);
  const node = nodes.find((candidate) => candidate.name === name);
  if (!node) throw unknownName('node', name, nodes, 'hawser node list');
  return [{ segments: node.topology }];
}
