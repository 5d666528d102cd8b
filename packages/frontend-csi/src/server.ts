import type { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import { promisify } from 'node:util';
import type {
  ServerUnaryCall,
  handleClientStreamingCall,
  handleServerStreamingCall,
  handleUnaryCall,
  sendUnaryData,
} from '@grpc/grpc-js';
// The package's index would load the client too, with its resolvers and load balancers: half of its code.
import { ServerCredentials } from '@grpc/grpc-js/build/src/server-credentials.js';
import { Server } from '@grpc/grpc-js/build/src/server.js';
import { HawserError, messageOf } from '@hawser/sdk';
import type { Caller, Engine } from '@hawser/sdk/engine';
import { abortable, withTimeout } from '@hawser/sdk/util';
import {
  type Method,
  type RequestOf,
  type ResponseOf,
  type Service,
  type Sparse,
  methodDefinitionOf,
} from './service.js';
import { listenOnSocket } from './socket.js';
import { statusOf } from './status.js';

type ServerCall = Pick<ServerUnaryCall<unknown, unknown>, 'getDeadline'> & EventEmitter;
type Handler<Result = unknown> = (request: unknown, caller: Caller) => Result;
type Reply<T> = Sparse<T> | Promise<Sparse<T>> | Promise<void>;

/** Answers a service's calls. One that is left out is UNIMPLEMENTED. */
export type Handlers<S extends Service> = { readonly [Name in keyof S['methods']]?: HandlerOf<S['methods'][Name]> };

type HandlerOf<M extends Method> = (
  request: M['requestStream'] extends true ? AsyncIterable<RequestOf<M>> : RequestOf<M>,
  caller: Caller,
) => M['responseStream'] extends true ? AsyncIterable<Sparse<ResponseOf<M>>> : Reply<ResponseOf<M>>;

/** Longer than the engine takes to stop, and shorter than the 30 seconds after which Kubernetes kills a pod. */
const GRACE_MS = 23_000;
/** Time for clients to close their connections after the last call. */
const DISCONNECT_MS = 1000;

/** The engine times out this much before the caller, so that its error, which names the stuck step, arrives. */
const DEADLINE_MARGIN_MS = 500;

/** HTTP/2's preface and the header of its first frame, which every client sends as soon as it connects. */
const HANDSHAKE_BYTES = 24 + 9;
const HANDSHAKE_MS = 10_000;

// Idle connections stay, since the standard sidecars exit when they lose theirs. A live client answers pings by itself.
const GRPC_OPTIONS = {
  'grpc.enable_channelz': 0,
  'grpc.keepalive_time_ms': 60_000,
  'grpc.keepalive_timeout_ms': 60_000,
};

/**
 * A gRPC server on a unix socket. It does not use nice-grpc, which gives a handler no deadline and cannot take
 * connections from a socket that Hawser manages.
 */
export class RpcServer {
  private readonly server = new Server(GRPC_OPTIONS);
  private readonly calls = new Set<Promise<void>>();
  private removeSocket: (() => Promise<void>) | undefined;

  constructor(
    private readonly engine: Engine,
    /** The driver that was taken over, if this server stands in for one. */
    private readonly driver?: string,
  ) {}

  add<S extends Service>(service: S, handlers: Handlers<S>): void {
    for (const [name, method] of Object.entries(service.methods)) {
      const handler = handlers[name];
      if (!handler) continue;
      const { path, requestDeserialize, responseSerialize } = methodDefinitionOf(service, method);
      // `Handlers` pairs each handler with the kind and the messages of its method, which this loop cannot express.
      const [serve, type] = method.responseStream
        ? [this.serverStream(method, handler as Handler<AsyncIterable<unknown>>), 'serverStream']
        : method.requestStream
          ? [this.clientStream(method, handler as Handler), 'clientStream']
          : [this.unary(method, handler as Handler), 'unary'];
      this.server.register(path, serve, responseSerialize, requestDeserialize, type);
    }
  }

  async listen(path: string): Promise<void> {
    const injector = this.server.createConnectionInjector(ServerCredentials.createInsecure());
    const accept = (socket: Socket): void => {
      closeIfSilent(socket);
      injector.injectConnection(socket);
    };
    this.removeSocket = await listenOnSocket(path, accept, this.engine);
  }

  /** Removes the socket, and lets the calls under way finish. */
  async stop(): Promise<void> {
    await this.removeSocket?.();
    const closed = promisify(this.server.tryShutdown.bind(this.server))();
    await waitAtMost(GRACE_MS, Promise.all(this.calls));
    await waitAtMost(DISCONNECT_MS, closed);
    this.server.forceShutdown();
  }

  private unary({ name }: Method, handler: Handler): handleUnaryCall<unknown, unknown> {
    return (call, reply) => this.track(this.answer(name, call, (caller) => handler(call.request, caller), reply));
  }

  private clientStream({ name }: Method, handler: Handler): handleClientStreamingCall<unknown, unknown> {
    return (call, reply) =>
      this.track(
        this.answer(name, call, (caller) => handler(call.iterator({ destroyOnReturn: false }), caller), reply),
      );
  }

  private serverStream(
    { name }: Method,
    handler: Handler<AsyncIterable<unknown>>,
  ): handleServerStreamingCall<unknown, unknown> {
    return (call) => {
      const send = async (caller: Caller & { signal: AbortSignal }): Promise<void> => {
        // One at a time, since the stream would queue 16 messages of any size. A write to a cancelled call never ends.
        for await (const message of handler(call.request, caller))
          await abortable(new Promise((written) => call.write(message, written)), caller.signal);
      };
      const finish: sendUnaryData<unknown> = (status) => {
        if (status) call.emit('error', status);
        else call.end();
      };
      this.track(this.answer(name, call, send, finish));
    };
  }

  private track(answer: Promise<void>): void {
    const answered = answer.finally(() => this.calls.delete(answered));
    this.calls.add(answered);
  }

  private async answer(
    method: string,
    call: ServerCall,
    work: (caller: Caller & { signal: AbortSignal }) => unknown,
    reply: sendUnaryData<unknown>,
  ): Promise<void> {
    const cancellation = new AbortController();
    const cancel = (): void => cancellation.abort();
    call.once('cancelled', cancel);
    try {
      const caller = {
        signal: cancellation.signal,
        timeoutMs: timeoutOf(Number(call.getDeadline())),
        driver: this.driver,
      };
      reply(null, await work(caller));
    } catch (error) {
      if (!(error instanceof HawserError) && error !== cancellation.signal.reason)
        this.engine.log.error(`${method} failed.`, { error: messageOf(error) });
      reply(statusOf(method, error));
    } finally {
      // grpc-js also reports a call that has been answered as cancelled.
      call.off('cancelled', cancel);
    }
  }
}

function closeIfSilent(socket: Socket): void {
  const check = (): void => {
    if (socket.bytesRead < HANDSHAKE_BYTES) socket.destroy();
  };
  // If this process was paused, timers fire before pending input is read. `setImmediate` runs after that read.
  const timer = setTimeout(() => setImmediate(check), HANDSHAKE_MS).unref();
  socket.once('close', () => clearTimeout(timer));
}

function timeoutOf(deadline: number): number | undefined {
  if (deadline === Infinity) return undefined;
  const remainingMs = Math.max(deadline - Date.now(), 0);
  return remainingMs - Math.min(remainingMs / 5, DEADLINE_MARGIN_MS);
}

async function waitAtMost(ms: number, promise: Promise<unknown>): Promise<void> {
  await withTimeout(ms, undefined, (signal) => abortable(promise, signal)).catch(() => undefined);
}
