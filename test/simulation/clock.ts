const RealDate = Date;

class Timer {
  /** Its place in the heap, or -1. */
  index = -1;
  at = 0;
  order = 0;

  constructor(
    readonly callback: () => void,
    readonly repeatMs?: number,
  ) {}

  unref() {
    return this;
  }

  isBefore(other: Timer) {
    return this.at < other.at || (this.at === other.at && this.order < other.order);
  }
}

/** Timers in a binary heap. Those that are due at the same time fire in the order in which they were set. */
class Clock {
  now = 0;
  private readonly heap: Timer[] = [];
  private added = 0;

  add(timer: Timer, ms = 0) {
    timer.at = this.now + Math.max(Math.floor(ms), 0);
    timer.order = this.added++;
    this.sift(timer, this.heap.push(timer) - 1);
    return timer;
  }

  remove(timer?: Timer) {
    if (!timer || timer.index < 0 || this.heap[timer.index] !== timer) return;
    const last = this.heap.pop();
    if (last !== timer) this.sift(last, timer.index);
    timer.index = -1;
  }

  fireNext() {
    const timer = this.heap[0];
    if (!timer) throw new Error('The schedule is stuck: it has not ended, and no timer is set.');
    this.remove(timer);
    this.now = timer.at;
    if (timer.repeatMs !== undefined) this.add(timer, timer.repeatMs);
    timer.callback();
  }

  /** Moves a timer up or down from `index` to where it belongs. */
  private sift(timer: Timer, index: number) {
    const { heap } = this;
    for (;;) {
      let next = (index - 1) >> 1;
      if (index === 0 || !timer.isBefore(heap[next])) {
        next = 2 * index + 1;
        if (next + 1 < heap.length && heap[next + 1].isBefore(heap[next])) next += 1;
        if (next >= heap.length || !heap[next].isBefore(timer)) break;
      }
      (heap[index] = heap[next]).index = index;
      index = next;
    }
    (heap[index] = timer).index = index;
  }
}

let clock = new Clock();

const VIRTUAL = {
  setTimeout: (callback, ms) => clock.add(new Timer(callback), ms),
  setInterval: (callback, ms) => clock.add(new Timer(callback, ms), ms),
  clearTimeout: (timer) => clock.remove(timer),
  clearInterval: (timer) => clock.remove(timer),
  performance: { now: () => clock.now },
  Date: class extends RealDate {
    static now = () => clock.now;

    constructor(time = clock.now) {
      super(time);
    }
  },
};

/** Replaces the process's clock for good: putting it back after each schedule would undo V8's optimisations. */
export function installClock() {
  for (const [name, value] of Object.entries(VIRTUAL)) Object.defineProperty(globalThis, name, { value });
}

/** Time starts at zero, and passes only while everything waits for it. */
export async function onVirtualClock(play) {
  clock = new Clock();
  let over = false;
  const played = play().finally(() => (over = true));
  played.catch(() => undefined);
  // `_tickCallback` runs all that can run without the clock, as Node.js does between two timers, and is far cheaper than
  // a turn of the event loop. It does nothing inside a promise's callback, hence the `setImmediate`.
  await new Promise((resolve) =>
    setImmediate(() => {
      for (process._tickCallback(); !over; process._tickCallback()) clock.fireNext();
      resolve();
    }),
  );
  return played;
}
