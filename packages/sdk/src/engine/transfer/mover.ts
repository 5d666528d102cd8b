import { type Call, withSignal } from '../../contracts/call.js';
import type { Pass } from '../../contracts/transfer.js';
import { Unavailable, messageOf, toHawserError } from '../../errors.js';
import { ROUND_MS, Records } from '../../store/records.js';
import { backOff } from '../../util/back-off.js';
import { sleep, withTimeout } from '../../util/time.js';
import { JOB_FORMAT, JOB_TAG } from '../jobs/record.js';
import { findPool } from '../volumes/inventory.js';
import { snapshotName, volumeName } from '../volumes/names.js';
import type { TransferContext } from './context.js';
import { listenFor, runEnds } from './ends.js';
import { BEFORE_SWITCH, ENDED, MOVE_FORMAT, type MoveRecord, type MoveState, moveKey, newId } from './records.js';
import type { Departure, MoveStep } from './work.js';

/** Rounds before the volume's users are stopped. They end sooner once one is short, or is not shorter than the last. */
const MAX_ROUNDS = 5;
const SHORT_ROUND_MS = 2000;

/** A move that has failed this often, and for this long, is undone, since its pods may be down meanwhile. */
const GIVE_UP = { failures: 3, ms: 60_000 };

/** For a step that carries no data. A node that dies never answers. */
const STEP_MS = 120_000;

/** Why work on a record is stopped when that record calls for other work. */
export class Superseded extends Unavailable {}

/** Takes one move from whatever state its record has to its end. */
export class Mover {
  private readonly records: Records<MoveRecord>;

  constructor(
    private readonly context: TransferContext,
    private move: MoveRecord,
  ) {
    this.records = Records.in(context.store, MOVE_FORMAT);
  }

  /** Returns once it has switched over, or is to be undone. */
  async copy(operation: Call): Promise<void> {
    const { jobRunner } = this.context;
    await jobRunner.run({ kind: 'move', subject: this.move.handle }, operation, async (call) => {
      for (let failures = 1, firstAt; ; failures += 1) {
        try {
          await this.tryCopy(call);
          return;
        } catch (error) {
          // Only a job that another leader will resume is to be listed as interrupted.
          if (operation.signal.reason instanceof Superseded) return;
          operation.signal.throwIfAborted();
          firstAt ??= performance.now();
          const isCancelled = call.signal.aborted;
          const mayPass = ['Unavailable', 'Timeout', 'Internal', 'InUse'].includes(toHawserError(error).code);
          const isOver =
            isCancelled || !mayPass || (failures >= GIVE_UP.failures && performance.now() - firstAt > GIVE_UP.ms);
          const problem = isCancelled ? undefined : messageOf(error);
          await this.change(BEFORE_SWITCH, { problem, ...(isOver && { state: 'undoing', isCancelled }) }, operation);
          if (isOver) return;
          await sleep(backOff(failures + 2, 15_000), call.signal).catch(() => undefined);
        }
      }
    });
  }

  /** Does the next step after the switch, or of undoing, or for a node that is back. None is ever given up. */
  async finish(call: Call): Promise<void> {
    const { state } = this.move;
    try {
      await this.change(
        [state],
        { problem: undefined, progress: undefined, ...(await this.finishingStep(call)) },
        call,
      );
    } catch (error) {
      // A move that has ended keeps the reason why it did.
      if (!call.signal.aborted && !ENDED.includes(state))
        await this.change([state], { problem: messageOf(error) }, call);
      throw error;
    }
  }

  private async tryCopy(call: Call): Promise<void> {
    const { backend, moveOrchestrator, onNode } = this.context;
    const { from, to, handle } = this.move;
    call.signal.throwIfAborted();
    await this.change(BEFORE_SWITCH, { attempt: newId() }, call);
    const step = this.step();
    const departure = await limited(call, (short) => onNode(from).depart(step, short));
    await this.change(BEFORE_SWITCH, { snapshots: departure.snapshots }, call);
    const { room, ...expected } = await limited(call, (short) => onNode(to).expect({ ...step, departure }, short));

    let [{ base }, rounds] = [expected, 0];
    const round = async (last: Departure | undefined): Promise<void> => {
      const pass = { mark: `${step.attempt}-${++rounds}`, base };
      await this.sendRound(pass, { departure: last ?? departure, isLast: last !== undefined, room }, call);
      base = pass.mark;
    };
    for (let lastMs = Infinity; backend.replication && this.move.state === 'copying' && rounds < MAX_ROUNDS;) {
      const startedAt = performance.now();
      await round(undefined);
      const ms = performance.now() - startedAt;
      if (ms < SHORT_ROUND_MS || ms > lastMs * 0.7) break;
      lastMs = ms;
    }

    if (this.move.state === 'copying') {
      await this.change(['copying'], { state: 'stopping', problem: undefined, progress: undefined }, call);
      await limited(call, (short) => onNode(from).depart(step, short));
    }
    let last: Departure | undefined;
    while (!last) {
      // A disruption budget may hold this up for as long as it likes. The pods run meanwhile.
      const problem = await limited(call, async ({ signal }) => moveOrchestrator?.stopUsers(handle, signal)).then(
        () => undefined,
        messageOf,
      );
      if (problem !== this.move.problem) await this.change(BEFORE_SWITCH, { problem }, call);
      ({ departure: last } = await limited(call, (short) => onNode(from).vacate(step, short)));
      if (!last) await sleep(100, call.signal);
    }
    await this.change(['stopping', 'finishing'], { state: 'finishing', problem: undefined }, call);
    await round(last);
    await this.change(['finishing'], { state: 'activating', hasSwitched: true, progress: undefined }, call);
  }

