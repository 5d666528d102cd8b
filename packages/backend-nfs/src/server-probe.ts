import { connect } from 'node:net';
import { type Call, Unavailable } from '@hawser/sdk';
import { abortable, withTimeout } from '@hawser/sdk/util';

const ANSWER_MS = 10_000;

/** One record of ONC RPC (RFC 5531) that calls NFS's procedure NULL. A server without version 4 answers that it has none. */
const NULL_CALL = [0x8000_0000 + 40, 1, 0, 2, 100_003, 4, 0, 0, 0, 0, 0];

/**
 * Keeps a silent server away from the kernel. While Linux sets up its client for one NFS 4 server, mounts of other
 * servers wait too.
 */
export class ServerProbe {
  /** Only silence is a failure. `mount` reports a refusal at once, or finds the server on another port. */
  async requireAnswer(server: string, options: readonly string[], call: Call): Promise<void> {
    const port = Number(options.findLast((option) => option.startsWith('port='))?.slice('port='.length) ?? 2049);
    if (!port || options.some((option) => /^(proto=)?(udp|rdma)6?$/.test(option))) return;
    const request = Buffer.alloc(4 * NULL_CALL.length);
    NULL_CALL.forEach((word, index) => request.writeUInt32BE(word, 4 * index));
    const socket = connect(port, server);
    const answer = new Promise((resolve) => socket.on('data', resolve).on('error', resolve).on('close', resolve));
    socket.write(request);
    try {
      await call.step(`waiting for ${server}`, () =>
        withTimeout(ANSWER_MS, call.signal, (signal) => abortable(answer, signal)),
      );
    } catch (cause) {
      call.signal.throwIfAborted();
      const message = `The NFS server ${server} does not answer on port ${port}. Check it, and the network to it.`;
      throw new Unavailable(message, { cause });
    } finally {
      socket.destroy();
    }
  }
}
