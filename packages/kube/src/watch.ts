import { type Logger, messageOf } from '@hawser/sdk';
import { backOff, sleep } from '@hawser/sdk/util';
import type { KubeClient, Selector } from './client.js';
import { Expired } from './failures.js';
import { type KubeObject, type Resource, type Stored, keyOf } from './resource.js';

/** `object` is `undefined` once it is deleted or no longer matches, and `previous` when it is new. */
export type WatchListener<T extends KubeObject> = (
  key: string,
  object: Stored<T> | undefined,
  previous: Stored<T> | undefined,
) => void;

/** What to watch. */
export interface WatchOptions<T extends KubeObject> extends Selector {
  readonly log: Logger;
  /** Cuts an object down before it is kept. Never `replace` what was trimmed. `managedFields` always goes. */
  readonly trim?: (object: Stored<T>) => Stored<T>;
  /** How long one request lasts: 30 by default. A connection that went quiet is noticed a quarter of this later. */
  readonly renewSeconds?: number;
}

const LONGEST_PAUSE_MS = 5000;

/** A copy of the matching objects that follows the cluster through restarts, expiry and dead connections. */
export class Watch<T extends KubeObject> {
  private readonly objects = new Map<string, Stored<T>>();
  private readonly listeners: WatchListener<T>[] = [];
  private version: string | undefined;

  constructor(
    private readonly client: KubeClient,
    private readonly resource: Resource<T>,
    private readonly options: WatchOptions<T>,
  ) {}

  /** Listeners hear of each object at the start, then of changes. States may be skipped, but never the latest. */
  onChange(listener: WatchListener<T>): this {
    this.listeners.push(listener);
    return this;
  }

  /** Watches until the signal aborts. Resolves once the copy is complete, however long that takes, or at the abort. */
  start(signal: AbortSignal): Promise<void> {
    return new Promise((resolve) => void this.run(resolve, signal).finally(resolve));
  }

  /** By `keyOf` its metadata. The copy may lag, so confirm with the client before doing what cannot be undone. */
  get(key: string): Stored<T> | undefined {
    return this.objects.get(key);
  }

  /** Every object in the copy. They are shared: do not change them. */
  list(): Stored<T>[] {
    return [...this.objects.values()];
  }

  private async run(listed: () => void, signal: AbortSignal): Promise<void> {
    for (let failures = 0; !signal.aborted;) {
      let began = Infinity;
      try {
        this.version ??= await this.relist(signal);
        listed();
        began = performance.now();
        await this.follow(this.version, signal);
      } catch (error) {
        if (error instanceof Expired) this.version = undefined;
        else this.complain(error, signal);
      }
      // A watch that ends at once, even cleanly, must not be renewed in a tight loop.
      failures = performance.now() - began > 900 ? 0 : failures + 1;
      if (failures > 0) await sleep(backOff(failures, LONGEST_PAUSE_MS), signal).catch(() => undefined);
    }
  }

  /** Listeners are told only once the copy is whole, and only of what differs. */
  private async relist(signal: AbortSignal): Promise<string> {
    const found = new Map<string, Stored<T>>();
    let version = '';
    for await (const page of this.client.pages(this.resource, this.options, signal)) {
      for (const object of page.items) found.set(keyOf(object.metadata), this.trim(object));
      version = page.metadata.resourceVersion;
    }
    const before = new Map(this.objects);
    this.objects.clear();
    for (const [key, object] of found) this.objects.set(key, object);
    for (const key of new Set([...before.keys(), ...found.keys()])) {
      const [object, previous] = [found.get(key), before.get(key)];
      if (object?.metadata.resourceVersion !== previous?.metadata.resourceVersion) this.tell(key, object, previous);
    }
    return version;
  }

  private follow(resourceVersion: string, signal: AbortSignal): Promise<void> {
    return this.client.stream(
      this.resource,
      this.options,
      { resourceVersion, seconds: this.options.renewSeconds ?? 30 },
      ({ type, object }) => {
        this.version = object.metadata.resourceVersion;
        if (type === 'BOOKMARK' || signal.aborted) return;
        const key = keyOf(object.metadata);
        const previous = this.objects.get(key);
        if (type === 'DELETED') this.objects.delete(key);
        else this.objects.set(key, this.trim(object));
        this.tell(key, this.objects.get(key), previous);
      },
      signal,
    );
  }

  private trim(object: Stored<T>): Stored<T> {
    object.metadata.managedFields = undefined;
    return this.options.trim?.(object) ?? object;
  }

  private tell(...change: Parameters<WatchListener<T>>): void {
    for (const listener of this.listeners) {
      try {
        listener(...change);
      } catch (error) {
        const fields = { key: change[0], error: messageOf(error) };
        this.options.log.error(`A listener for ${this.resource.plural} failed.`, fields);
      }
    }
  }

  private complain(error: unknown, signal: AbortSignal): void {
    if (signal.aborted) return;
    this.options.log.warn(`The watch on ${this.resource.plural} broke, and will be renewed.`, {
      error: messageOf(error),
    });
  }
}
