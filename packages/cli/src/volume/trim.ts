import { formatSize } from '@hawser/sdk';
import { type Connection, LONG_CALL } from '../client/connection.js';
import { withProgress } from '../client/terminal.js';
import { print, printable } from '../output.js';
import { identify } from './lookup.js';

export async function trimVolume(driver: Connection, text: string): Promise<void> {
  const { admin, callOptions, secrets } = driver;
  const { handle } = await identify(driver, text, ['volume']);
  const trimming = admin.trimVolume({ handle, secrets }, { ...LONG_CALL, ...callOptions });
  const { bytes } = await withProgress(driver, handle, trimming);
  await print(driver.format, { handle, bytes }, () =>
    printable(`Volume ${text} is trimmed, which freed up to ${formatSize(bytes)}.`),
  );
}
