import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Call, Mounter, TemporaryMounts, inject, messageOf } from '@hawser/sdk';

/**
 * QEMU answers no health check until it has finished all the requests that it has taken, each of up to 1 MiB. With more,
 * a volume on a slow cluster would look stuck.
 */
const DEPTH = 64;

/** The kernel sends a FUSE daemon 12 asynchronous requests at a time unless it asks for more, and QEMU does not ask. */
export class FuseQueue {
  constructor(
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(TemporaryMounts) private readonly temporary: TemporaryMounts,
  ) {}

  /** Raises that limit for the FUSE mount at `path`. A failure is only logged, since the volume works without. */
  async deepen(path: string, call: Call): Promise<void> {
    try {
      // A connection is named by its device number, whose major is 0.
      const connection = /^0:(\d+)$/.exec(this.mounter.table().at(path)?.device ?? '')?.[1];
      if (connection === undefined) return;
      const write = (connections: string): Promise<void> =>
        writeFile(join(connections, connection, 'max_background'), `${DEPTH}`, { flag: 'r+' });
      // A container has nothing mounted at /sys/fs/fuse/connections.
      await this.temporary.use({ type: 'fusectl', from: 'fusectl' }, call, write);
    } catch (error) {
      call.signal.throwIfAborted();
      call.log.warn('A volume is limited to 12 requests at a time. Let Hawser mount fusectl, and mount it again.', {
        path,
        error: messageOf(error),
      });
    }
  }

  /** Removes what `deepen` left if Hawser was killed in the middle of it. */
  cleanUp(call: Call): Promise<void> {
    return this.temporary.sweep(call);
  }
}
