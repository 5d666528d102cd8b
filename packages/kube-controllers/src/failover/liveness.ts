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

/** What probes have found since a node's last heartbeat. */
interface Evidence {
  readonly answeredAt?: number;
  /** Since when nobody has reached it, if that is long enough to go by. */
  readonly unreachedSince?: number;
}

/**
 * Decides which nodes are lost. It times changes of revision on this process's own clock, and trusts no node's clock.
 * Silence counts only while this process can read from the API server and at least half of the nodes send heartbeats.
 */
export class Liveness {
  private readonly heartbeats = new Map<string, Partial<Record<HeartbeatSource, Heartbeat>>>();
  /** Nodes that were found lost. They no longer count, or a later loss would look like part of an outage. */
  private readonly lost = new Set<string>();
  private readonly evidence = new Map<string, Evidence>();
  /** The nodes that Kubernetes has stopped waiting for. */
  private readonly givenUp = new Set<string>();
  /** The nodes that count towards a majority. */
  private voters: readonly string[] = [];
  private countsFrom = Infinity;
  private lastRead = -Infinity;

  constructor(private readonly graceMs: number) {}

  /** Returns `undefined` if this heartbeat is already known. */
  observe(
    node: string,
    source: HeartbeatSource,
    revision: string | undefined,
    now: number,
  ): 'first' | 'renewed' | undefined {
    const heartbeats = this.heartbeats.get(node) ?? {};
    const last = heartbeats[source];
    if (last && (revision === undefined || revision === last.revision)) return undefined;
    this.heartbeats.set(node, { ...heartbeats, [source]: { revision, at: now, renewed: last !== undefined } });
    this.evidence.delete(node);
    if (last) this.lost.delete(node);
    return last ? 'renewed' : 'first';
  }

  probeAnswered(node: string, now: number): void {
    this.evidence.set(node, { answeredAt: now });
  }

  /** Without `unreachedSince`, the probes are too few so far, or prove nothing. */
  probeUnanswered(node: string, unreachedSince: number | undefined): void {
    this.evidence.set(node, { ...this.evidence.get(node), unreachedSince });
  }

  /** Says whether Kubernetes calls the node unreachable. */
  setGivenUp(node: string, isGivenUp: boolean): void {
    if (isGivenUp) this.givenUp.add(node);
    else this.givenUp.delete(node);
  }

  forget(node: string): void {
    for (const records of [this.heartbeats, this.evidence, this.givenUp, this.lost]) records.delete(node);
  }

  /** Call it when a read from the API server has failed. */
  readFailed(): void {
    this.lastRead = -Infinity;
  }

  /** Call it after each successful read. `nodes` says of each Node whether it is tainted as fenced or out of service. */
  tick(nodes: ReadonlyMap<string, boolean>, now: number): void {
    const isOverdue = (node: string): boolean => this.isOverdue(node, now);
    const isExcluded = (node: string): boolean => this.lost.has(node) || (!!nodes.get(node) && isOverdue(node));
    this.voters = [...nodes.keys()].filter((node) => this.heartbeats.get(node)?.agent?.revision && !isExcluded(node));
    const mostAreSilent = this.voters.filter(isOverdue).length * 2 > this.voters.length;
    if (mostAreSilent || now - this.lastRead > MAX_READ_GAP_MS) this.countsFrom = now;
    this.lastRead = now;
    for (const node of this.voters) if (this.isLost(node, now)) this.lost.add(node);
  }

  /**
   * Whether nobody reaches the node, or kubelet and the agent have both been silent for the grace period. An answer to a
   * probe breaks the silence, until Kubernetes itself gives up. Either way, most other nodes must have been heard meanwhile.
   */
  isLost(node: string, now: number): boolean {
    const { answeredAt = -Infinity, unreachedSince } = this.evidence.get(node) ?? {};
    if (unreachedSince !== undefined && this.isClusterStable(now) && this.mostHeardSince(node, unreachedSince))
      return true;
    const heardAt = Math.max(now - this.silenceOf(node, now), this.givenUp.has(node) ? -Infinity : answeredAt);
    const silentFrom = Math.max(this.countsFrom, heardAt);
    if (now - silentFrom < this.graceMs || now - this.lastRead > MAX_READ_GAP_MS) return false;
    // Nodes that are cut off at one instant sent their last heartbeats up to one renewal apart.
    return this.mostHeardSince(node, silentFrom + KUBELET_RENEWAL_MS);
  }

  /** Whether nothing that a probe could find would make a difference, until the node's next heartbeat. */
  isBeyondProbes(node: string, now: number): boolean {
    return this.givenUp.has(node) && this.silenceOf(node, now) >= this.graceMs;
  }

  isOverdue(node: string, now: number): boolean {
    return this.silenceOf(node, now) >= OVERDUE_MS;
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

  private mostHeardSince(suspect: string, time: number): boolean {
    const others = this.voters.filter((voter) => voter !== suspect);
    return others.filter((other) => this.heardSince(other, time)).length * 2 > others.length;
  }
}
