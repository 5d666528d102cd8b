import { OutParam, type Pointer, callSync } from './bindings.js';
import type { Pool } from './pool.js';

/**
 * A `stat` that takes no thread while it waits. It is polled, since a callback would hold one of librados's threads
 * until the event loop got to it. Keep the connection open until `release`.
 */
export class AsyncStat {
  private readonly completion: Pointer;

  constructor(
    readonly pool: Pool,
    readonly object: string,
  ) {
    const completion = new OutParam();
    callSync('rados_aio_create_completion2', null, null, completion.memory);
    this.completion = completion.pointer;
    const result = callSync('rados_aio_stat', pool.io, object, this.completion, null, null);
    if (result === 0) return;
    callSync('rados_aio_release', this.completion);
    throw pool.connection.errorOf(result, `asking for ${pool.path(object)}`);
  }

  /** Zero or an error number, or `undefined` while there is no answer. */
  poll(): number | undefined {
    if (callSync('rados_aio_is_complete', this.completion) === 0) return undefined;
    return callSync('rados_aio_get_return_value', this.completion);
  }

  /** Cancels the request if it has no answer yet. Call this once. */
  release(): void {
    if (this.poll() === undefined) callSync('rados_aio_cancel', this.pool.io, this.completion);
    callSync('rados_aio_release', this.completion);
  }
}
