import { Client as GrpcClient, credentials } from '@grpc/grpc-js';
import { socketPath } from '../endpoint.js';
import { ControllerDefinition } from '../generated/csi/v1/controller.js';
import { GroupControllerDefinition } from '../generated/csi/v1/group_controller.js';
import { IdentityDefinition } from '../generated/csi/v1/identity.js';
import { NodeDefinition } from '../generated/csi/v1/node.js';
import { AdminDefinition } from '../generated/hawser/v1/admin.js';
import {
  type Method,
  type RequestOf,
  type ResponseOf,
  type Service,
  type Sparse,
  methodDefinitionOf,
} from '../service.js';
import { receiveAll, sendAll } from './streams.js';

/** How one call is made. */
export interface CallOptions {
  /** Two minutes by default. */
  readonly timeoutMs?: number;
}

/** A service's calls. One that fails rejects with an error that has a `Status` as its `code`, and `details`. */
export type Calls<S extends Service> = { readonly [Name in keyof S['methods']]: CallOf<S['methods'][Name]> };

/** One call. A stream in either direction is an async iterable, which is read only as fast as the other end takes it. */
export type CallOf<M extends Method> = M['requestStream'] extends true
  ? (
      messages: AsyncIterable<Sparse<RequestOf<M>>> | Iterable<Sparse<RequestOf<M>>>,
      options?: CallOptions,
    ) => Promise<ResponseOf<M>>
  : (
      request?: Sparse<RequestOf<M>>,
      options?: CallOptions,
    ) => M['responseStream'] extends true ? AsyncIterable<ResponseOf<M>> : Promise<ResponseOf<M>>;

/** A connection to a CSI driver. Only Hawser answers `admin`. Outsiders only call it. */
export interface Client {
  readonly identity: Calls<IdentityDefinition>;
  readonly controller: Calls<ControllerDefinition>;
  readonly groupController: Calls<GroupControllerDefinition>;
  readonly node: Calls<NodeDefinition>;
  readonly admin: Calls<AdminDefinition>;
  close(): void;
}

const DEFAULT_TIMEOUT_MS = 120_000;

/** Connects at the first call, and again whenever the driver has restarted. */
export function connect(endpoint: string): Client {
  const grpc = new GrpcClient(`unix://${socketPath(endpoint)}`, credentials.createInsecure(), {
    'grpc.enable_channelz': 0,
    'grpc.enable_http_proxy': 0,
    'grpc.enable_retries': 0,
    'grpc.use_local_subchannel_pool': 1,
    'grpc.max_receive_message_length': -1,
    // HTTP/2's own 64 KiB would make an export wait for the reader's answer all the time.
    'grpc-node.flow_control_window': 2 ** 21,
    'grpc.initial_reconnect_backoff_ms': 20,
    'grpc.max_reconnect_backoff_ms': 500,
  });
  return {
    identity: callsOf(grpc, IdentityDefinition),
    controller: callsOf(grpc, ControllerDefinition),
    groupController: callsOf(grpc, GroupControllerDefinition),
    node: callsOf(grpc, NodeDefinition),
    admin: callsOf(grpc, AdminDefinition),
    close: () => grpc.close(),
  };
}

function callsOf<S extends Service>(grpc: GrpcClient, service: S): Calls<S> {
  const calls = Object.entries(service.methods).map(([name, method]) => [name, callOf(grpc, service, method)] as const);
  // Each call decodes with its own method's codec, which `Object.fromEntries` cannot express.
  return Object.fromEntries(calls) as Calls<S>;
}

function callOf(
  grpc: GrpcClient,
  service: Service,
  method: Method,
): (request: never, options?: CallOptions) => unknown {
  const { path, requestSerialize: encode, responseDeserialize: decode } = methodDefinitionOf(service, method);
  const until = ({ timeoutMs = DEFAULT_TIMEOUT_MS }: CallOptions = {}): { deadline: number } => ({
    deadline: Date.now() + timeoutMs,
  });
  if (method.requestStream)
    return (messages: AsyncIterable<unknown>, options) =>
      sendAll((callback) => grpc.makeClientStreamRequest(path, encode, decode, until(options), callback), messages);
  if (method.responseStream)
    return (request: unknown, options) =>
      receiveAll(() => grpc.makeServerStreamRequest(path, encode, decode, request, until(options)));
  return (request: unknown, options) =>
    new Promise((resolve, reject) => {
      grpc.makeUnaryRequest(path, encode, decode, request, until(options), (error, response) => {
        if (error) reject(error);
        else resolve(response);
      });
    });
}
