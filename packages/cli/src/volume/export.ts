import { InvalidArgument, formatSize } from '@hawser/sdk';
import { type Connection, LONG_CALL } from '../client/connection.js';
import { withProgress } from '../client/terminal.js';
import { print, printable } from '../output.js';
import { writeToFile, writeToStdout } from './archive-output.js';
import { identify, kindOfHandle } from './lookup.js';

export interface ExportOptions {
  /** A path, or `-`. */
  readonly to: string;
  readonly snapshot?: string;
  readonly force?: boolean;
  readonly decrypt?: boolean;
  readonly parameter?: Readonly<Record<string, string>>;
}

export async function exportVolume(
  driver: Connection,
  volume: string | undefined,
  { to, snapshot, force = false, decrypt, parameter: parameters }: ExportOptions,
): Promise<void> {
  const { admin, callOptions, secrets } = driver;
  const text = volume ?? snapshot;
  if (text === undefined || (volume !== undefined && snapshot !== undefined))
    throw new InvalidArgument('Give either a volume or --snapshot NAME.');
  const kind = snapshot !== undefined || kindOfHandle(text) === 'snapshot' ? 'snapshot' : 'volume';
  const { handle } = await identify(driver, text, [kind]);

  let bytes = 0;
  const copy = async (write: (data: Uint8Array) => Promise<void>): Promise<void> => {
    const request = { kind, handle, parameters, decrypt, secrets };
    for await (const { data } of admin.exportVolume(request, { ...LONG_CALL, ...callOptions })) {
      await write(data);
      bytes += data.length;
    }
  };
  await withProgress(driver, handle, to === '-' ? writeToStdout(copy) : writeToFile(to, force, copy), () =>
    bytes > 0 ? `exporting: ${formatSize(bytes)}` : undefined,
  );
  if (to === '-') return;
  await print(driver.format, { handle, file: to, bytes }, () =>
    printable(`The ${kind} ${text} is exported to ${to}, which has ${formatSize(bytes)}.`),
  );
}
