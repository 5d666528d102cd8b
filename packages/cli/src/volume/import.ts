import { open } from 'node:fs/promises';
import { PassThrough, type Readable, pipeline } from 'node:stream';
import type { ImportMessage, Sparse } from '@hawser/frontend-csi/client';
import { InvalidArgument, formatSize } from '@hawser/sdk';
import { type Connection, LONG_CALL } from '../client/connection.js';
import { describeProgress, withProgress } from '../client/terminal.js';
import { readVolumeSize, refuseTwoFilesystems } from './class-options.js';
import { type CreateOptions, printMade, requisiteOf } from './create.js';
import { fileError } from './file-error.js';

export interface ImportOptions extends CreateOptions {
  /** A path, or `-`. */
  readonly from: string;
}

/** A message has up to about twice this, which is well under gRPC's limit of 4 MiB. */
const PIECE_BYTES = 2 ** 19;

export async function importVolume(driver: Connection, name: string, options: ImportOptions): Promise<void> {
  const { admin, callOptions, secrets } = driver;
  const { from, parameter: parameters, fsType, block } = options;
  refuseTwoFilesystems(fsType, parameters);
  const size = options.size === undefined ? undefined : readVolumeSize(options.size);
  const request = { name, size, parameters, fsType, block, secrets, requisite: await requisiteOf(driver, options) };
  const unreadable = (cause: unknown): never => {
    throw fileError(`The archive could not be read from ${from === '-' ? 'the standard input' : from}`, cause);
  };
  const { stream, totalBytes } = from === '-' ? openStdin() : await openFile(from).catch(unreadable);
  // An error that comes before the first read is thrown by that read.
  const pieces: AsyncIterable<Buffer> = stream.on('error', () => undefined);

  let doneBytes = 0;
  async function* messages(): AsyncGenerator<Sparse<ImportMessage>> {
    yield { request };
    try {
      for await (const data of pieces) {
        yield { data };
        doneBytes += data.length;
      }
    } catch (cause) {
      unreadable(cause);
    }
    yield { last: true };
  }
  const importing = admin.importVolume(messages(), { ...LONG_CALL, ...callOptions }).finally(() => stream.destroy());
  const describe = (): string => `importing: ${describeProgress({ doneBytes, totalBytes }) ?? formatSize(doneBytes)}`;
  await printMade(driver, await withProgress(driver, name, importing, describe));
}

interface Input {
  readonly stream: Readable;
  readonly totalBytes?: number;
}

function openStdin(): Input {
  if (process.stdin.isTTY)
    throw new InvalidArgument('An archive is not read from a terminal. Pipe it in, or give --from FILE.');
  // A pipe gives small chunks. These are gathered while the last message is on its way.
  return { stream: pipeline(process.stdin, new PassThrough({ readableHighWaterMark: PIECE_BYTES }), () => undefined) };
}

async function openFile(path: string): Promise<Input> {
  const file = await open(path);
  const { size } = await file.stat();
  return { stream: file.createReadStream({ highWaterMark: PIECE_BYTES }), totalBytes: size };
}
