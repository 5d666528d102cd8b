import { type Logger, Unavailable, messageOf } from '@hawser/sdk';
import { Loop } from '@hawser/sdk/util';
import type { KubeClient, Listing } from './client.js';
import { Expired } from './errors.js';
import type { KubeObject, Resource, Stored } from './resource.js';

/** Takes what a `Reflector` hears, and decides what to keep of it. */
export interface Sink<T extends KubeObject> {
  /** All that there is now, fetched a page at a time. If the listing throws, another follows before any change. */
  replace(objects: AsyncIterable<Stored<T>>): Promise<void>;
  /** `isGone` if the object was deleted, or no longer matches. */
  change(object: Stored<T>, isGone: boolean): void;
}

export interface ReflectorOptions extends Listing {
  readonly log: Logger;
  readonly renewSeconds?: number;
}

const MAX_BACK_OFF_MS = 5000;
const MIN_WATCH_MS = 900;

/** Lists objects and follows their changes, through restarts, expiry and dead connections. It keeps none of them. */
export class Reflector<T extends KubeObject> {
  /** False from a failure, such as a refused watch, until changes are known to arrive again. */
  isFollowing = false;
  private version: string | undefined;

  constructor(
    private readonly client: KubeClient,
    private readonly resource: Resource<T>,
    private readonly options: ReflectorOptions,
    private readonly sink: Sink<T>,
  ) {}

  /** Works until the signal aborts. Resolves after the first whole listing, or at the abort. */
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

  /** Makes one watch request. If that ends at once, even cleanly, this throws, so that the loop backs off. */
  private async watchOnce(version: string, signal: AbortSignal): Promise<void> {
    const began = performance.now();
    const endedAtOnce = (): boolean => performance.now() - began <= MIN_WATCH_MS;
    try {
      await this.follow(version, signal);
      this.isFollowing = !endedAtOnce();
    } catch (error) {
      this.isFollowing = false;
      if (error instanceof Expired) this.version = undefined;
      if (signal.aborted || endedAtOnce()) throw error;
      if (error instanceof Expired) return;
      this.options.log.warn(`The watch on ${this.resource.plural} broke, and will be renewed.`, {
        error: messageOf(error),
      });
    }
    if (endedAtOnce()) throw new Unavailable('The API server ended the watch at once.');
  }

  private async relist(signal: AbortSignal): Promise<string> {
    const pages = this.client.pages(this.resource, this.options, signal);
    let version = '';
    async function* objects(): AsyncGenerator<Stored<T>> {
      for await (const { items, metadata } of pages) {
        version = metadata.resourceVersion;
        for (const item of items) {
          signal.throwIfAborted();
          yield item;
        }
      }
    }
    await this.sink.replace(objects());
    this.isFollowing = true;
    return version;
  }

  private follow(resourceVersion: string, signal: AbortSignal): Promise<void> {
    return this.client.stream(
      this.resource,
      this.options,
      { resourceVersion, seconds: this.options.renewSeconds ?? 30 },
      ({ type, object }) => {
        this.version = object.metadata.resourceVersion;
        this.isFollowing = true;
        if (type !== 'BOOKMARK' && !signal.aborted) this.sink.change(object, type === 'DELETED');
      },
      signal,
    );
  }
}

/** A listener that throws must not end the watch, nor keep the change from other listeners. */
export function callListener(log: Logger, { plural }: Resource<KubeObject>, key: string, call: () => void): void {
  try {
    call();
  } catch (error) {
    log.error(`A listener for ${plural} failed.`, { key, error: messageOf(error) });
  }
}
