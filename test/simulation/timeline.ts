import { Random } from './random.js';

/** What any schedule has: its choices, its store, its history, and the faults that last. */
export class Timeline {
  readonly random;
  /** The faults that are not repaired yet. */
  faults = 0;
  private readonly history = [];
  private repaired;

  constructor(
    seed,
    readonly api,
  ) {
    this.random = new Random(seed);
    // The engine varies its back-offs.
    const jitter = new Random(~seed);
    Math.random = () => jitter.next();
  }

  trace(line) {
    this.history.push([performance.now(), line]);
  }

  describe() {
    return this.history.map(([at, line]) => `${(at / 1000).toFixed(3)} ${line}`).join('\n');
  }

  /** Begins a fault, and after `ms` runs what `begin` returned. */
  inject(what, ms, begin) {
    this.trace(`FAULT: ${what}, for ${ms} ms.`);
    const repair = begin();
    this.faults += 1;
    setTimeout(() => {
      this.trace(`REPAIRED: ${what}.`);
      repair();
      this.faults -= 1;
      this.repaired?.resolve();
      this.repaired = undefined;
      this.afterRepair();
    }, ms);
  }

  nextRepair() {
    if (!this.repaired) {
      const repaired = (this.repaired = {});
      repaired.promise = new Promise((resolve) => (repaired.resolve = resolve));
    }
    return this.repaired.promise;
  }

  protected afterRepair() {
    this.api.catchUp();
  }
}
