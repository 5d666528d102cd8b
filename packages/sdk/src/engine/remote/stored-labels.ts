import type { Call } from '../../contracts/call.js';
import type { Labels, Ref } from '../../contracts/volume-manager.js';
import { HawserError, NotFound, Refused, messageOf, toHawserError } from '../../errors.js';
import { FORMAT_VERSION, type Records } from '../../store/records.js';
import { cleanUp } from '../../util/clean-up.js';
import { homeOf } from '../volumes/handle.js';
import { labelsOf } from '../volumes/labels.js';
import { type LabelRecord, hashIn, hashOf, newStoredName, refTag, spaceTag } from './label-records.js';

/** A volume or a snapshot. */
export interface Item {
  readonly ref: Ref;
  readonly id?: string;
  readonly name: string;
  readonly labels?: Labels;
}

export type Labelled<T> = T & { readonly labels: Labels };

export interface Spec {
  readonly name: string;
  labels(id: string): Labels;
}

/** A back end's volumes, or its snapshots. */
export interface Items<T> {
  get(ref: Ref, call: Call): Promise<T | undefined>;
  list(call: Call): AsyncIterable<T>;
  delete(ref: Ref, call: Call): Promise<void>;
}

/** The same with their labels, wherever those are kept. */
export interface LabelledItems<T> extends Items<Labelled<T>> {
  make<S extends Spec>(spec: S, create: (spec: S) => Promise<T>, call: Call): Promise<Labelled<T>>;
}

/**
 * Keeps labels in the store. A store can be lost or restored apart from the storage, so it decides nothing that could cost
 * data: the name says what is Hawser's, and `layers/blankness.ts` checks a blank mark against the volume.
 */
export class StoredLabels<T extends Item> implements LabelledItems<T> {
  private readonly home: string;
  private readonly space: string;

  constructor(
    private readonly items: Items<T>,
    private readonly records: Records<LabelRecord>,
    kind: 'volume' | 'snapshot',
    /** With `node` scope. */
    private readonly node: string | undefined,
  ) {
    this.home = node === undefined ? '' : homeOf(node);
    this.space = node === undefined ? kind : `${kind}-${this.home}`;
  }

  async make<S extends Spec>(spec: S, create: (spec: S) => Promise<T>, call: Call): Promise<Labelled<T>> {
    const key = this.keyOf(hashOf(spec.name));
    const { record, existing } = await this.reserve(key, spec, call);
    if (existing) return this.withLabels(existing, record);

    const { name } = record;
    const made = await create({ ...spec, name, labels: () => ({}) }).catch(async (error: unknown) => {
      if (toHawserError(error).nothingCreated) await cleanUp(call, (late) => this.abandon(key, name, late));
      throw error;
    });
    if (made.name !== name) {
      const mistake = `The back end was asked to make "${name}", and gave "${made.name}" as the "name" of ${made.ref}.`;
      throw new HawserError('Internal', `${mistake} Hawser knows its own by that name, so it must be kept whole.`);
    }
    const finished = { ...record, ref: made.ref, labels: spec.labels(made.id ?? made.ref) };
    const finish = (now = record): LabelRecord => (now.name === name && now.ref === undefined ? finished : now);
    return this.withLabels(made, await this.records.update(key, finish, call.signal));
  }

  async get(ref: Ref, call: Call): Promise<Labelled<T> | undefined> {
    const item = await this.items.get(ref, call);
    return item ? this.withLabels(item, await this.recordOf(item, call)) : undefined;
  }

  async *list(call: Call): AsyncIterable<Labelled<T>> {
    const entries = await this.records.tagged(spaceTag(this.space), call.signal);
    const byName = new Map(entries.map(({ value }) => [value.name, value]));
    for await (const item of this.items.list(call)) {
      try {
        yield this.withLabels(item, byName.get(item.name) ?? (await this.recordOf(item, call)));
      } catch (error) {
        if (!(error instanceof Refused)) throw error;
        // One record that cannot be understood hides no other.
        call.log.warn(messageOf(error));
        yield { ...item, labels: {} };
      }
    }
  }

