import { randomUUID } from 'node:crypto';
import { type Duplex, PassThrough } from 'node:stream';
import { z } from 'zod';
import { Unavailable, messageOf } from '../errors.js';
import { listAddresses } from '../host/disks.js';
import { abortable } from '../util/time.js';
import type { NodeKey } from './sealing.js';

/** Where one end of a transfer waits for the other. It has no secret, so it can travel through the store. */
export interface Endpoint {
  readonly channel: string;
  readonly publicKey: string;
  /** Empty if both ends are in one process. */
  readonly addresses: readonly string[];
  readonly port: number;
}

export const endpointSchema: z.ZodType<Endpoint> = z.lazy(() =>
  z.object({ channel: z.string(), publicKey: z.string(), addresses: z.array(z.string()), port: z.int() }),
);

/** A channel that its own process has not begun to use by then is closed. */
const CLAIM_MS = 60_000;

export const LOOPBACK = '127.0.0.1';

interface Listening {
  readonly stream: Promise<Duplex>;
  readonly close: () => void;
  /** The ends in this process that have yet to take it. */
  unclaimed: number;
}

/** Streams that carry one transfer, in one direction. */
export class Channels {
  private readonly listening = new Map<string, Listening>();

  constructor(
    private readonly key: () => Promise<NodeKey>,
    /** The one address to listen on. By default, all of the machine's. */
    private readonly address: string | undefined,
  ) {}

  async publicKey(): Promise<string> {
    return (await this.key()).publicKey;
  }

  /** Waits for one of the peers with these public keys. With none, both ends are in this process, and no port is opened. */
  async listen(peers: readonly string[]): Promise<Endpoint> {
    const [channel, key] = [randomUUID(), await this.key()];
    const endpoint = { channel, publicKey: key.publicKey, addresses: [], port: 0 };
    if (peers.length === 0) {
      const stream = new PassThrough({ highWaterMark: 2 ** 20 }).on('error', () => undefined);
      this.keep(channel, { stream: Promise.resolve(stream), close: () => stream.destroy(), unclaimed: 2 });
      return endpoint;
    }
    const keyFor = (peer: string): Buffer | undefined =>
      peers.includes(peer) ? key.channelKey(peer, channel) : undefined;
    const { acceptOne } = await import('./psk-tls.js');
    const { port, socket, close } = await acceptOne(this.address, keyFor);
    this.keep(channel, { stream: socket, close, unclaimed: 1 });
    const addresses = this.address === undefined ? listAddresses() : [this.address];
    return { ...endpoint, addresses: addresses.length > 0 ? addresses : [LOOPBACK], port };
  }

  /** Runs `work` on this process's end of a channel. Afterwards, or at an abort, the stream is broken off. */
  async use<T>(endpoint: Endpoint, signal: AbortSignal, work: (stream: Duplex) => Promise<T>): Promise<T> {
    const stream = await this.open(endpoint, signal);
    const destroy = (): void => void stream.destroy(new Unavailable('The other end of the transfer has stopped.'));
    signal.addEventListener('abort', destroy);
    try {
      signal.throwIfAborted();
      return await work(stream);
    } catch (error) {
      signal.throwIfAborted();
      throw error;
    } finally {
      destroy();
      signal.removeEventListener('abort', destroy);
    }
  }

  private async open({ channel, publicKey, addresses, port }: Endpoint, signal: AbortSignal): Promise<Duplex> {
    const own = this.listening.get(channel);
    if (own) {
      if (--own.unclaimed === 0) this.listening.delete(channel);
      return abortable(own.stream, signal).catch((error: unknown) => {
        own.close();
        throw error;
      });
    }
    const key = await this.key();
    if (publicKey === key.publicKey && port === 0)
      throw new Unavailable('This Hawser has restarted since the transfer began.');
    const { connectToAny } = await import('./psk-tls.js');
    return connectToAny(addresses, port, key.publicKey, key.channelKey(publicKey, channel), signal).catch(
      (cause: unknown) => {
        throw new Unavailable(
          `The other end of the transfer cannot be reached on port ${port} of ${addresses.slice(0, 4).join(', ')}: ${messageOf(cause)} ` +
            'Let nodes and controllers reach the ephemeral TCP ports of each node.',
          { cause },
        );
      },
    );
  }

  private keep(channel: string, listening: Listening): void {
    this.listening.set(channel, listening);
    setTimeout(() => this.listening.delete(channel) && listening.close(), CLAIM_MS).unref();
  }
}
