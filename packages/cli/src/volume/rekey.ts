import type { CallOptions } from '@hawser/frontend-csi/client';
import type { Connection } from '../client/connection.js';
import { withProgress } from '../client/terminal.js';
import { print, printable } from '../output.js';
import { identify } from './lookup.js';

/** It derives keys several times over, which has taken more than the usual two minutes on a slow, busy node. */
const REKEY_CALL: CallOptions = { timeoutMs: 600_000 };

export async function rekeyVolume(driver: Connection, text: string): Promise<void> {
  const { admin, callOptions, secrets } = driver;
  const { handle } = await identify(driver, text, ['volume']);
  await withProgress(driver, handle, admin.rekeyVolume({ handle, secrets }, { ...REKEY_CALL, ...callOptions }));
  await print(driver.format, { handle }, () => printable(`Volume ${text} has its new passphrase.`));
}
