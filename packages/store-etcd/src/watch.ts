import { type Logger, messageOf } from '@hawser/sdk';
import type { Entry, Query } from '@hawser/sdk/store';
import { Loop, backOff, sleep } from '@hawser/sdk/util';
import type { Etcd } from './etcd.js';
import type { Records } from './records.js';

const MAX_BACK_OFF_MS = 3000;

/** Follows one query. After any break it lists again, which also covers compaction and a restore from backup. */
export class Watch {
  private readonly revisions = new Map<string, string>();

  constructor(
    private readonly etcd: Etcd,
    private readonly records: Records,
    private readonly query: Query,
    private readonly listener: (key: string, entry: Entry | undefined) => void,
    private readonly log: Logger,
  ) {}

  /** Resolves once every match has been reported, or at the abort. */
  start(signal: AbortSignal): Promise<void> {
    const { log } = this;
    const { collection } = this.query;
    return new Promise((resolve) => {
      const loop: Loop = new Loop({ name: `listing ${collection}`, log, maxBackOffMs: MAX_BACK_OFF_MS }, async () => {
        const revision = await this.relist(signal);
        resolve();
        // Every watch ends in an error. Catching it resets the back-off, which should grow only while listing fails.
        await this.follow(revision, signal).catch((error: unknown) => {
          signal.throwIfAborted();
          log.warn(`The watch on ${collection} broke, and will be renewed.`, { error: messageOf(error) });
        });
        await sleep(backOff(1, MAX_BACK_OFF_MS), signal);
        loop.trigger();
      });
      void loop.run(signal).finally(resolve);
    });
  }

  private async relist(signal: AbortSignal): Promise<string> {
    const { entries, revision } = await this.records.list(this.query, signal);
    this.report(this.revisions.keys(), entries);
    return revision;
  }

  private async follow(revision: string, signal: AbortSignal): Promise<void> {
    for await (const events of this.etcd.changes(this.records.rangeOf(this.query), revision, signal)) {
      const latest = new Map(events.map((event) => [this.records.recordKeyOf(this.query, event.kv), event]));
      const written = [...latest.values()].filter(({ type }) => type === 'Put').map(({ kv }) => kv);
      this.report(latest.keys(), await this.records.resolve(this.query, written, signal));
    }
  }

  /** Reports the changed `entries`, and reports as deleted each of `keys` that has no entry. */
  private report(keys: Iterable<string>, entries: readonly Entry[]): void {
    const gone = new Set(keys);
    for (const { key } of entries) gone.delete(key);
    for (const key of gone) if (this.revisions.delete(key)) this.notify(key, undefined);
    for (const entry of entries) {
      if (this.revisions.get(entry.key) === entry.revision) continue;
      this.revisions.set(entry.key, entry.revision);
      this.notify(entry.key, entry);
    }
  }

  private notify(key: string, entry: Entry | undefined): void {
    try {
      this.listener(key, entry);
    } catch (error) {
      this.log.error(`A listener for ${this.query.collection} failed.`, { key, error: messageOf(error) });
    }
  }
}
