import { Conflict, type Stored, WorkQueue } from '@hawser/kube';
import { Unavailable, messageOf } from '@hawser/sdk';
import type { Hold, Holder } from '@hawser/sdk/engine';
import { REMINDER_MS, subjectOf } from '../event-subjects.js';
import { evict, whyNotTogether } from '../eviction.js';
import { BUDGETS, CLAIMS, PODS, type PersistentVolume, type Pod, VOLUMES } from '../kinds.js';
import { handleOf } from '../names.js';
import type { ReconcileContext } from '../volumes/context.js';
import { EVICTIONS_ANNOTATION, nextRound } from './back-off.js';
import { type Decision, type Group, type NewRound, type NodeState, describeUser, isDead, planHealing } from './plan.js';

/** How often evictions that were refused are tried again. */
const RETRY_MS = 10_000;
/** The watch of the PVs was behind. */
const CONFLICT_MS = 1000;

/** Evicts the pods of dead mounts, or says in an Event why it does not. It makes no request while no mount is dead. */
export class Healer {
  /** By volume. They only say where to look: each decision reads the ledger anew. */
  private readonly dead = new Map<string, readonly Holder[]>();
  /** When each recent Event was recorded. */
  private readonly reported = new Map<string, number>();
  private readonly queue: WorkQueue;

  constructor(
    private readonly context: Pick<ReconcileContext, 'client' | 'engine' | 'events'>,
    private readonly volumesOf: NodeState['volumesOf'],
  ) {
    // One node at a time, or two groups could each count on the same part of a budget.
    const options = { name: 'dead mounts', log: context.engine.log, concurrency: 1 };
    this.queue = new WorkQueue((node, signal) => this.heal(node, signal), options);
  }

  onHold(key: string, hold: Hold | undefined): void {
    const dead = hold?.holders.filter(isDead) ?? [];
    for (const { node } of [...dead, ...(this.dead.get(key) ?? [])]) this.queue.add(node);
    if (dead.length > 0) this.dead.set(key, dead);
    else this.dead.delete(key);
  }

  /** Somebody may have removed the back-off from a PV. */
  onVolume(volume: PersistentVolume | undefined): void {
    for (const { handle, node } of this.deadHolders()) if (volume && handleOf(volume) === handle) this.queue.add(node);
  }

  /** Works until the signal aborts. */
  run(signal: AbortSignal): Promise<void> {
    return this.queue.run(signal);
  }

  private async heal(node: string, signal: AbortSignal): Promise<void> {
    const { client, engine } = this.context;
    if (!this.deadHolders().some((holder) => holder.node === node && holder.pods.length > 0)) return;
    const pods = await client.list(PODS, { fieldSelector: `spec.nodeName=${node}` }, signal);
    const holds = await engine.holds.list({ node }, { signal });
    const holders = holds.flatMap((hold) => hold.holders).filter((holder) => holder.node === node);
    for (const step of planHealing({ holders, pods, volumesOf: this.volumesOf, now: Date.now() }))
      this.queue.addAfter(node, await this.take(step, signal));
  }

  /** Returns when to look again. */
  private async take(step: Group & Decision, signal: AbortSignal): Promise<number> {
    const byHand = `stop ${step.users.map(describeUser).join(' and ')}. The next pod then gets the volume mounted anew.`;
    if (step.action === 'leave') {
      this.report(step, 'DeadMount', `${step.why} So ${byHand}`);
      return REMINDER_MS;
    }
    if (step.action === 'wait') {
      this.report(
        step,
        'DeadMount',
        'It has died before, so its pods are evicted after a back-off. Look for the cause.',
      );
      return Math.min(step.ms, REMINDER_MS);
    }
    try {
      await this.checkEvictable(step.pods, signal);
      for (const round of step.rounds) await this.begin(round, signal);
      await this.evictAll(step, signal);
    } catch (error) {
      signal.throwIfAborted();
      if (error instanceof Conflict) return CONFLICT_MS;
      this.report(step, 'DeadMount', `The eviction is held up. ${messageOf(error)} Allow it, or ${byHand}`);
    }
    return RETRY_MS;
  }

  /** Each dry run stands alone, so only the budgets themselves tell whether several pods may go. */
  private async checkEvictable(pods: readonly Stored<Pod>[], signal: AbortSignal): Promise<void> {
    const { client } = this.context;
    for (const pod of pods) await evict(client, pod, signal, { dryRun: true });
    for (const namespace of new Set(pods.length > 1 ? pods.map(({ metadata }) => metadata.namespace) : [])) {
      const why = whyNotTogether(pods, await client.list(BUDGETS, { namespace }, signal));
      if (why !== undefined) throw new Unavailable(why);
    }
  }

  /** It is written before the evictions, so that a leader that dies in between has not lost one. */
  private async begin({ holder, volume }: NewRound, signal: AbortSignal): Promise<void> {
    const holders = [holder, ...this.deadHolders().filter(({ handle }) => handle === holder.handle)];
    const pods = holders.flatMap((one) => one.pods.map(({ uid }) => uid));
    const { name, resourceVersion } = volume.metadata;
    const annotations = { [EVICTIONS_ANNOTATION]: nextRound(volume, pods, Date.now()) };
    await this.context.client.patch(VOLUMES, { name }, { metadata: { annotations, resourceVersion } }, signal);
  }

  private async evictAll({ holders, users }: Group, signal: AbortSignal): Promise<void> {
    for (const user of users) {
      if (!user.pod || !(await evict(this.context.client, user.pod, signal))) continue;
      const message = `Evicted ${describeUser(user)}, so that the volume is mounted anew.`;
      this.report({ holders, users: [user] }, 'DeadMountEvicted', message);
    }
  }

  /** On the pods and on the claims. The advice comes first, since a long message is cut. */
  private report({ holders, users }: Group, reason: string, advice: string): void {
    const { engine, events } = this.context;
    const findings = holders.map(
      ({ handle, state, condition = '' }) =>
        `Volume ${handle}: ${state === 'fenced' ? 'The node was fenced off from it.' : condition}`,
    );
    const message = [`A mount on node ${holders[0]?.node ?? ''} has died.`, advice, ...findings].join(' ');
    const key = JSON.stringify([message, users.map(({ mount }) => mount.uid)]);
    const now = performance.now();
    // A timer may fire a little early, and the reminder must still be due.
    for (const [old, at] of this.reported) if (now - at > REMINDER_MS - RETRY_MS) this.reported.delete(old);
    if (this.reported.has(key)) return;
    this.reported.set(key, now);
    const claims = holders.flatMap(this.volumesOf).flatMap(({ spec }) => subjectOf(CLAIMS, spec?.claimRef));
    const pods = users.flatMap(({ mount, pod }) => subjectOf(PODS, pod?.metadata ?? mount));
    for (const subject of [...pods, ...claims]) events.record(subject, 'Warning', reason, message);
    engine.log.warn(message, { reason });
  }

  private deadHolders(): Holder[] {
    return [...this.dead.values()].flat();
  }
}
