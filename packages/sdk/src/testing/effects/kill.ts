import { createHook } from 'node:async_hooks';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { setImmediate } from 'node:timers/promises';
import { LOCK_TAKEN } from '../../host/file-lock.js';
import { abortable, withTimeout } from '../../util/time.js';
import { type Effect, type Interceptor, currentInterceptor, intercepted } from './interception.js';

/** A moment just before or just after an effect. */
export interface KillPoint {
  /** The same each time that the same code does the same thing, as in a poll or in another run. */
  readonly key: string;
  /** How many different points the operation passed before it. */
  readonly index: number;
  /** Such as "after `losetup --find`". */
  readonly where: string;
  /** It lies in a method that changes nothing, so it is the same point in whichever operation. */
  readonly reads: boolean;
}

const READING_METHOD = /^(get|list|describe|locate|resolve|available|check|identify)/;
const STACK_FRAMES = 12;
const UNWIND_MS = 5000;

const never = <T>(): Promise<T> => new Promise(() => undefined);

/**
 * Ends one operation as `kill -9` would: the effect's promise never settles, so no `catch` and no `finally` runs. The
 * locks of `tryLock` are given up, as the kernel would.
 */
export class Killer implements Interceptor {
  /** The points that the operation has passed, each once. */
  readonly points: KillPoint[] = [];
  private state: 'alive' | 'ended' | 'dead' | 'unwinding' = 'alive';
  /** The last point, while the operation has done nothing since. The next one is then no new point. */
  private standing: { phase: 'before' | 'after' } | undefined;
  private readonly underWay = new Set<Promise<unknown>>();
  private readonly methods: Promise<unknown>[] = [];
  private die: (point: KillPoint) => void = () => undefined;

  /**
   * A back end that keeps connections may have something open in them, which would close with its process. So where
   * such a back end is killed at a step, the step throws, and so does every effect after it.
   */
  constructor(
    private readonly isFatal: (point: KillPoint) => boolean,
    private readonly keepsConnections: boolean,
  ) {}

  /** Returns where the work was killed, or `undefined` if it ended first. */
  async run(work: () => Promise<unknown>): Promise<KillPoint | undefined> {
    const unlocks: (() => Promise<void>)[] = [];
    const onLock = (unlock: unknown): void => {
      if (currentInterceptor() === this) unlocks.push(unlock as () => Promise<void>);
    };
    const files = createHook({
      init: (_id, type) => {
        if (type.startsWith('FSREQ') && currentInterceptor() === this) this.standing = undefined;
      },
    });
    subscribe(LOCK_TAKEN, onLock);
    files.enable();
    try {
      const death = new Promise<KillPoint>((resolve) => (this.die = resolve));
      const point = await Promise.race([death, intercepted(this, work).then(() => undefined)]);
      if (!point) return undefined;
      await Promise.allSettled(this.underWay);
      if (this.state === 'unwinding') {
        const unwound = Promise.allSettled(this.methods);
        await withTimeout(UNWIND_MS, undefined, (signal) => abortable(unwound, signal)).catch(() => undefined);
      }
      await Promise.allSettled(unlocks.map((unlock) => unlock()));
      return point;
    } finally {
      if (this.state === 'alive') this.state = 'ended';
      files.disable();
      unsubscribe(LOCK_TAKEN, onLock);
    }
  }

  async intercept<T>(effect: Effect<T>, method: string | undefined): Promise<T> {
    if (this.state === 'ended') return effect.perform();
    const reads = READING_METHOD.test(method ?? '');
    // Names, ids and device numbers differ from run to run.
    const key = `${method ?? ''} ${effect.text.replace(/[\w-]*\d[\w-]*/g, '#')} ${reads ? '' : callSite()}`;
    if (!this.survives('before', effect, key, reads)) return this.afterDeath();
    const outcome = effect.perform();
    if (effect.kind !== 'step') this.underWay.add(outcome);
    await Promise.allSettled([outcome]);
    this.underWay.delete(outcome);
    return this.survives('after', effect, key, reads) ? outcome : this.afterDeath();
  }

  /** The engine never hears from a method that was killed. */
  async returning<T>(outcome: Promise<T>): Promise<T> {
    this.methods.push(outcome);
    await Promise.allSettled([outcome]);
    return this.isDead() ? never() : outcome;
  }

  private isDead(): boolean {
    return this.state === 'dead' || this.state === 'unwinding';
  }

  private survives(phase: 'before' | 'after', effect: Effect<unknown>, identity: string, reads: boolean): boolean {
    if (this.state !== 'alive') return !this.isDead();
    const key = `${phase} ${identity}`;
    const isNew = phase === 'before' ? !this.standing : effect.kind !== 'step' || this.standing?.phase !== 'after';
    if (isNew || phase === 'before') this.stand(phase, phase === 'after' && effect.kind === 'request');
    if (!isNew || this.points.some((point) => point.key === key)) return true;
    const point = { key, index: this.points.length, where: `${phase} ${effect.description}`, reads };
    this.points.push(point);
    if (!this.isFatal(point)) return true;
    this.state = this.keepsConnections && effect.kind === 'step' ? 'unwinding' : 'dead';
    this.die(point);
    return false;
  }

  /** No I/O can finish until the event loop turns. Reading an answer takes turns too, but changes nothing. */
  private stand(phase: 'before' | 'after', readsAnswer: boolean): void {
    const standing = (this.standing = { phase });
    if (readsAnswer) return;
    process.nextTick(() => {
      if (this.standing === standing) this.standing = undefined;
    });
  }

  private async afterDeath(): Promise<never> {
    if (this.state === 'dead') return never();
    // A loop that retries at once must not keep the event loop from turning.
    await setImmediate();
    throw new Error('The process was killed.');
  }
}

/** Tells apart two effects that look alike, such as the calls of an RPC protocol. */
function callSite(): string {
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = Infinity;
  const { stack = '' } = new Error();
  Error.stackTraceLimit = stackTraceLimit;
  // Node's own frames say only what woke the code up.
  return stack
    .split('\n')
    .filter((frame) => !frame.includes('node:'))
    .slice(0, STACK_FRAMES)
    .join();
}
