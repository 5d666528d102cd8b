import type { Sink } from '../reflector.js';
import type { Stored } from '../resource.js';
import type { RecordObject } from './record-mapper.js';

/** What was last reported of an object. */
export interface Reported {
  /** Its record's key, unless it is no record. */
  readonly key: string | undefined;
  readonly version: string;
}

/** Passes each change on, at once. It keeps only what it needs to tell what has changed or gone since. */
export class RecordSink implements Sink<RecordObject> {
  /** By the object's name. A query never spans namespaces. */
  private readonly reported = new Map<string, Reported>();

  /** `report` returns the key of the object's record. */
  constructor(
    private readonly report: (object: Stored<RecordObject> | undefined, before?: Reported) => string | undefined,
  ) {}

  async replace(objects: AsyncIterable<Stored<RecordObject>>): Promise<void> {
    const missing = new Set(this.reported.keys());
    for await (const object of objects) {
      const { name, resourceVersion } = object.metadata;
      missing.delete(name);
      if (this.reported.get(name)?.version !== resourceVersion) this.change(object, false);
    }
    for (const name of missing) this.remove(name);
  }

  change(object: Stored<RecordObject>, isGone: boolean): void {
    const { name, resourceVersion: version } = object.metadata;
    if (isGone) this.remove(name);
    else this.reported.set(name, { key: this.report(object, this.reported.get(name)), version });
  }

  private remove(name: string): void {
    this.report(undefined, this.reported.get(name));
    this.reported.delete(name);
  }
}
