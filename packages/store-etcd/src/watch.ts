import { type Logger, messageOf } from '@hawser/sdk';
import type { Entry, Query } from '@hawser/sdk/store';
import { backOff, sleep } from '@hawser/sdk/util';
import type { Etcd } from './etcd.js';
import type { Records } from './records.js';

const LONGEST_PAUSE_MS = 3000;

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
    return new Promise((resolve) => void this.run(resolve, signal).finally(resolve));
  }

  private async run(listed: () => void, signal: AbortSignal): Promise<void> {
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        const revision = await this.relist(signal);
        listed();
        failures = 1;
        await this.follow(revision, signal);
      } catch (error) {
        this.complain(error, signal);
      }
      await sleep(backOff(failures, LONGEST_PAUSE_MS), signal).catch(() => undefined);
    }
  }

  private async relist(signal: AbortSignal): Promise<string> {
    const { entries, revision } = await this.records.list(this.query, signal);
    this.report(this.revisions.keys(), entries);
    return revision;
  }

  private async follow(revision: string, signal: AbortSignal): Promise<void> {
    for await (const events of this.etcd.changes(this.records.rangeOf(this.query), revision, signal)) {
      const latest = new Map(events.map((event) => [this.records.keyIn(this.query, event.kv), event]));
      const written = [...latest.values()].filter(({ type }) => type === 'Put').map(({ kv }) => kv);
      this.report(latest.keys(), await this.records.resolve(this.query, written, signal));
    }
  }

  /** Of the keys that were looked at, those without an entry are gone. */
  private report(keys: Iterable<string>, entries: readonly Entry[]): void {
    const gone = new Set(keys);
    for (const { key } of entries) gone.delete(key);
    for (const key of gone) if (this.revisions.delete(key)) this.tell(key, undefined);
    for (const entry of entries) {
      if (this.revisions.get(entry.key) === entry.revision) continue;
      this.revisions.set(entry.key, entry.revision);
      this.tell(entry.key, entry);
    }
  }

  private tell(key: string, entry: Entry | undefined): void {
    try {
      this.listener(key, entry);
    } catch (error) {
      this.log.error(`A listener for ${this.query.collection} failed.`, { key, error: messageOf(error) });
    }
  }

  private complain(error: unknown, signal: AbortSignal): void {
    if (signal.aborted) return;
    this.log.warn(`The watch on ${this.query.collection} broke, and will be renewed.`, { error: messageOf(error) });
  }
}
