import { Mode } from '@hawser/frontend-csi/client';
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
    accessibilityRequirements:
      options.node === undefined ? undefined : { requisite: [{ segments: await topologyOf(driver, options.node) }] },
  };
  const made = await withProgress(
    driver,
    name,
    controller.createVolume(request, { ...(origin && LONG_CALL), ...callOptions }),
  );
  const volume = await admin.getVolume({ handle: made.volume?.volumeId }, callOptions);
  await print(driver.format, volume, () =>
    printable(`Volume ${name} has ${formatSize(volume.size)}: ${volume.handle}`),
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

async function topologyOf({ admin, callOptions }: Connection, name: string): Promise<Record<string, string>> {
  const { nodes } = await admin.listNodes({}, callOptions);
  const node = nodes.find((candidate) => candidate.name === name);
  if (!node) throw unknownName('node', name, nodes, 'hawser node list');
  return node.topology;
}
