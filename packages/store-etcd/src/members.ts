import { readFile } from 'node:fs/promises';
import { createSecureContext, rootCertificates } from 'node:tls';
import { InvalidArgument, messageOf } from '@hawser/sdk';
import { noop } from 'cockatiel';
import type { IOptions } from 'etcd3';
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
  // These find a connection that just went quiet. etcd hangs up on pings less than 5 s apart.
  'grpc.keepalive_time_ms': 10_000,
  'grpc.keepalive_timeout_ms': 5000,
  'grpc.max_reconnect_backoff_ms': 2000,
  'grpc.max_receive_message_length': -1,
  // Otherwise a new channel would pick up the dead connection of the one that it replaces.
  'grpc.use_local_subchannel_pool': 1,
  'grpc.enable_http_proxy': 0,
};

/** The connection to one etcd server. etcd3's retries are off: a repeated compare-and-swap would lose against itself. */
export class Member extends ConnectionPool {
  constructor(
    readonly address: string,
    secure: boolean,
    credentials: IOptions['credentials'],
  ) {
    const hosts = `${secure ? 'https' : 'http'}://${address}`;
    super({ hosts, credentials, grpcOptions: GRPC_OPTIONS, faultHandling: { global: noop, host: () => noop } });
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

export async function membersOf(
  endpoints: readonly string[],
  tls: EtcdTls | undefined,
): Promise<[Member, ...Member[]]> {
  const credentials = tls && (await credentialsOf(tls));
  const [first, ...others] = endpoints.map((endpoint) => {
    const [, scheme, address] = /^(?:(https?):\/\/)?((?:[\w.-]+|\[[0-9a-f:.]+\]):\d{1,5})\/?$/i.exec(endpoint) ?? [];
    // The endpoint is not quoted, as it may hold a password.
    if (address === undefined)
      throw new InvalidArgument('Give each etcd endpoint as HOST:PORT, such as 10.0.0.1:2379.');
    if (tls && scheme === 'http') throw new InvalidArgument(`etcd at ${address} cannot be both http:// and TLS.`);
    return new Member(address, tls !== undefined || scheme === 'https', credentials);
  });
  if (!first) throw new InvalidArgument('No etcd endpoint was given. Name at least one, as HOST:PORT.');
  return [first, ...others];
}

async function credentialsOf({ caFile, certFile, keyFile }: EtcdTls): Promise<IOptions['credentials']> {
  if ((certFile === undefined) !== (keyFile === undefined)) {
    throw new InvalidArgument('A client certificate for etcd and its key go together. Give both, or neither.');
  }
  try {
    const read = async (file: string | undefined): Promise<Buffer | undefined> => (file ? readFile(file) : undefined);
    const [ca, cert, key] = await Promise.all([read(caFile), read(certFile), read(keyFile)]);
    createSecureContext({ ca, cert, key });
    return { rootCertificate: ca ?? Buffer.from(rootCertificates.join('\n')), certChain: cert, privateKey: key };
  } catch (error) {
    throw new InvalidArgument(`The TLS files for etcd cannot be used: ${messageOf(error)}. Check that each is PEM.`, {
      cause: error,
    });
  }
}
