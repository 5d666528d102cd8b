import { formatSize } from '@hawser/sdk';
import type { Connection } from '../client/connection.js';
import { holdersOf } from '../client/holders.js';
import { withProgress } from '../client/terminal.js';
import { print, printable } from '../output.js';
import { readVolumeSize } from './class-options.js';
import { identify } from './lookup.js';

export async function expandVolume(driver: Connection, text: string, newSize: string): Promise<void> {
  const { admin, controller, callOptions, secrets } = driver;
  const bytes = String(readVolumeSize(newSize));
  const { handle } = await identify(driver, text, ['volume']);
  const expanding = controller.controllerExpandVolume(
    { volumeId: handle, capacityRange: { requiredBytes: bytes }, secrets },
    callOptions,
  );
  const { capacityBytes: size, nodeExpansionRequired } = await withProgress(driver, handle, expanding);

  const holders = nodeExpansionRequired ? holdersOf((await admin.listHolds({ handle }, callOptions)).holds) : [];
  const nodes = holders.filter(({ state }) => state === 'held').map(({ node }) => node);
  const { node: here, role } = await admin.describe({}, callOptions);
  const pendingOn = nodes.filter((node) => node !== here || role === 'controller');
  if (pendingOn.length < nodes.length)
    await withProgress(driver, handle, admin.grow({ handle, size, secrets }, callOptions));
  await print(driver.format, { handle, size, pendingOn }, () => [
    printable(`Volume ${text} has ${formatSize(size)}.`),
    ...pendingOn.map((node) => `Node ${node} has it mounted, and will see the new size when it next mounts it.`),
  ]);
}
