/** The two processes of a node that show, independently, that it lives. */
export type Voice = 'kubelet' | 'agent';

/** kubelet renews its Lease this often, so a shorter silence of its own means nothing. */
const KUBELET_RENEWAL_MS = 10_000;

/** Two of the agent's heartbeats, and some slack. */
const OVERDUE_MS = 7000;

/** An observer that could not read for longer than this may have missed an outage. */
const BLIND_MS = 5000;

interface Sign {
  readonly revision: string | undefined;
  /** When this revision was first seen. */
  readonly at: number;
  /** Whether it replaced an earlier one. A record that is merely there may be years old. */
  readonly renewed: boolean;
}

/**
 * Judges which nodes are lost, from changes of revision on the observer's own clock. No node's clock is trusted, and
 * silence counts only while the observer, and most of the cluster, could be heard.
 */
export class Liveness {
  private readonly signs = new Map<string, Partial<Record<Voice, Sign>>>();
  /** Nodes that were lost by themselves. They do not make a later loss look like part of an outage. */
  private readonly writtenOff = new Set<string>();
  private voters: readonly string[] = [];
  private countsFrom = Infinity;
  private lastRead = -Infinity;

  constructor(private readonly graceMs: number) {}

  /** Returns whether this is a sign of life. */
  observe(node: string, voice: Voice, revision: string | undefined, now: number): boolean {
    const signs = this.signs.get(node) ?? {};
    const last = signs[voice];
    if (last && (revision === undefined || revision === last.revision)) return false;
    this.signs.set(node, { ...signs, [voice]: { revision, at: now, renewed: last !== undefined } });
    if (last) this.writtenOff.delete(node);
    return last !== undefined;
  }

  forget(node: string): void {
    this.signs.delete(node);
    this.writtenOff.delete(node);
  }

  /** The observer has failed to read from the API server. */
  blinded(): void {
    this.lastRead = -Infinity;
  }

  /** The observer has just read from the API server. `nodes` says of each Node whether it is known to be in trouble. */
  tick(nodes: ReadonlyMap<string, boolean>, now: number): void {
    const isOverdue = (node: string): boolean => this.silenceOf(node, now) >= OVERDUE_MS;
    const isExcused = (node: string): boolean => this.writtenOff.has(node) || (!!nodes.get(node) && isOverdue(node));
    this.voters = [...nodes.keys()].filter((node) => this.signs.get(node)?.agent?.revision && !isExcused(node));
    const mostAreSilent = this.voters.filter(isOverdue).length * 2 > this.voters.length;
    if (mostAreSilent || now - this.lastRead > BLIND_MS) this.countsFrom = now;
    this.lastRead = now;
    for (const node of this.voters) if (this.isLost(node, now)) this.writtenOff.add(node);
  }

  /** Whether both of its voices have been silent for the grace period, while at least half of the nodes were heard. */
  isLost(node: string, now: number): boolean {
    const silentFrom = Math.max(this.countsFrom, now - this.silenceOf(node, now));
    if (now - silentFrom < this.graceMs || now - this.lastRead > BLIND_MS) return false;
    const others = this.voters.filter((voter) => voter !== node);
    // Nodes that are cut off at one instant gave their last signs up to one renewal apart.
    const witnesses = others.filter((other) => this.heardSince(other, silentFrom + KUBELET_RENEWAL_MS));
    return witnesses.length * 2 >= others.length + 1;
  }

  /** Whether kubelet and the agent have both been heard within the grace period. */
  isWell(node: string, now: number): boolean {
    const { kubelet, agent } = this.signs.get(node) ?? {};
    return [kubelet, agent].every((sign) => sign !== undefined && now - sign.at < this.graceMs);
  }

  /** Whether most nodes have been heard, without a break, for the grace period. */
  isSteady(now: number): boolean {
    return now - this.countsFrom >= this.graceMs && now - this.lastRead <= BLIND_MS;
  }

  heardSince(node: string, time: number): boolean {
    return Object.values(this.signs.get(node) ?? {}).some(({ at, renewed }) => renewed && at >= time);
  }

  /** The time since its last sign of life, or since the observer first looked at it. */
  silenceOf(node: string, now: number): number {
    const { kubelet, agent } = this.signs.get(node) ?? {};
    return kubelet || agent ? now - Math.max(kubelet?.at ?? -Infinity, agent?.at ?? -Infinity) : 0;
  }
}
