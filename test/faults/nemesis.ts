import { NOTICE_MS } from './checker.js';
import type { Claim } from './claim.js';
import { now, record } from './history.js';
import { until } from './machine.js';
import type { Pod } from './pod.js';
import type { Random } from './random.js';
import type { Site } from './sites.js';
import type { Workload } from './workload.js';
import { setTimeout as sleep } from 'node:timers/promises';

export interface Fault {
  kind: string;
  /**
   * Long faults of one group are dealt together, so that they share their wait. A `wide` one stops nearly every call, and
   * would hide a `narrow` one. A fault that needs the site to itself is dealt `alone`.
   */
  group?: 'wide' | 'narrow' | 'alone';
  /** Injects the fault and heals it. It does nothing if it finds no victim. */
  run(scene: Scene): Promise<unknown>;
}

/** What one fault has to work with. */
export class Scene {
  injected = false;

  constructor(
    private readonly kind: string,
    readonly site: Site,
    readonly workload: Workload,
    readonly random: Random,
    private readonly taken: Set<unknown>,
  ) {}

  /** Runs `work` on one of the candidates that no other fault has. */
  async withOne<T>(candidates: T[], work: (victim: T) => Promise<unknown>) {
    const victim = this.random.pick(candidates.filter((candidate) => !this.taken.has(candidate)));
    if (victim === undefined) return;
    this.taken.add(victim);
    await work(victim).finally(() => this.taken.delete(victim));
  }

  /** Runs `work` on a claim whose pod is writing. It takes no steps meanwhile but those that `work` aims at it. */
  withWriter(suits: (claim: Claim) => boolean, work: (claim: Claim, pod: Pod) => Promise<unknown>) {
    const candidates = this.workload.claims.filter((claim) => claim.idle && claim.writing && suits(claim));
    return this.withOne(candidates, (claim) => work(claim, claim.pods[0]));
  }

  /** Puts the fault into the history, and so counts it, unless `work` says that it could not inject it. */
  async inject(target: string, work: () => Promise<false | void>) {
    const start = now();
    this.injected = (await work()) !== false;
    if (this.injected) record('fault', { start, kind: this.kind, target });
  }

  /** Starts steps, and returns at some moment while they are in flight. */
  async catchInFlight(count = 2) {
    const aimed = this.workload.aim(this.workload.anySteps(count));
    await sleep(this.random.between(0, this.random.pick([30, 150, 500])));
    return aimed;
  }

  finished(claims: Claim[], limitMs: number) {
    return until(() => claims.every(({ busy }) => !busy), limitMs);
  }

  /** Leaves pods as they are until the driver reports their volumes, or has had its time to, or they write on. */
  async awaitNotice(claims: Claim[]) {
    const since = now() + 500;
    const isOpen = (pod: Pod) => pod.running && !pod.abnormal && pod.lastAcknowledged < since;
    for (const claim of claims) claim.reserved = true;
    await until(() => !claims.some(({ pods }) => pods.some(isOpen)), NOTICE_MS + 4000);
    for (const claim of claims) claim.reserved = false;
  }
}

/** Deals faults from a shuffled deck, so that every kind comes once before any comes again. */
export class Nemesis {
  private deck: Fault[] = [];
  private dealt = 0;

  constructor(
    private readonly faults: Fault[],
    private readonly site: Site,
    private readonly workload: Workload,
    private readonly random: Random,
  ) {}

  async playRound() {
    const hand = this.deal();
    const taken = new Set();
    // Each fault gives its operations time to reach it before the next one comes.
    const gapMs = hand[0].group ? 1500 : 150;
    const play = async (fault: Fault, index: number) => {
      const scene = new Scene(fault.kind, this.site, this.workload, this.random.fork(`fault ${this.dealt++}`), taken);
      await sleep(index * gapMs);
      await fault.run(scene);
      // Another fault of this hand may have had its victim, so it leads a later round.
      if (!scene.injected && index > 0) this.deck.unshift(fault);
    };
    await Promise.all(hand.map(play));
    await this.workload.settle();
  }

  private deal() {
    if (this.deck.length === 0) this.deck = this.random.shuffle(this.faults);
    const first = this.deck.shift();
    if (first.group === 'alone') return [first];
    const peers = first.group ? this.deck.filter(({ group }) => group === first.group && !this.random.oneIn(8)) : [];
    const quick = this.deck.filter(({ group }) => !group).slice(0, first.group ? 4 : this.random.between(0, 2));
    for (const fault of [...peers, ...quick]) this.deck.splice(this.deck.indexOf(fault), 1);
    return [first, ...peers, ...quick];
  }
}
