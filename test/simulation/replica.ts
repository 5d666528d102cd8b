import { Unavailable } from '@hawser/sdk';
import { RETRY_MS } from './kubelet.js';
import { Outage, wait } from './process.js';

/** A client may take this long to give up a connection that has gone quiet. */
const STRANDED_MS = 45_000;

/** One of the API servers in front of the same records. When it stops, nothing tells its clients. */
export class Replica {
  readonly down = new Outage();
  /** A paused one serves its requests when it wakes, long after their senders have given up. */
  private isPaused = false;

  constructor(private readonly world) {}

  /** Returns the function that starts it again. */
  stop(how: 'dies' | 'is paused') {
    const { world } = this;
    const { random } = world;
    this.isPaused = how === 'is paused';
    for (const { host, stranded, renewedAt } of world.kubelets.filter(() => random.chance(0.5))) {
      const leftMs = STRANDED_MS - RETRY_MS - (performance.now() - renewedAt);
      const ms = random.between(0, Math.max(leftMs, 0));
      world.inject(`kubelet on ${host.node} is stranded`, ms, () => stranded.begin());
    }
    for (const { processes } of world.machines) {
      for (const { name, deaf } of [...processes.values()].filter(({ server }) => server === this))
        world.inject(`${name} has deaf watches`, random.between(5000, STRANDED_MS), () => deaf.begin());
    }
    return this.down.begin();
  }

  /** A request while it is down. The sender times out and connects again, perhaps to this one. */
  async hang(process) {
    const { random, servers } = this.world;
    const timedOut = wait(random.between(5000, 15_000)).then(() => {
      if (process.server === this) process.server = random.pick(servers);
    });
    if (!this.isPaused) await timedOut;
    else while (this.down.on) await this.world.nextRepair();
    await process.scheduled();
    if (!this.isPaused) throw new Unavailable('The API server did not answer.');
  }
}
