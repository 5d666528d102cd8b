import type { ClientReadableStream, ClientWritableStream, StatusObject, requestCallback } from '@grpc/grpc-js';
import { abortable } from '@hawser/sdk/util';

// grpc-js's streaming calls, as async iterables.

/** Makes the call at the first read. Ends only once the server has said OK, and cancels the call if the reader leaves. */
export async function* receiveAll(start: () => ClientReadableStream<unknown>): AsyncGenerator {
  const call = start();
  // grpc-js ends the stream of a failed call too. It emits the error before the status.
  const outcome = new Promise<Error | StatusObject>((resolve) => call.on('error', resolve).on('status', resolve));
  try {
    yield* call;
    const status = await outcome;
    if (status instanceof Error) throw status;
  } finally {
    call.cancel();
  }
}

/** Sends until the server answers, which it may do early. If `messages` throws, the call is cancelled and not ended. */
export function sendAll(
  start: (callback: requestCallback<unknown>) => ClientWritableStream<unknown>,
  messages: AsyncIterable<unknown> | Iterable<unknown>,
): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const answered = new AbortController();
    const call = start((error, response) => {
      if (error) reject(error);
      else resolve(response);
      answered.abort();
    });
    const send = async (): Promise<void> => {
      // One at a time, since the stream would queue 16 messages of any size.
      for await (const message of messages)
        await abortable(new Promise((written) => call.write(message, written)), answered.signal);
      call.end();
    };
    send().catch((error: unknown) => {
      reject(error instanceof Error ? error : new Error(String(error)));
      call.cancel();
    });
  });
}