  async label(ref: Ref, labels: Labels, call: Call): Promise<void> {
    const item = await this.items.get(ref, call);
    if (!item) throw new NotFound(`Volume ${ref} does not exist.`);
    const record = await this.change(item, (now) => ({ ...now, labels: { ...now.labels, ...labels } }), call);
    if (record?.name !== item.name) throw new Refused(`The store has no record of ${ref}, so it cannot be labelled.`);
  }

  async delete(ref: Ref, call: Call): Promise<void> {
    const { items, records } = this;
    // Once it is gone, only its ref can lead a retry to its record.
    const item = await items.get(ref, call);
    if (item) await this.change(item, (now) => (now.ref === undefined ? { ...now, ref } : now), call);
    await items.delete(ref, call);
    for (const { key, value } of await records.tagged(refTag(this.space, ref), call.signal))
      await this.remove(key, value.name, call);
  }

  /** Finds what an earlier request made, or else the record to make it under. */
  private async reserve(key: string, spec: Spec, call: Call): Promise<{ record: LabelRecord; existing?: T }> {
    for (;;) {
      const earlier = await this.records.get(key, call.signal);
      if (earlier) {
        const { ref, name, labels } = earlier;
        if (ref === undefined && labels.request === spec.labels(name).request) return { record: earlier };
        const existing = await (ref === undefined ? this.findByName(name, call) : this.items.get(ref, call));
        if (existing) return { record: earlier, existing };
      }
      const name = newStoredName(spec.name);
      const fresh: LabelRecord = {
        version: FORMAT_VERSION,
        kind: 'labels',
        space: this.space,
        node: this.node,
        name,
        labels: spec.labels(name),
      };
      const record = await this.records.update(
        key,
        (now) => (now && now.name !== earlier?.name ? now : fresh),
        call.signal,
      );
      if (record === fresh) return { record };
    }
  }

  /** This attempt made nothing, but an earlier one may have. */
  private async abandon(key: string, name: string, call: Call): Promise<void> {
    if (!(await this.findByName(name, call))) await this.remove(key, name, call);
  }

  private async findByName(name: string, call: Call): Promise<T | undefined> {
    for await (const item of this.items.list(call)) if (item.name === name) return item;
    return undefined;
  }

  private async recordOf({ name }: T, call: Call): Promise<LabelRecord | undefined> {
    const hash = hashIn(name);
    return hash === undefined ? undefined : this.records.get(this.keyOf(hash), call.signal);
  }

  private async change(
    { name }: T,
    change: (record: LabelRecord) => LabelRecord,
    call: Call,
  ): Promise<LabelRecord | undefined> {
    const hash = hashIn(name);
    if (hash === undefined) return undefined;
    return this.records.update(this.keyOf(hash), (now) => (now?.name === name ? change(now) : now), call.signal);
  }

  private async remove(key: string, name: string, call: Call): Promise<void> {
    await this.records.update(key, (now) => (now?.name === name ? undefined : now), call.signal);
  }

  /** What is Hawser's by its name and has lost its record counts as used, and goes by that name. */
  private withLabels(item: T, record: LabelRecord | undefined): Labelled<T> {
    const { name, ref } = item;
    if (record?.name === name) return { ...item, labels: record.labels };
    if (hashIn(name) === undefined && item.labels?.hawser !== undefined) throw labelsMoved(ref, 'volume');
    const lost = { name, request: '', home: this.home, contents: 'used', failover: 'manual', recycle: false } as const;
    return { ...item, labels: hashIn(name) === undefined ? {} : labelsOf(lost, ref) };
  }

  private keyOf(hash: string): string {
    return `labels/${this.space}/${hash}`;
  }
}

/** Taking such a volume for somebody else's would let its deletion succeed, and leave it behind. */
export function labelsMoved(ref: Ref, was: 'volume' | 'store'): Refused {
  return new Refused(
    `${ref} was made while the back end's trait "labels" was "${was}", which cannot change. Set it back.`,
  );
}
