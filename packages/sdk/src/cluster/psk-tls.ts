import { once } from 'node:events';
import type { Socket } from 'node:net';
import { type TLSSocket, connect, createServer } from 'node:tls';
import { Unavailable, errnoOf } from '../errors.js';
import { abortable, withTimeout } from '../util/time.js';

// TLS 1.3 with a pre-shared key, which proves each end to the other. It still exchanges fresh keys, so a node's key that
// leaks later opens no recorded transfer.

const TLS = { minVersion: 'TLSv1.3', ciphers: 'TLS_AES_128_GCM_SHA256' } as const;

const CONNECT_MS = 15_000;
const KEEP_ALIVE_MS = 10_000;

/** A client tries all of a node's addresses at once, and sends this on the one connection that it keeps. */
const CHOSEN = Buffer.of(1);

/** Listens on a free port, until a client has proved that it has the key for its identity. */
export async function acceptOne(
  host: string | undefined,
  keyFor: (identity: string) => Buffer | undefined,
): Promise<{ port: number; socket: Promise<TLSSocket>; close: () => void }> {
  const server = createServer({
    ...TLS,
    handshakeTimeout: CONNECT_MS,
    pskCallback: (_socket, identity) => keyFor(identity) ?? null,
  });
  const candidates = new Set<Socket>();
  let chosen: TLSSocket | undefined;
  const stopListening = (): void => {
    server.close();
    for (const other of candidates) if (other !== chosen) other.destroy();
  };
  const socket = new Promise<TLSSocket>((resolve) => {
    server.on('tlsClientError', (_error, failed) => failed.destroy());
    server.on('secureConnection', (one) => {
      if (chosen) return void one.destroy();
      candidates.add(watched(one));
      one.once('readable', () => {
        if (chosen || one.read(CHOSEN.length) === null) return;
        resolve((chosen = one));
        stopListening();
      });
    });
  });
  await once(server.listen({ host, port: 0 }).unref(), 'listening');
  const address = server.address();
  const close = (): void => {
    chosen?.destroy();
    stopListening();
  };
  return { port: typeof address === 'object' && address ? address.port : 0, socket, close };
}

export async function connectToAny(
  addresses: readonly string[],
  port: number,
  identity: string,
  psk: Buffer,
  signal: AbortSignal,
): Promise<TLSSocket> {
  const sockets = addresses.map((host) =>
    watched(
      connect({
        ...TLS,
        host,
        port,
        pskCallback: () => ({ identity, psk }),
        // This is asked only of a server that shows a certificate in place of the key.
        checkServerIdentity: () => new Unavailable('The server does not have the key.'),
      }),
    ),
  );
  const first = Promise.any(sockets.map((socket) => once(socket, 'secureConnect').then(() => socket))).catch(
    (cause: unknown) => {
      const codes = cause instanceof AggregateError ? new Set(cause.errors.map(errnoOf)) : [];
      throw new Unavailable(`No connection was made (${[...codes].join(', ')}).`, { cause });
    },
  );
  let chosen: TLSSocket | undefined;
  try {
    chosen = await withTimeout(CONNECT_MS, signal, (limited) => abortable(first, limited));
    chosen.write(CHOSEN);
    return chosen;
  } finally {
    for (const socket of sockets) if (socket !== chosen) socket.destroy();
  }
}

/** Whoever reads or writes the socket learns of its errors from that. */
function watched(socket: TLSSocket): TLSSocket {
  return socket.on('error', () => undefined).setKeepAlive(true, KEEP_ALIVE_MS);
}
