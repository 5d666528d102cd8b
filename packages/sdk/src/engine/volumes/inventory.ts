import { type Call, backgroundCall } from '../../contracts/call.js';
import type {
  NodeIdentity,
  NodeInventory,
  NodeLocation,
  NodeReport,
  PoolReport,
} from '../../contracts/node-inventory.js';
import type { Topology } from '../../contracts/volume-manager.js';
import { type HawserError, toHawserError } from '../../errors.js';
import type { Connectors } from '../../host/connectors/connectors.js';
import { abortable, withTimeout } from '../../util/time.js';
import { nodeTopology } from './topology.js';

/** kubelet asks for the stats of every mounted volume each minute. One report on the pools serves them all. */
const HEALTH_AGE_MS = 5000;

/** How long an operation that can do without the pools waits for them. */
const REPORT_MS = 10_000;

/** Growing a filesystem writes its new metadata, while the pool's other volumes go on writing too. */
const MARGIN_BYTES = 32 * 2 ** 20;

/** The node labels by which a driver that was taken over names a node. */
interface ForeignLabels {
  readonly keys: readonly string[];
  readonly read?: (node: string, signal: AbortSignal) => Promise<Topology>;
}

/** The back end's report on this node, remembered for as long as each use allows. */
export class Inventory {
  private last: { report: NodeReport; at: number } | undefined;
  /** Why the latest report failed, if it did. */
  private failed: { error: HawserError; at: number } | undefined;
  private pending: Promise<NodeReport> | undefined;
  private located: NodeLocation | undefined;

  constructor(
    private readonly inventory: NodeInventory,
    private readonly node: string,
    private readonly scope: 'cluster' | 'node',
    /** If the back end uses them. */
    private readonly connectors?: Connectors,
    private readonly foreignLabels?: ForeignLabels,
  ) {}

  async report(call: Call, maxAgeMs = 0): Promise<NodeReport> {
    if (this.last && performance.now() - this.last.at < maxAgeMs) return this.last.report;
    const report = await call.step('describing the pools', () => this.inventory.describe(call));
    this.last = { report, at: performance.now() };
    this.failed = undefined;
    return report;
  }

  /** A node must register with kubelet even while its storage is down, or it could unmount nothing. */
  async topology(call: Call): Promise<Topology> {
    const [report, location] = [await this.tryReport(call, Infinity), await this.location(call)];
    return { ...report?.topology, ...location?.topology, ...nodeTopology(this.node) };
  }

  async location(call: Call): Promise<NodeLocation | undefined> {
    return (this.located ??= await this.locate(call));
  }

  /** Returns `undefined` if the storage system knows nodes by their names alone. */
  async identity(call: Call): Promise<NodeIdentity | undefined> {
    const [initiator, id] = [await this.connectors?.initiator(call), (await this.location(call))?.id];
    return id === undefined ? initiator : { ...initiator, id };
  }

  /** Returns a function that says what is wrong with a pool, as far as can be told. */
  async problems(call: Call, maxAgeMs = HEALTH_AGE_MS): Promise<(pool: string | undefined) => string | undefined> {
    await this.tryReport(call, maxAgeMs);
    return (name) => this.lastProblem(name);
  }

  /** What was wrong with a pool in the latest report. */
  lastProblem(name: string | undefined): string | undefined {
    if (name === undefined) return undefined;
    const { code, message } = this.failed?.error ?? {};
    // Any other failure, such as a lack of credentials, says nothing about the storage.
    if (code === 'Timeout' || code === 'Unavailable') return `Pool ${name} does not answer: ${message ?? ''}`;
    const pool = this.lastPool(name);
    if (!pool || pool.health === 'healthy') return undefined;
    return `Pool ${pool.name} is ${pool.health}${pool.problem === undefined ? '.' : `: ${pool.problem}`}`;
  }

  /** Why one of this node's own pools takes no writes. A cluster's storage reports that itself, on attach. */
  async failure(name: string | undefined, call: Call): Promise<string | undefined> {
    if (name === undefined || this.scope !== 'node') return undefined;
    await this.tryReport(call, this.lastPool(name)?.health === 'failed' ? 0 : HEALTH_AGE_MS);
    return this.lastPool(name)?.health === 'failed' ? this.lastProblem(name) : undefined;
  }

