import { AsyncLocalStorage } from 'node:async_hooks';
import type { Call } from '../contracts/call.js';
import { type Command, type Executor, ProcessExecutor, type RunOptions, type RunResult } from '../host/executor.js';

/** An operation that is going to be killed. */
interface Victim {
  /** How many points it has yet to reach. */
  remaining: number;
  /** Nothing but commands has happened since the last point. */
  justRan: boolean;
  readonly die: (where: string) => void;
}

/**
 * An executor that ends an operation as `kill -9` would: the command's promise never settles, so no `catch` and no
 * `finally` gets to tidy up. The points where it can do so are just before and just after each command.
 */
export class Killer implements Executor {
  private readonly real = new ProcessExecutor();
  private readonly victims = new AsyncLocalStorage<Victim>();
  private readonly running = new Set<Promise<unknown>>();

  /** Runs `work` up to its `point`th point, counted from 1. Says where that was, or nothing if the work ended first. */
  async killAt(point: number, work: () => Promise<unknown>): Promise<string | undefined> {
    let die!: Victim['die'];
    const death = new Promise<string>((resolve) => (die = resolve));
    const victim = { remaining: point, justRan: false, die };
    const where = await Promise.race([death, this.victims.run(victim, work).then(() => undefined)]);
    if (where === undefined) victim.remaining = Infinity;
    await Promise.allSettled(this.running);
    return where;
  }

  async run(command: Command, call: Call, options?: RunOptions): Promise<RunResult> {
    const victim = this.victims.getStore();
    if (!victim) return this.real.run(command, call, options);
    // The other arguments may be mount options, which CSI counts as sensitive.
    const name = command.slice(0, 2).join(' ');
    if (!victim.justRan || victim.remaining <= 0) await pass(victim, `before \`${name}\``);
    const result = this.real.run(command, call, options);
    this.running.add(result);
    await Promise.allSettled([result]);
    this.running.delete(result);
    await pass(victim, `after \`${name}\``);
    // Until the event loop turns, no other I/O can finish, and "before the next command" is this very point again.
    victim.justRan = true;
    process.nextTick(() => (victim.justRan = false));
    return result;
  }
}

function pass(victim: Victim, where: string): Promise<void> {
  victim.remaining -= 1;
  if (victim.remaining > 0) return Promise.resolve();
  victim.die(where);
  return new Promise(() => undefined);
}
