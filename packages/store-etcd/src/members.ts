import { readFile } from 'node:fs/promises';
import { isIP } from 'node:net';
import { type SecureContext, checkServerIdentity, createSecureContext } from 'node:tls';
import { Channel, type ClientOptions, credentials } from '@grpc/grpc-js';
import { InvalidArgument, messageOf } from '@hawser/sdk';
import { noop } from 'cockatiel';
import { ConnectionPool } from 'etcd3/lib/connection-pool.js';

/** PEM files, read when the store is opened. */
export interface EtcdTls {
  /** The authority that signed etcd's certificates. By default, those that Node trusts. */
  readonly caFile?: string;
  /** This client's certificate. */
  readonly certFile?: string;
  /** Its key. */
  readonly keyFile?: string;
}

const GRPC_OPTIONS = {
  // These detect a dead connection. etcd closes a connection whose pings are less than 5 s apart.
  'grpc.keepalive_time_ms': 10_000,
  'grpc.keepalive_timeout_ms': 5000,
  'grpc.max_reconnect_backoff_ms': 2000,
  'grpc.max_receive_message_length': -1,
  // Otherwise a new channel would pick up the dead connection of the one that it replaces.
  'grpc.use_local_subchannel_pool': 1,
  'grpc.enable_http_proxy': 0,
};

/**
 * The connection to one etcd server. etcd3's retries are off: a repeated compare-and-swap would conflict with its own
 * first attempt.
 */
export class Member extends ConnectionPool {
  constructor(
    readonly address: string,
    tls: SecureContext | undefined,
  ) {
    const grpcOptions = { ...GRPC_OPTIONS, ...(tls && overTls(address, tls)) };
    super({ hosts: address, grpcOptions, faultHandling: { global: noop, host: () => noop } });
  }

  /** A server that is cut off from its peers must fail calls and end watches, not leave them waiting. */
  override readonly withConnection: ConnectionPool['withConnection'] = (service, call, hosts) =>
    super.withConnection(
      service,
      (connection) => {
        connection.metadata.set('hasleader', 'true');
        return call(connection);
      },
      hosts,
    );
}

/**
 * grpc-js sends the host as TLS's server name, and Node.js 25 and later refuse an IP address there. So another name is
 * sent, while the certificate must still be for that address. etcd3's own credentials cannot tell the two apart.
 */
function overTls(address: string, context: SecureContext): ClientOptions {
  const host = address.replace(/^\[|\]?:\d+$/g, '');
  const secure = credentials.createFromSecureContext(context, {
    checkServerIdentity: (_sent, certificate) => checkServerIdentity(host, certificate),
  });
  return {
    'grpc.ssl_target_name_override': isIP(host) ? 'etcd.invalid' : host,
    channelFactoryOverride: (target, _plain, options) => new Channel(target, secure, options),
  };
}

export async function membersOf(
  endpoints: readonly string[],
  tls: EtcdTls | undefined,
): Promise<[Member, ...Member[]]> {
  const context = tls && (await secureContextOf(tls));
  const [first, ...others] = endpoints.map((endpoint) => {
    const [, scheme, address] = /^(?:(https?):\/\/)?((?:[\w.-]+|\[[0-9a-f:.]+\]):\d{1,5})\/?$/i.exec(endpoint) ?? [];
    // The endpoint is not quoted, as it may hold a password.
    if (address === undefined)
      throw new InvalidArgument('Give each etcd endpoint as HOST:PORT, such as 10.0.0.1:2379.');
    if (tls && scheme?.toLowerCase() === 'http')
      throw new InvalidArgument(`etcd at ${address} cannot be both http:// and TLS.`);
    return new Member(address, context ?? (scheme?.toLowerCase() === 'https' ? createSecureContext() : undefined));
  });
  if (!first) throw new InvalidArgument('No etcd endpoint was given. Name at least one, as HOST:PORT.');
  return [first, ...others];
}

async function secureContextOf({ caFile, certFile, keyFile }: EtcdTls): Promise<SecureContext> {
  if ((certFile === undefined) !== (keyFile === undefined)) {
    throw new InvalidArgument('A client certificate for etcd and its key go together. Give both, or neither.');
  }
  try {
    const read = async (file: string | undefined): Promise<Buffer | undefined> => (file ? readFile(file) : undefined);
    const [ca, cert, key] = await Promise.all([read(caFile), read(certFile), read(keyFile)]);
    return createSecureContext({ ca, cert, key });
  } catch (error) {
    throw new InvalidArgument(`The TLS files for etcd cannot be used: ${messageOf(error)}. Check that each is PEM.`, {
      cause: error,
    });
  }
}
