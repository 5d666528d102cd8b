import { Unavailable } from '@hawser/sdk';
import { abortable } from '@hawser/sdk/util';

export const wait = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const SATURATED_MS = 8000;
const never = () => new Promise(() => undefined);

/** Something that is down for as long as any of several overlapping faults lasts. */
export class Outage {
  private reasons = 0;

  get on() {
    return this.reasons > 0;
  }

  /** Returns the function that ends this reason. */
  begin() {
    this.reasons += 1;
    return () => (this.reasons -= 1);
  }
}

/** One run of `hawser serve`. Each of its effects goes through `step`, which injects the faults. */
export class Process {
  dead = false;
  engine;
  /** Fires at the step that brings `countdown` to zero, before or after its effect. */
  armedFault;
  readonly paused = new Outage();
  /** Its watches fall behind. */
  readonly deaf = new Outage();
  /** Which of several API servers it is connected to. */
  server;
  private readonly pendingCalls = new Set<() => void>();

  constructor(
    readonly world,
    readonly host,
    readonly name,
  ) {}

  get stopped() {
    return this.paused.on || this.host.frozen.on;
  }

  kill() {
    this.dead = true;
    for (const failCall of this.pendingCalls) failCall();
    // Nothing that it does has an effect any more. This only ends its timers.
    void this.engine?.stop(0);
  }

  /** A call from kubelet or a user, which fails when the process dies. */
  call(work, part = 'mounts') {
    return new Promise((resolve, reject) => {
      const failCall = () => reject(new Unavailable('The driver is not running.'));
      if (this.dead || !this.engine) return failCall();
      this.pendingCalls.add(failCall);
      work(this.engine[part])
        .then(resolve, reject)
        .finally(() => this.pendingCalls.delete(failCall));
    });
  }

  /** A request to the API server. Its caller can give up, and it may take effect all the same. */
  ask(name, signal, effect, routine = false) {
    if (signal.aborted) return Promise.reject(signal.reason);
    const isWell = !this.dead && !this.stopped && !this.host.saturated?.on && !this.server?.down.on;
    const isImmediate = routine && isWell && this.host.reaches('api');
    return isImmediate ? Promise.resolve(effect()) : abortable(this.step(name, 'api', effect, routine), signal);
  }

  async step(name, target: 'api' | 'storage' | 'host', effect, routine = false) {
    const { random } = this.world;
    const armedFault = !routine && this.armedFault && --this.armedFault.countdown === 0 ? this.armedFault : undefined;
    if (target !== 'host' && random.chance(0.25)) await wait(random.between(1, 40));
    if (armedFault?.when === 'before') await armedFault.fire(name, this);
    await this.scheduled();
    if (target === 'api' && this.server?.down.on) await this.server.hang(this);
    if (!this.host.reaches(target)) {
      // A refusal comes at once; a cut link is found out by a time-out.
      await wait(random.chance(0.5) ? 5 : 10_000);
      await this.running();
      throw new Unavailable(`The ${target} cannot be reached.`);
    }
    const result = effect();
    if (!routine) this.world.trace(`${this.name}: ${name}`);
    if (armedFault?.when === 'after') await armedFault.fire(name, this);
    await this.running();
    return result;
  }

  /** Resolves once it gets a CPU. */
  scheduled() {
    if (!this.host.saturated?.on) return this.running();
    return wait(this.world.random.between(0, SATURATED_MS)).then(() => this.running());
  }

  private running() {
    return this.stopped || this.dead ? this.resumed() : undefined;
  }

  private async resumed() {
    while (this.stopped && !this.dead) await this.world.nextRepair();
    if (this.dead) await never();
  }
}