  /** Whether a filesystem may be grown, if that writes so many bytes. A write that fails halfway can damage it. */
  async hasRoom(name: string | undefined, bytes: number, call: Call): Promise<boolean> {
    if (name === undefined) return true;
    await this.tryReport(call, bytes > 0 ? 0 : HEALTH_AGE_MS);
    if ((this.lastPool(name)?.free ?? Infinity) >= bytes + MARGIN_BYTES) return true;
    call.log.warn(`Pool ${name} is nearly full, so no filesystem is grown on it.`);
    return false;
  }

  /** kubelet refuses a driver that gives a label another value than the node has. */
  private async locate(call: Call): Promise<NodeLocation | undefined> {
    const { keys = [], read } = this.foreignLabels ?? {};
    const location = await this.inventory.locateNode?.(call);
    if (keys.length === 0) return location;
    const labels = await read?.(this.node, call.signal);
    const foreign = Object.fromEntries(keys.map((key) => [key, labels?.[key] ?? this.node]));
    return { ...location, topology: { ...foreign, ...location?.topology } };
  }

  private lastPool(name: string): PoolReport | undefined {
    return this.failed ? undefined : findPool(this.last?.report.pools ?? [], name);
  }

  /** Callers share one request, so that storage that hangs does not get one for each volume. */
  private async tryReport(call: Call, maxAgeMs: number): Promise<NodeReport | undefined> {
    const isFresh = (at: number, limitMs: number): boolean => performance.now() - at < limitMs;
    if (this.last && isFresh(this.last.at, maxAgeMs)) return this.last.report;
    if (this.failed && isFresh(this.failed.at, Math.min(maxAgeMs, HEALTH_AGE_MS))) return undefined;
    const pending = (this.pending ??= withTimeout(REPORT_MS, undefined, (signal) =>
      abortable(this.report(backgroundCall(call.log, signal)), signal),
    ).finally(() => (this.pending = undefined)));
    return call
      .step('describing the pools', () => abortable(pending, call.signal))
      .catch((thrown: unknown) => {
        call.signal.throwIfAborted();
        this.failed = { error: toHawserError(thrown), at: performance.now() };
        call.log.warn('The back end could not describe its pools.', { error: this.failed.error.message });
        return undefined;
      });
  }
}

/** The pool of that name, or else the nearest one that contains it, as `tank` does `tank/k8s`. */
export function findPool(pools: readonly PoolReport[], name: string): PoolReport | undefined {
  return pools
    .filter((pool) => `${name}/`.startsWith(`${pool.name}/`))
    .sort((a, b) => b.name.length - a.name.length)[0];
}

/** What new volumes can take from the named pool, or from all pools if the back end names none. */
export function freeSpace(pools: readonly PoolReport[], name: string | undefined): number {
  const named = name === undefined ? outermost(pools) : [findPool(pools, name) ?? []].flat();
  return totalSpace(named.filter(({ health }) => health !== 'failed')).free;
}

/** Adds up a node's pools. Space that several share counts once, and so does a pool within another, as `tank/k8s` is. */
export function totalSpace(pools: readonly Pick<PoolReport, 'name' | 'size' | 'free' | 'sharesSpace'>[]): {
  size: number;
  free: number;
} {
  const spaces = new Map<unknown, number>();
  let used = 0;
  for (const pool of outermost(pools)) {
    const space = pool.sharesSpace ?? pool;
    spaces.set(space, Math.max(spaces.get(space) ?? 0, pool.free));
    used += pool.size - pool.free;
  }
  const free = [...spaces.values()].reduce((sum, bytes) => sum + bytes, 0);
  return { size: free + used, free };
}

function outermost<T extends { readonly name: string }>(pools: readonly T[]): T[] {
  return pools.filter(({ name }) => !pools.some((other) => name.startsWith(`${other.name}/`)));
}
