import type { Connection } from '../client/connection.js';
import { confirm, withProgress } from '../client/terminal.js';
import { print, printable } from '../output.js';
import { identify } from './lookup.js';

export async function deleteVolume(
  driver: Connection,
  text: string,
  options: { snapshot?: boolean; yes?: boolean },
): Promise<void> {
  const { controller, callOptions, secrets } = driver;
  const isSnapshot = options.snapshot === true || /^hs\d+:/.test(text);
  const { kind, handle } = await identify(driver, text, [isSnapshot ? 'snapshot' : 'volume']);
  await confirm(`Delete ${kind} ${text} and all of its data?`, options.yes);
  const deleting = isSnapshot
    ? controller.deleteSnapshot({ snapshotId: handle, secrets }, callOptions)
    : controller.deleteVolume({ volumeId: handle, secrets }, callOptions);
  await withProgress(driver, handle, deleting);
  await print(driver.format, { handle }, () => printable(`The ${kind} ${text} is gone.`));
}
