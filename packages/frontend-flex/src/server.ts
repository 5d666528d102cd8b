import { once } from 'node:events';
import { chmod, rm } from 'node:fs/promises';
import { type IncomingMessage, type Server, type ServerResponse, createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { HawserError, InvalidArgument, messageOf, toHawserError } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { CallHandler } from './calls.js';
import type { InlineVolumes } from './inline.js';
import { driverFiles, install } from './installation.js';
import { PROTOCOL_PATH, shimScript } from './shim.js';

/** How to serve a Flex driver. */
export interface FlexOptions {
  /** kubelet's `--volume-plugin-dir`. */
  readonly flexDir: string;
  /**
   * kubelet's `--root-dir`, by default `/var/lib/kubelet`. Nothing is mounted or unmounted outside it. If it is given,
   * a path at which kubelet would not see the mount is refused too.
   */
  readonly kubeletDir?: string;
  /** With this, a volume that is written into a pod's own spec is refused. */
  readonly inlineVolumes?: InlineVolumes;
  /** The limit for one call: 100 seconds by default, since kubelet reports on a pod's volumes after two minutes. */
  readonly timeoutMs?: number;
}

/** A Flex driver that is being served. Outsiders only call it. */
export interface FlexServer {
  /** Lets calls under way finish, and removes the socket. The shim stays, so that kubelet keeps its volumes. */
  stop(): Promise<void>;
}

/** Node silently truncates a longer path, and listens on the wrong one. */
const MAX_SOCKET_BYTES = 107;

/** Linux limits an argument to 128 KiB, and only one argument of a call, the options, can be long. */
const MAX_CALL_BYTES = 256 * 1024;

/** The shim sends its whole call as soon as it has connected. */
const REQUEST_TIMEOUT_MS = 10_000;

/** Installs the FlexVolume driver `hawser.dev/NAME` for the engine's back end, and answers its calls. */
export async function serveFlex(engine: Engine, options: FlexOptions): Promise<FlexServer> {
  const { flexDir, kubeletDir, inlineVolumes, timeoutMs = 100_000 } = options;
  const files = driverFiles(flexDir, engine.name);
  if (Buffer.byteLength(files.socket) > MAX_SOCKET_BYTES) {
    throw new InvalidArgument(`${files.socket} is too long for a socket. Give a shorter path to the Flex folder.`);
  }
  const handler = new CallHandler(engine, kubeletDir, inlineVolumes);
  const server = createServer((request, response) => void answer(handler, timeoutMs, request, response));
  server.setTimeout(REQUEST_TIMEOUT_MS);

  let unlock: (() => Promise<void>) | undefined;
  const stop = async (): Promise<void> => {
    await new Promise((closed) => server.close(closed));
    await unlock?.();
  };
  try {
    unlock = await install(files, shimScript(engine.name, timeoutMs));
    await listen(server, files.socket);
  } catch (cause) {
    await stop();
    if (cause instanceof HawserError) throw cause;
    const message = `The Flex driver cannot be served in ${files.folder} (${messageOf(cause)}). Check --flex-dir.`;
    throw new HawserError(toHawserError(cause).code, message, { cause });
  }
  server.on('error', (error) => engine.log.error('The Flex socket failed.', { error: messageOf(error) }));
  return { stop };
}

/** The caller has the folder's lock, so an existing socket was left by a dead agent. */
async function listen(server: Server, socket: string): Promise<void> {
  await rm(socket, { force: true });
  await once(server.listen(socket), 'listening');
  await chmod(socket, 0o600);
}

async function answer(
  handler: CallHandler,
  timeoutMs: number,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const disconnected = new AbortController();
  response.on('close', () => response.writableEnded || disconnected.abort());
  let reply: { status: 'Success' | 'Failure'; message?: string } = { status: 'Success' };
  try {
    const args = await argumentsOf(request);
    // The shim now only waits for the reply, and the call has its own timeout.
    request.socket.setTimeout(0);
    await handler.run(args, { timeoutMs, signal: disconnected.signal });
  } catch (error) {
    // Never "Not supported": kubelet would remember that, and from then on unmount or "expand" by itself.
    reply = { status: 'Failure', message: messageOf(error) };
  }
  response.setHeader('Connection', 'close').end(JSON.stringify(reply));
}

async function argumentsOf(request: IncomingMessage): Promise<string[]> {
  if (request.url !== PROTOCOL_PATH) {
    throw new InvalidArgument('The Flex driver and the Hawser agent are of different versions. Restart the agent.');
  }
  if (!(Number(request.headers['content-length']) <= MAX_CALL_BYTES)) {
    throw new InvalidArgument(`A call must state its length, of at most ${MAX_CALL_BYTES} bytes.`);
  }
  return (await text(request)).split('\0');
}
