import {
  type Call,
  Logger,
  PermissionDenied,
  type Ref,
  Supervisor,
  backgroundCall,
  inject,
  messageOf,
  withSignal,
} from '@hawser/sdk';
import { Loop, abortable, waitUntil, withTimeout } from '@hawser/sdk/util';
import { parseRef } from '../address.js';
import { addressIn } from '../cluster/client-address.js';
import { ConnectionCache } from '../cluster/connection-cache.js';
import { ClusterRegistry } from '../cluster/registry.js';
import { blocklist, probeBlocklist } from '../fencing/blocklist.js';
import { C } from '../native/bindings.js';
import { failedWith } from '../native/ceph-error.js';
import type { Connection } from '../native/connection.js';
import { breakExclusiveLock, exclusiveLockOwners } from '../rbd/exclusive-lock.js';
import type { Image } from '../rbd/header.js';
import { Images, watchersOf } from '../rbd/images.js';
import { releaseSizeLock } from '../rbd/size-lock.js';

/** The client has exited, so the entry only has to outlast the requests that it had already sent, and may replace a fence's. */
const BLOCKLIST_SECONDS = 300;

const TASK = 'evicting CephFS clients that have ended';
const EVICT_MS = 3000;
const RETRY_MS = 60_000;
const REMEMBERED = 1000;

/** Cleans up what Ceph keeps of a client that exited without closing: its watch, its locks and its session. */
export class StaleClients {
  /** The client that last served each volume on this node, which is known to have ended. */
  private readonly last = new Map<Ref, string>();
  /** The CephFS clients that died while Ceph did not answer, with their volumes. */
  private readonly overdue = new Map<string, Ref>();
  private readonly retries: Loop;

  constructor(
    @inject(Logger) log: Logger,
    @inject(Supervisor) private readonly supervisor: Supervisor,
    @inject(ClusterRegistry) private readonly clusters: ClusterRegistry,
    @inject(ConnectionCache) private readonly connections: ConnectionCache,
    @inject(Images) private readonly images: Images,
  ) {
    const settings = { name: TASK, log, maxBackOffMs: RETRY_MS };
    this.retries = new Loop(settings, (signal) => this.evictOverdue(backgroundCall(log, signal)));
  }

  start(): void {
    this.supervisor.run(TASK, (signal) => this.retries.run(signal));
  }

  wasLast(ref: Ref, client: string): boolean {
    return this.last.get(ref) === client;
  }

  remember(ref: Ref, client: string): void {
    this.last.delete(ref);
    this.last.set(ref, client);
    const [oldest] = this.last.keys();
    if (this.last.size > REMEMBERED && oldest !== undefined) this.last.delete(oldest);
  }

  /**
   * Saves the next node, or a delete, from waiting for Ceph's time-out. It never fails, because a detach must work
   * while Ceph is down. A metadata server may never time a client out, so a CephFS client is tried again.
   */
  async tryToEvict(ref: Ref, client: string, call: Call): Promise<void> {
    const briefly = (signal: AbortSignal): Promise<void> =>
      abortable(this.evict(ref, client, withSignal(call, signal)), signal);
    await withTimeout(EVICT_MS, call.signal, briefly).catch((error: unknown) => {
      call.log.info('Ceph will take a while to forget a client that has ended.', { client, error: messageOf(error) });
      if (parseRef(ref)?.type === 'rbd') return;
      this.overdue.set(client, ref);
      this.retries.trigger();
    });
  }

  /** Resolves once this node's previous client of the image has no watch and no lock left. */
  async evictPrevious(ref: Ref, image: Image, call: Call): Promise<void> {
    const client = this.last.get(ref);
    if (client === undefined) return;
    const forgotten = async (): Promise<boolean> => !(await watchersOf(image, call)).map(addressIn).includes(client);
    if (!(await forgotten())) {
      // Blocklisting ends its watch at once instead of after 30 seconds, and rejects any write that is still in flight.
      await tryToBlocklist(image.pool.connection, client, call);
      await call.step(`waiting for Ceph to forget this node's ended client ${client}`, () =>
        waitUntil(forgotten, Infinity, call.signal),
      );
    }
    await breakLocks(image, client, call);
    this.last.delete(ref);
  }

  private async evict(ref: Ref, client: string, call: Call): Promise<void> {
    const address = parseRef(ref);
    if (!address) return;
    const connection = await this.connections.to(this.clusters.locate(address).cluster, call);
    const image = address.type === 'rbd' ? await this.images.find(address, call) : undefined;
    if ((await tryToBlocklist(connection, client, call)) && image) await breakLocks(image, client, call);
  }

  /** One at a time, since a request that the monitors do not answer keeps a thread. One that fails goes to the back. */
  private async evictOverdue(call: Call): Promise<void> {
    for (const [client, ref] of this.overdue) {
      this.overdue.delete(client);
      try {
        await this.evict(ref, client, call);
      } catch (error) {
        if (error instanceof PermissionDenied) {
          const remedy = `If its volume hangs, run \`ceph osd blocklist add ${client}\`.`;
          call.log.warn(`A CephFS client that has ended cannot be evicted. ${remedy}`, { error: error.message });
          continue;
        }
        this.overdue.set(client, ref);
        throw error;
      }
    }
  }
}

/** A client breaks a dead owner's exclusive lock by blocklisting it. Without that right, its every request fails. */
export async function requireBreakableLock(image: Image, watchers: readonly string[], call: Call): Promise<void> {
  if (!(image.features & C.RBD_FEATURE_EXCLUSIVE_LOCK)) return;
  const { pool, name } = image;
  const owners = (await exclusiveLockOwners(image, call)).map(({ address }) => addressIn(address));
  const dead = owners.find((owner) => !watchers.map(addressIn).includes(owner));
  if (dead === undefined || (await wasAllowed(probeBlocklist(pool.connection, 'add', call)))) return;
  throw new PermissionDenied(
    `The exclusive lock of ${pool.path(name)} is held by the Ceph client ${dead}, which no longer answers, and ` +
      `client.${pool.connection.login.user} lacks the right to blocklist that client and break the lock. Add ` +
      '`profile rbd` to its mon caps.',
  );
}

function tryToBlocklist(connection: Connection, client: string, call: Call): Promise<boolean> {
  return wasAllowed(blocklist(connection, client, call, BLOCKLIST_SECONDS));
}

async function wasAllowed(request: Promise<unknown>): Promise<boolean> {
  try {
    await request;
    return true;
  } catch (error) {
    if (failedWith(error, 'EACCES', 'EPERM')) return false;
    throw error;
  }
}

async function breakLocks(image: Image, client: string, call: Call): Promise<void> {
  await releaseSizeLock(image, (owner) => owner === client, call);
  await breakExclusiveLock(image, client, call);
}
