import type { Connection } from '../client/connection.js';
import { withProgress } from '../client/terminal.js';
import { pairs, print, printable } from '../output.js';
import { identify } from './lookup.js';

export async function modifyVolume(
  driver: Connection,
  text: string,
  parameters: Readonly<Record<string, string>>,
): Promise<void> {
  const { admin, callOptions, secrets } = driver;
  const { handle } = await identify(driver, text, ['volume']);
  const modifying = admin.modifyVolume({ handle, parameters, secrets }, callOptions);
  const { unenforced } = await withProgress(driver, handle, modifying);
  await print(driver.format, { handle, parameters, unenforced }, () =>
    printable(`Volume ${text} now has ${pairs(parameters)}.`),
  );
  if (unenforced !== undefined)
    process.stderr.write(`hawser: warning: The limits are saved, but not enforced. ${printable(unenforced)}\n`);
}
