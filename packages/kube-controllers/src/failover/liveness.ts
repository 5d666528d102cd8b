/** The two processes of a node that send heartbeats, independently of each other. */
export type HeartbeatSource = 'kubelet' | 'agent';

/** kubelet renews its Lease this often, so a shorter silence is normal. */
const KUBELET_RENEWAL_MS = 10_000;

/** Two of the agent's heartbeats, and some slack. */
const OVERDUE_MS = 7000;

/** After a longer gap between two reads, this process may have missed an outage. */
const MAX_READ_GAP_MS = 5000;

interface Heartbeat {
  readonly revision: string | undefined;
  /** When this revision was first seen. */
  readonly at: number;
  /** Whether it replaced an earlier revision. The first one that is seen may be years old. */
  readonly renewed: boolean;
}

/**
 * Decides which nodes are lost. It times changes of revision on this process's own clock, and trusts no node's clock.
 * Silence counts only while this process can read from the API server and at least half of the nodes send heartbeats.
 */
export class Liveness {
  private readonly heartbeats = new Map<string, Partial<Record<HeartbeatSource, Heartbeat>>>();
  /** Nodes that were found lost. They no longer count, or a later loss would look like part of an outage. */
  private readonly lost = new Set<string>();
  /** The nodes that count towards a majority. */
  private voters: readonly string[] = [];
  private countsFrom = Infinity;
  private lastRead = -Infinity;

  constructor(private readonly graceMs: number) {}

  /** Returns whether this is a new heartbeat. */
  observe(node: string, source: HeartbeatSource, revision: string | undefined, now: number): boolean {
    const heartbeats = this.heartbeats.get(node) ?? {};
    const last = heartbeats[source];
    if (last && (revision === undefined || revision === last.revision)) return false;
    this.heartbeats.set(node, { ...heartbeats, [source]: { revision, at: now, renewed: last !== undefined } });
    if (last) this.lost.delete(node);
    return last !== undefined;
  }

  forget(node: string): void {
    this.heartbeats.delete(node);
    this.lost.delete(node);
  }

  /** Call it when a read from the API server has failed. */
  readFailed(): void {
    this.lastRead = -Infinity;
  }

  /** Call it after each successful read. `nodes` says of each Node whether it is tainted as fenced or out of service. */
  tick(nodes: ReadonlyMap<string, boolean>, now: number): void {
    const isOverdue = (node: string): boolean => this.silenceOf(node, now) >= OVERDUE_MS;
    const isExcluded = (node: string): boolean => this.lost.has(node) || (!!nodes.get(node) && isOverdue(node));
    this.voters = [...nodes.keys()].filter((node) => this.heartbeats.get(node)?.agent?.revision && !isExcluded(node));
    const mostAreSilent = this.voters.filter(isOverdue).length * 2 > this.voters.length;
    if (mostAreSilent || now - this.lastRead > MAX_READ_GAP_MS) this.countsFrom = now;
    this.lastRead = now;
    for (const node of this.voters) if (this.isLost(node, now)) this.lost.add(node);
  }

  /**
   * Whether kubelet and the agent have both been silent for the grace period, while at least half of the nodes were
   * heard.
   */
  isLost(node: string, now: number): boolean {
    const silentFrom = Math.max(this.countsFrom, now - this.silenceOf(node, now));
    if (now - silentFrom < this.graceMs || now - this.lastRead > MAX_READ_GAP_MS) return false;
    const others = this.voters.filter((voter) => voter !== node);
    // Nodes that are cut off at one instant sent their last heartbeats up to one renewal apart.
    const witnesses = others.filter((other) => this.heardSince(other, silentFrom + KUBELET_RENEWAL_MS));
    return witnesses.length * 2 >= others.length + 1;
  }

  /** Whether kubelet and the agent have both been heard within the grace period. */
  isHealthy(node: string, now: number): boolean {
    const { kubelet, agent } = this.heartbeats.get(node) ?? {};
    return [kubelet, agent].every((heartbeat) => heartbeat !== undefined && now - heartbeat.at < this.graceMs);
  }

  /** Whether most nodes have been heard, without a break, for the grace period. */
  isClusterStable(now: number): boolean {
    return now - this.countsFrom >= this.graceMs && now - this.lastRead <= MAX_READ_GAP_MS;
  }

  heardSince(node: string, time: number): boolean {
    return Object.values(this.heartbeats.get(node) ?? {}).some(({ at, renewed }) => renewed && at >= time);
  }

  /** The time since its last heartbeat, or since it was first observed. */
  silenceOf(node: string, now: number): number {
    const { kubelet, agent } = this.heartbeats.get(node) ?? {};
    return kubelet || agent ? now - Math.max(kubelet?.at ?? -Infinity, agent?.at ?? -Infinity) : 0;
  }
}
