import { once } from 'node:events';
import { chmodSync, lstatSync, mkdirSync, rmSync } from 'node:fs';
import { type Server, type Socket, connect, createServer } from 'node:net';
import { dirname } from 'node:path';
import { HawserError, InUse, Refused, errnoOf, messageOf, toHawserError } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { Loop } from '@hawser/sdk/util';

const CHECK_MS = 2000;

/**
 * Listens on a unix socket that only its owner can reach, and recreates it if it is removed. Returns the function
 * that removes it, which leaves open connections alone.
 */
export async function listenOnSocket(
  path: string,
  accept: (socket: Socket) => void,
  engine: Engine,
): Promise<() => Promise<void>> {
  const { log } = engine;
  const open = async (): Promise<Server> =>
    (await listen(path, accept)).on('error', (error) => {
      log.error('A connection could not be accepted.', { path, error: messageOf(error) });
    });
  let server = await open();
  const recreateIfMissing = async (): Promise<void> => {
    if (lstatSync(path, { throwIfNoEntry: false })?.isSocket() && server.listening) return;
    // `close` deletes whatever is at the path, so first check that no other file has replaced the socket.
    await removeStale(path);
    server.close();
    server = await open();
    log.warn('The socket had been removed, and was recreated.', { path });
  };
  const name = `keeping the socket ${path}`;
  const task = engine.supervise(
    name,
    (signal) =>
      new Promise((resolve, reject) => {
        // A failure goes to the supervisor, so that the probes show it. The loop would only log it.
        const loop = new Loop({ name, log, intervalMs: CHECK_MS }, () => recreateIfMissing().catch(reject));
        void loop.run(signal).then(resolve);
      }),
  );
  return async () => {
    await task.stop();
    server.close();
  };
}

async function listen(path: string, accept: (socket: Socket) => void): Promise<Server> {
  try {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    await removeStale(path);
    const server = createServer(accept);
    // `listen` binds before it returns, so there is no instant at which another user could connect.
    const umask = process.umask(0o077);
    try {
      server.listen({ path, exclusive: true });
    } finally {
      process.umask(umask);
    }
    await once(server, 'listening');
    chmodSync(path, 0o600);
    return server;
  } catch (cause) {
    if (cause instanceof HawserError) throw cause;
    const message = `Hawser cannot listen on ${path} (${messageOf(cause)}). Choose another endpoint.`;
    throw new HawserError(toHawserError(cause).code, message, { cause });
  }
}

/** Removes a socket that a dead process left. */
async function removeStale(path: string): Promise<void> {
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (!found) return;
  if (!found.isSocket()) throw new Refused(`${path} is not a socket, and was left alone. Choose another endpoint.`);
  if (await isListenedOn(path))
    throw new InUse(`Another process is listening on ${path}. Stop it, or choose another endpoint.`);
  rmSync(path, { force: true });
}

/** Only a refused connection, or no socket at all, proves that nobody listens. Any other failure is thrown. */
export async function isListenedOn(path: string): Promise<boolean> {
  const probe = connect(path);
  try {
    await once(probe, 'connect');
    return true;
  } catch (error) {
    if (['ECONNREFUSED', 'ENOENT'].includes(errnoOf(error) ?? '')) return false;
    throw error;
  } finally {
    probe.destroy();
  }
}
