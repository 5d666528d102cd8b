import type { Duplex, Writable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { HawserError, Unavailable, messageOf } from '../errors.js';

// Both ends of a transfer's channel. A broken one is `Unavailable`, since the other end knows the cause.

/** Resolves once the stream can take more. */
export async function writeTo(stream: Writable, bytes: Uint8Array): Promise<void> {
  if (stream.write(bytes)) return;
  if (stream.writable) {
    await new Promise<void>((resolve) => {
      const done = (): void => {
        stream.off('drain', done).off('close', done);
        resolve();
      };
      stream.on('drain', done).on('close', done);
    });
  }
  if (!stream.writable) throw broken(stream.errored ?? 'it was closed');
}

/** Waits for the other end to close, since closing sooner could discard what it has not read. Only it can tell whether all arrived. */
export async function endChannel(stream: Duplex): Promise<void> {
  if ('remotePort' in stream) stream.resume();
  await finished(stream.end()).catch(() => undefined);
}

/** The stream's bytes. If it breaks, that is `Unavailable`. */
export async function* readFrom(stream: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  try {
    yield* stream;
  } catch (cause) {
    throw broken(cause);
  }
}

function broken(cause: unknown): HawserError {
  return cause instanceof HawserError
    ? cause
    : new Unavailable(`The transfer's connection broke: ${messageOf(cause)}`, { cause });
}
