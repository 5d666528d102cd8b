// Takes the place of the sdk's `psk-tls.ts`. A connection is one stream in memory, which both ends have.
import { PassThrough } from 'node:stream';

const ports = new Map();
let lastPort = 0;

export async function acceptOne(host, keyFor) {
  const port = ++lastPort;
  const stream = new PassThrough({ highWaterMark: 1024 }).on('error', () => undefined);
  const listener = { host, keyFor, stream, accept: undefined };
  stream.on('close', () => ports.delete(port));
  ports.set(port, listener);
  return { port, socket: new Promise((resolve) => (listener.accept = resolve)), close: () => stream.destroy() };
}

export async function connectToAny(_addresses, port, identity, psk) {
  const listener = ports.get(port);
  if (!listener?.accept || !listener.keyFor(identity)?.equals(psk)) throw new Error('ECONNREFUSED');
  listener.accept(listener.stream);
  listener.accept = undefined;
  return listener.stream;
}

/** Those that one address listens for, or else all. */
export function resetConnections(address?: string) {
  for (const { host, stream } of ports.values())
    if (host === (address ?? host)) stream.destroy(new Error('ECONNRESET'));
}

export const forgetConnections = () => ports.clear();
