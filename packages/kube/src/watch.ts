import { type Logger, Unavailable, messageOf } from '@hawser/sdk';
import { Loop } from '@hawser/sdk/util';
import type { KubeClient, Selector } from './client.js';
import { Expired } from './errors.js';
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
  /** Drops fields before an object is cached. Never `replace` a trimmed object. `managedFields` is always dropped. */
  readonly trim?: (object: Stored<T>) => Stored<T>;
  /** How long one request lasts: 30 by default. A connection that went quiet is noticed a quarter of this later. */
  readonly renewSeconds?: number;
}

const MAX_BACK_OFF_MS = 5000;
const MIN_WATCH_MS = 900;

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

  /**
   * Listeners are called for each object at the start, then for each change. States may be skipped, but never the
   * latest.
   */
  onChange(listener: WatchListener<T>): this {
    this.listeners.push(listener);
    return this;
  }

  /** Watches until the signal aborts. Resolves once the copy is complete, however long that takes, or at the abort. */
  start(signal: AbortSignal): Promise<void> {
    const settings = { name: `watching ${this.resource.plural}`, log: this.options.log, maxBackOffMs: MAX_BACK_OFF_MS };
    return new Promise((resolve) => {
      const loop: Loop = new Loop(settings, async () => {
        this.version ??= await this.relist(signal);
        resolve();
        await this.watchOnce(this.version, signal);
        loop.trigger();
      });
      void loop.run(signal).finally(resolve);
    });
  }

  /** By `keyOf` its metadata. The copy may lag, so confirm with the client before any step that cannot be undone. */
  get(key: string): Stored<T> | undefined {
    return this.objects.get(key);
  }

  /** Every object in the copy. They are shared: do not change them. */
  list(): Stored<T>[] {
    return [...this.objects.values()];
  }

  /** Makes one watch request. If that ends at once, even cleanly, this throws, so that the loop backs off. */
  private async watchOnce(version: string, signal: AbortSignal): Promise<void> {
    const began = performance.now();
    const endedAtOnce = (): boolean => performance.now() - began <= MIN_WATCH_MS;
    try {
      await this.follow(version, signal);
    } catch (error) {
      if (error instanceof Expired) this.version = undefined;
      if (signal.aborted || endedAtOnce()) throw error;
      if (error instanceof Expired) return;
      this.options.log.warn(`The watch on ${this.resource.plural} broke, and will be renewed.`, {
        error: messageOf(error),
      });
    }
    if (endedAtOnce()) throw new Unavailable('The API server ended the watch at once.');
  }

  /** Listeners are called only once the copy is complete, and only for objects that changed. */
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
      if (object?.metadata.resourceVersion !== previous?.metadata.resourceVersion) this.notify(key, object, previous);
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
        this.notify(key, this.objects.get(key), previous);
      },
      signal,
    );
  }

  private trim(object: Stored<T>): Stored<T> {
    object.metadata.managedFields = undefined;
    return this.options.trim?.(object) ?? object;
  }

  private notify(...change: Parameters<WatchListener<T>>): void {
    for (const listener of this.listeners) {
      try {
        listener(...change);
      } catch (error) {
        const fields = { key: change[0], error: messageOf(error) };
        this.options.log.error(`A listener for ${this.resource.plural} failed.`, fields);
      }
    }
  }
}
