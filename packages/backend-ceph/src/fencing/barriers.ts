import type { Call } from '@hawser/sdk';
import { sleep } from '@hawser/sdk/util';
import { type OsdMap, readOsdMap } from '../cluster/maps.js';
import { AsyncStat } from '../native/async-stat.js';
import { failedWith } from '../native/ceph-error.js';
import type { Connection } from '../native/connection.js';
import { Pool } from '../native/pool.js';
import { namesInEveryGroup } from './placement.js';
import { SharedQuery, SharedWork } from './shared-work.js';

/** Requests in flight for each pool. Pools share no limit, so that one which is stuck holds up no other. */
const IN_FLIGHT = 128;
const LONGEST_PAUSE_MS = 20;
/** By itself, librados looks for a new map only every five seconds, and only once a request is ten seconds old. */
const MAP_CHECK_MS = 200;

/**
 * Waits until OSDs have an OSD map, and so refuse the clients that it blocklists. OSDs get a new map at different times,
 * but none answers a request before it has the map that the request was sent with. So a barrier sends a request to
 * every placement group of a pool. It serves every fence whose map is no newer than its own.
 */
export class Barriers {
  private readonly maps: SharedQuery<OsdMap>;
  private readonly newest = new Map<Pool, { epoch: number; work: SharedWork<void> }>();
  private readonly names = new Map<Pool, { groups: number; names: Promise<string[]> }>();
  private readonly inFlight = new Set<AsyncStat>();
  private nextMapCheck = 0;

  constructor(private readonly connection: Connection) {
    this.maps = new SharedQuery(async (call) => {
      const map = await readOsdMap(connection, call);
      // In this order, every later request is sent with that map or a newer one.
      await connection.waitForLatestMap(call);
      return map;
    });
  }

  /** A map that has every change which the monitors confirmed before this call. */
  currentMap(call: Call): Promise<OsdMap> {
    return call.step('fetching the OSD map', () => this.maps.ask(call));
  }

  /** Resolves once the OSDs of these pools have `map`, which must come from `currentMap`. */
  async pass(map: OsdMap, pools: readonly number[], namespace: string, call: Call): Promise<void> {
    // If one pool fails, this call must stop counting as a waiter for the others.
    const returned = new AbortController();
    const signal = AbortSignal.any([call.signal, returned.signal]);
    const passPool = async (id: number, groups: number): Promise<void> => {
      const pool = await Pool.open(this.connection, id, namespace, call);
      if (!pool) return;
      await call.step(`waiting for the OSDs of pool ${pool.name}`, () =>
        this.barrierFor(pool, map.epoch, groups, call).join(signal),
      );
    };
    const entries = map.pools.filter(({ pool }) => pools.includes(pool));
    await Promise.all(entries.map(({ pool, pg_num: groups }) => passPool(pool, groups))).finally(() => {
      returned.abort();
    });
  }

  private barrierFor(pool: Pool, epoch: number, groups: number, { log }: Call): SharedWork<void> {
    const newest = this.newest.get(pool);
    if (newest && newest.epoch >= epoch && newest.work.isJoinable) return newest.work;
    const work = new SharedWork(log, (call) =>
      this.connection.keepOpen(async () => this.reachAll(pool, await this.namesIn(pool, groups), call)),
    );
    this.newest.set(pool, { epoch, work });
    return work;
  }

  private namesIn(pool: Pool, groups: number): Promise<string[]> {
    const known = this.names.get(pool);
    const names = known?.groups === groups ? known.names : namesInEveryGroup(pool.namespace, groups);
    this.names.set(pool, { groups, names });
    return names;
  }

  /** A request to a silent OSD stays in flight, and librados sends it to the next one when a new map names that. */
  private async reachAll(pool: Pool, names: readonly string[], call: Call): Promise<void> {
    const [unsent, sent] = [[...names], new Set<AsyncStat>()];
    const release = (stat: AsyncStat): void => {
      sent.delete(stat);
      this.inFlight.delete(stat);
      stat.release();
    };
    try {
      for (let pause = 1; unsent.length + sent.size > 0; pause = Math.min(pause * 2, LONGEST_PAUSE_MS)) {
        call.signal.throwIfAborted();
        for (const name of unsent.splice(0, this.roomIn(pool))) {
          const stat = new AsyncStat(pool, name);
          sent.add(stat);
          this.inFlight.add(stat);
        }
        if (pause === LONGEST_PAUSE_MS) this.checkForNewMap(call);
        await sleep(pause, call.signal);
        for (const stat of sent) {
          const result = stat.poll();
          if (result === undefined) continue;
          release(stat);
          if (!this.isAnswer(result, pool)) unsent.push(stat.object);
          pause = 1;
        }
      }
    } finally {
      sent.forEach(release);
    }
  }

  private roomIn(pool: Pool): number {
    return IN_FLIGHT - [...this.inFlight].filter((stat) => stat.pool === pool).length;
  }

  /** False after a time-out. An OSD checks the user's rights only once it has the map, so a denial counts. */
  private isAnswer(result: number, pool: Pool): boolean {
    if (result === 0) return true;
    const error = this.connection.errorOf(result, `waiting for the OSDs of pool ${pool.name}`);
    if (!failedWith(error, 'ENOENT', 'EPERM', 'ETIMEDOUT')) throw error;
    return !failedWith(error, 'ETIMEDOUT');
  }

  /** Not awaited, since the OSDs may answer while the monitors do not. */
  private checkForNewMap(call: Call): void {
    if (performance.now() < this.nextMapCheck) return;
    this.nextMapCheck = Infinity;
    void this.connection
      .waitForLatestMap(call)
      .catch(() => undefined)
      .then(() => (this.nextMapCheck = performance.now() + MAP_CHECK_MS));
  }
}
