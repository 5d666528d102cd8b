import { Client as GrpcClient, credentials } from '@grpc/grpc-js';
import { socketPath } from '../endpoint.js';
import { ControllerDefinition } from '../generated/csi/v1/controller.js';
import { GroupControllerDefinition } from '../generated/csi/v1/group_controller.js';
import { IdentityDefinition } from '../generated/csi/v1/identity.js';
import { NodeDefinition } from '../generated/csi/v1/node.js';
import { AdminDefinition } from '../generated/hawser/v1/admin.js';
import { type RequestOf, type ResponseOf, type Service, type Sparse, methodDefinitionOf } from '../service.js';

/** How one call is made. */
export interface CallOptions {
  /** Two minutes by default. */
  readonly timeoutMs?: number;
}

/** A service's calls. One that fails rejects with an error that has a `Status` as its `code`, and `details`. */
export type Calls<S extends Service> = {
  readonly [Name in keyof S['methods']]: (
    request?: Sparse<RequestOf<S['methods'][Name]>>,
    options?: CallOptions,
  ) => Promise<ResponseOf<S['methods'][Name]>>;
};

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
  const calls = Object.entries(service.methods).map(([name, method]) => {
    const { path, requestSerialize, responseDeserialize } = methodDefinitionOf(service, method);
    const call = (request: unknown = {}, { timeoutMs = DEFAULT_TIMEOUT_MS }: CallOptions = {}): Promise<unknown> =>
      new Promise((resolve, reject) => {
        const options = { deadline: Date.now() + timeoutMs };
        grpc.makeUnaryRequest(path, requestSerialize, responseDeserialize, request, options, (error, response) => {
          if (error) reject(error);
          else resolve(response);
        });
      });
    return [name, call] as const;
  });
  // Each call decodes with its own method's codec, which `Object.fromEntries` cannot express.
  return Object.fromEntries(calls) as Calls<S>;
}
