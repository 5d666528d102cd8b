import { AsyncLocalStorage } from 'node:async_hooks';
import type { Call } from '../contracts/call.js';
import { type Command, type Executor, ProcessExecutor, type RunOptions, type RunResult } from '../host/executor.js';

/** An operation that is going to be killed. */
interface Target {
  /** How many more kill points it reaches, counting the one where it is killed. */
  remaining: number;
  /** A command has just ended, and no other I/O has finished since. */
  justRan: boolean;
  readonly die: (where: string) => void;
}

/**
 * An executor that ends an operation as `kill -9` would: the command's promise never settles, so no `catch` and no
 * `finally` runs. The kill points are just before and just after each command.
 */
export class InterruptingExecutor implements Executor {
  private readonly real = new ProcessExecutor();
  private readonly targets = new AsyncLocalStorage<Target>();
  private readonly running = new Set<Promise<unknown>>();

  /**
   * Runs `work` up to its `point`th point, counted from 1. Returns where that was, or `undefined` if the work ended
   * first.
   */
  async killAt(point: number, work: () => Promise<unknown>): Promise<string | undefined> {
    let die!: Target['die'];
    const death = new Promise<string>((resolve) => (die = resolve));
    const target = { remaining: point, justRan: false, die };
    const where = await Promise.race([death, this.targets.run(target, work).then(() => undefined)]);
    if (where === undefined) target.remaining = Infinity;
    await Promise.allSettled(this.running);
    return where;
  }

  async run(command: Command, call: Call, options?: RunOptions): Promise<RunResult> {
    const target = this.targets.getStore();
    if (!target) return this.real.run(command, call, options);
    // The other arguments may be mount options, which CSI counts as sensitive.
    const name = command.slice(0, 2).join(' ');
    if (!target.justRan || target.remaining <= 0) await reachKillPoint(target, `before \`${name}\``);
    const result = this.real.run(command, call, options);
    this.running.add(result);
    await Promise.allSettled([result]);
    this.running.delete(result);
    await reachKillPoint(target, `after \`${name}\``);
    // Until the event loop turns, no other I/O can finish, and "before the next command" is the same point.
    target.justRan = true;
    process.nextTick(() => (target.justRan = false));
    return result;
  }
}

function reachKillPoint(target: Target, where: string): Promise<void> {
  target.remaining -= 1;
  if (target.remaining > 0) return Promise.resolve();
  target.die(where);
  return new Promise(() => undefined);
}
