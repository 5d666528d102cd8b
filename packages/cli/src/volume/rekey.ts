import type { Connection } from '../client/connection.js';
import { withProgress } from '../client/terminal.js';
import { print, printable } from '../output.js';
import { identify } from './lookup.js';

export async function rekeyVolume(driver: Connection, text: string): Promise<void> {
  const { admin, callOptions, secrets } = driver;
  const { handle } = await identify(driver, text, ['volume']);
  await withProgress(driver, handle, admin.rekeyVolume({ handle, secrets }, callOptions));
  await print(driver.format, { handle }, () => printable(`Volume ${text} has its new passphrase.`));
}
