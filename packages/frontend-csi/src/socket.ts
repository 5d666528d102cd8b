import { once } from 'node:events';
import { chmodSync, lstatSync, mkdirSync, rmSync } from 'node:fs';
import { type Server, type Socket, connect, createServer } from 'node:net';
import { dirname } from 'node:path';
import { HawserError, InUse, Refused, errnoOf, messageOf, toHawserError } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { sleep } from '@hawser/sdk/util';

const CHECK_MS = 2000;

/**
 * Listens on a unix socket that only its owner can reach, and makes it again if it is removed. Returns the function
 * that removes it, which leaves open connections alone.
 */
export async function keepSocket(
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
  const restore = async (): Promise<void> => {
    if (lstatSync(path, { throwIfNoEntry: false })?.isSocket() && server.listening) return;
    // Closing removes whatever is at the path, so a file that has taken the socket's place is refused first.
    await removeStale(path);
    server.close();
    server = await open();
    log.warn('The socket had been removed, and was made again.', { path });
  };
  const stopping = new AbortController();
  let checked = Promise.resolve();
  engine.supervise(`keeping the socket ${path}`, async (attempt) => {
    const signal = AbortSignal.any([attempt, stopping.signal]);
    while (!signal.aborted) {
      await (checked = restore());
      await sleep(CHECK_MS, signal).catch(() => undefined);
    }
  });
  return async () => {
    stopping.abort();
    await checked.catch(() => undefined);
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

/** Only a refused connection proves that nobody listens. */
async function removeStale(path: string): Promise<void> {
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (!found) return;
  if (!found.isSocket()) throw new Refused(`${path} is not a socket, and was left alone. Choose another endpoint.`);
  const probe = connect(path);
  try {
    await once(probe, 'connect');
  } catch (error) {
    if (errnoOf(error) !== 'ECONNREFUSED') throw error;
    rmSync(path, { force: true });
    return;
  } finally {
    probe.destroy();
  }
  throw new InUse(`Another process is listening on ${path}. Stop it, or choose another endpoint.`);
}
