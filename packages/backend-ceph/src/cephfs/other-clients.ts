import {
  CONFIG,
  type Call,
  Executor,
  InUse,
  PermissionDenied,
  Refused,
  Unavailable,
  backgroundCall,
  inject,
  withSignal,
} from '@hawser/sdk';
import { waitUntil } from '@hawser/sdk/util';
import { ConnectionCache } from '../cluster/connection-cache.js';
import { hasOwnKey } from '../cluster/credentials.js';
import { listFilesystems } from '../cluster/maps.js';
import type { Config } from '../config.js';
import { sessionsOf } from '../fencing/sessions.js';
import type { FilesystemContext } from './filesystems.js';

/** A session ends a moment after its unmount. */
const CLOSING_MS = 2000;

/** Finds the mounts of a subvolume that another driver made, which the ledger does not know. */
export class OtherClients {
  constructor(
    @inject(ConnectionCache) private readonly connections: ConnectionCache,
    @inject(Executor) private readonly executor: Executor,
    @inject(CONFIG) private readonly config: Config,
  ) {}

  /** Throws if a client that is not known has mounted the path. Does nothing if no user may list the sessions. */
  async refuse(
    context: FilesystemContext,
    path: string,
    knows: (client: string) => Promise<boolean>,
    call: Call,
  ): Promise<void> {
    let unknown: string[] = [];
    const allKnown = async (): Promise<boolean> => {
      const clients = await this.clientsOf(context, path, call);
      const known = await Promise.all(clients.map(knows));
      unknown = clients.filter((_, index) => !known[index]);
      return unknown.length === 0;
    };
    if (await call.step('looking for other clients', () => waitUntil(allKnown, CLOSING_MS, call.signal))) return;
    throw new InUse(
      `${path} is mounted by the Ceph client ${unknown.join(' and ')}, which Hawser has no hold for. ` +
        'Unmount it there. A client that has died is forgotten after five minutes.',
    );
  }

  /** Asks as the call's user and as the configured one at once, since one that may not can go without an answer. */
  private async clientsOf(context: FilesystemContext, path: string, call: Call): Promise<string[]> {
    const answered = new AbortController();
    const asking = withSignal(call, AbortSignal.any([call.signal, answered.signal]));
    const attempts = [sessionsOf(context, this.executor, asking, path), this.askAsOwn(context, path, asking)];
    const clients = await Promise.any(attempts).catch(() => undefined);
    answered.abort();
    const outcomes = await Promise.allSettled(attempts);
    if (clients) {
      await requireSameServers(context, call);
      return clients;
    }
    for (const outcome of outcomes)
      if (outcome.status === 'rejected' && !(outcome.reason instanceof PermissionDenied)) throw outcome.reason;
    call.log.info("Other mounts of a subvolume cannot be seen without the mds cap 'allow *'.", { path });
    return [];
  }

  private async askAsOwn(context: FilesystemContext, path: string, call: Call): Promise<string[]> {
    const connection = await this.connections
      .to(context.cluster, backgroundCall(call.log, call.signal))
      .catch((cause: unknown) => {
        if (!(cause instanceof PermissionDenied) || !hasOwnKey(this.config)) throw cause;
        throw new Refused(`Hawser cannot log in to look for other mounts of ${path}. ${cause.message}`, { cause });
      });
    if (connection === context.connection) throw new PermissionDenied("The configured user is the call's own.");
    return sessionsOf({ ...context, connection }, this.executor, call, path);
  }
}

/** A metadata server that is replaying its journal answers too, with only the sessions that it has come to. */
async function requireSameServers({ connection, filesystem }: FilesystemContext, call: Call): Promise<void> {
  const now = (await listFilesystems(connection, call)).find(({ id }) => id === filesystem.id);
  const steady = now?.activeServers.filter((server) => filesystem.activeServers.includes(server));
  if (steady?.length === filesystem.ranks.length) return;
  throw new Unavailable(
    `A metadata server of CephFS ${filesystem.name} is recovering, and may not know all of its clients yet. Try again.`,
  );
}
