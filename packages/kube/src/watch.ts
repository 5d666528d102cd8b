import type { Logger } from '@hawser/sdk';
import type { KubeClient, Selector } from './client.js';
import { Reflector, callListener } from './reflector.js';
import { type KubeObject, type Resource, type Stored, keyOf } from './resource.js';
import { shareEqualParts } from './sharing.js';

/** `object` is `undefined` once it is deleted or no longer matches, and `previous` when it is new. */
export type WatchListener<T extends KubeObject> = (
  key: string,
  object: Stored<T> | undefined,
  previous: Stored<T> | undefined,
) => void;

/** What to watch. */
export interface WatchOptions<T extends KubeObject> extends Selector {
  readonly log: Logger;
  /** Narrows the watch further than a selector can. An object that it rejects counts as one that does not match. */
  readonly filter?: (object: Stored<T>) => boolean;
  /** Drops fields before an object is cached. Never `replace` a trimmed object. `managedFields` is always dropped. */
  readonly trim?: (object: Stored<T>) => Stored<T>;
  /** How long one request lasts: 30 by default. A connection that went quiet is noticed a quarter of this later. */
  readonly renewSeconds?: number;
}

/** A copy of the matching objects that follows the cluster through restarts, expiry and dead connections. */
export class Watch<T extends KubeObject> {
  private objects = new Map<string, Stored<T>>();
  private readonly listeners: WatchListener<T>[] = [];
  private readonly reflector: Reflector<T>;
  private lastKept: Stored<T> | undefined;

  constructor(
    client: KubeClient,
    private readonly resource: Resource<T>,
    private readonly options: WatchOptions<T>,
  ) {
    this.reflector = new Reflector(client, resource, options, {
      replace: (objects) => this.replace(objects),
      change: (object, isGone) => this.change(object, isGone),
    });
  }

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
    return this.reflector.start(signal);
  }

  /** By `keyOf` its metadata. The copy may lag, so confirm with the client before any step that cannot be undone. */
  get(key: string): Stored<T> | undefined {
    return this.objects.get(key);
  }

  /** Every object in the copy. They are shared: do not change them. */
  list(): Stored<T>[] {
    return [...this.objects.values()];
  }

  /** Listeners are called only once the copy is complete, and only for objects that changed. */
  private async replace(objects: AsyncIterable<Stored<T>>): Promise<void> {
    const before = this.objects;
    const found = new Map<string, Stored<T>>();
    for await (const object of objects) {
      if (!this.matches(object)) continue;
      const key = keyOf(object.metadata);
      const previous = before.get(key);
      const isSame = previous?.metadata.resourceVersion === object.metadata.resourceVersion;
      found.set(key, isSame ? previous : this.compact(object, previous));
    }
    this.objects = found;
    for (const [key, previous] of before) if (found.get(key) !== previous) this.notify(key, found.get(key), previous);
    for (const [key, object] of found) if (!before.has(key)) this.notify(key, object, undefined);
  }

  private change(object: Stored<T>, isGone: boolean): void {
    const key = keyOf(object.metadata);
    const previous = this.objects.get(key);
    const kept = isGone || !this.matches(object) ? undefined : this.compact(object, previous);
    if (kept) this.objects.set(key, kept);
    else this.objects.delete(key);
    if (kept ?? previous) this.notify(key, kept, previous);
  }

  private matches(object: Stored<T>): boolean {
    return this.options.filter?.(object) ?? true;
  }

  private compact(object: Stored<T>, previous: Stored<T> | undefined): Stored<T> {
    object.metadata.managedFields = undefined;
    const trimmed = this.options.trim?.(object) ?? object;
    shareEqualParts(trimmed, previous ?? this.lastKept);
    return (this.lastKept = trimmed);
  }

  private notify(...change: Parameters<WatchListener<T>>): void {
    for (const listener of this.listeners)
      callListener(this.options.log, this.resource, change[0], () => listener(...change));
  }
}