  private async sendRound(
    pass: Pass,
    rest: { departure: Departure; isLast: boolean; room?: number },
    call: Call,
  ): Promise<void> {
    const {
      context,
      move: { from, to },
    } = this;
    const via = await listenFor(context, to, from, call);
    const request = { ...this.step(), via, pass };
    const states = [this.move.state];
    const progress = (done: number, total: number): void => {
      call.progress?.(done, total);
      this.change(states, { progress: { done, total } }, call).catch(() => undefined);
    };
    const send = (own: Call): Promise<unknown> => context.onNode(from).sendRound(request, own);
    const receive = (own: Call): Promise<unknown> => context.onNode(to).receiveRound({ ...request, ...rest }, own);
    await runEnds(
      context,
      { nodes: [from, to], sender: { node: from, via }, send, receive },
      { ...withSignal(call, call.signal), progress },
    );
  }

  private async finishingStep(call: Call): Promise<Partial<MoveRecord>> {
    const { membership, onNode } = this.context;
    const { from, to, state, isCancelled, problem } = this.move;
    switch (state) {
      case 'activating':
        if (!(await membership.has(to, call.signal))) return this.awaitDestination(call);
        return { state: 'switching', arrival: await limited(call, (short) => onNode(to).activate(this.step(), short)) };
      case 'switching':
        await limited(call, (short) => this.announce(short));
        return { state: 'cleaning' };
      case 'cleaning':
      case 'done':
        return { state: 'done', ...(await this.tidy([[from, 'discard']], call)) };
      default: {
        const steps = [
          [from, 'stay'],
          [to, 'discard'],
        ] as const;
        return { state: isCancelled ? 'cancelled' : 'failed', problem, ...(await this.tidy(steps, call)) };
      }
    }
  }

  /** The node may have put its copy in charge before it left, so only a person can choose the original. */
  private async awaitDestination(operation: Call): Promise<Partial<MoveRecord>> {
    const { jobRunner, membership } = this.context;
    const { from, handle, to } = this.move;
    const problem =
      `Node ${to} has left the cluster, and may have put its copy in charge. Bring it back. If it is gone for good, ` +
      `cancel the move, and the original on node ${from} is used again.`;
    await this.change(['activating'], { problem }, operation);
    return jobRunner.run({ kind: 'move', subject: handle }, operation, async ({ signal }) => {
      while (!membership.record(to) && !signal.aborted) await sleep(1000, signal).catch(() => undefined);
      if (!(operation.signal.reason instanceof Superseded)) operation.signal.throwIfAborted();
      return signal.aborted ? { state: 'undoing', isCancelled: true } : {};
    });
  }

  /** A node that was removed from the cluster is not waited for. What it has keeps its mark until it is back. */
  private async tidy(
    steps: readonly (readonly [string, 'stay' | 'discard'])[],
    call: Call,
  ): Promise<Partial<MoveRecord>> {
    const { membership, onNode, store } = this.context;
    const absent = [];
    for (const [node, method] of steps) {
      if (await membership.has(node, call.signal))
        await limited(call, (short) => onNode(node)[method](this.step(), short));
      else absent.push(node);
    }
    // An earlier leader's job would be listed as interrupted for a day.
    const jobs = Records.in(store, JOB_FORMAT);
    for (const { key, value } of await jobs.tagged(JOB_TAG, call.signal)) {
      if (value.job.kind === 'move' && value.job.subject === this.move.handle)
        await jobs.update(key, () => undefined, call.signal);
    }
    return absent.length > 0 ? { absent } : { absent: undefined, arrival: undefined, snapshots: undefined };
  }

  private async announce({ signal }: Call): Promise<void> {
    const { membership, moveOrchestrator, router } = this.context;
    const { arrival, to: node } = this.move;
    if (!arrival || !router) throw new Unavailable('The record of the move does not say what has arrived.');
    const { volume, snapshots, pool = '' } = arrival;
    const poolId = findPool(membership.record(node)?.pools ?? [], pool)?.id;
    await router.placements.save(volumeName(volume.name), { node, name: volume.name, volume, poolId }, signal);
    await moveOrchestrator?.follow(volume, signal);
    for (const snapshot of snapshots)
      await router.placements.save(
        snapshotName(snapshot.name),
        { node, name: snapshot.name, snapshot, poolId },
        signal,
      );
  }

  private step(): MoveStep {
    return { handle: this.move.handle, attempt: this.move.attempt };
  }

  /** Throws unless the move is still this one's, and in one of these states. */
  private async change(states: readonly MoveState[], fields: Partial<MoveRecord>, call: Call): Promise<void> {
    const { id, attempt, handle } = this.move;
    const change = (now: MoveRecord | undefined): MoveRecord => {
      if (now?.id === id && now.attempt === attempt && states.includes(now.state)) return { ...now, ...fields };
      throw new Unavailable(`The move of volume ${handle} has gone on without this step.`);
    };
    const changed = await withTimeout(ROUND_MS, call.signal, (signal) =>
      this.records.update(moveKey(handle), change, signal),
    );
    // Progress is written beside the steps, and its answer can come late.
    if (changed && !fields.progress) this.move = changed;
  }
}

function limited<T>(call: Call, work: (call: Call) => Promise<T>): Promise<T> {
  return withTimeout(STEP_MS, call.signal, (signal) => work(withSignal(call, signal)));
}
