import type { Volume } from '@hawser/sdk';
import { guidOf } from './kstat.js';
import { PARTIAL, parentOf, poolOf, tombstoneName } from './names.js';
import { ADOPTED, DELETED, FENCE, LABELS, POOL, SIZE, TAKEN, WANTED, parseLabels } from './properties.js';

/** The properties needed to describe a volume or a snapshot. */
export const SUMMARY_PROPERTIES = [
  ...(['guid', 'used', 'available', 'quota', 'refquota', 'volsize', 'defer_destroy'] as const),
  ...([LABELS, POOL, SIZE, TAKEN, FENCE, ADOPTED] as const),
] as const;

/** The other properties needed to attach, grow, modify, copy or take over one. */
export const DETAIL_PROPERTIES = [
  ...(['reservation', 'refreservation', 'volblocksize', 'compression', 'dedup', 'recordsize'] as const),
  ...(['mountpoint', 'readonly', 'encryption', 'encryptionroot', 'keyformat', 'keystatus', WANTED] as const),
  ...(['origin', 'creation', 'logicalreferenced', 'usedbysnapshots'] as const),
] as const;

/** What a move reads of each snapshot, beside its summary. */
export const HISTORY_PROPERTIES = ['createtxg', 'referenced', 'written'] as const;

type SummaryProperty = (typeof SUMMARY_PROPERTIES)[number];
type Property = SummaryProperty | (typeof DETAIL_PROPERTIES)[number];
type HistoryProperty = (typeof HISTORY_PROPERTIES)[number];

/** A dataset of which only enough was read for `toVolume`, `isInternal` and a snapshot's description. */
export type DatasetSummary = Dataset<SummaryProperty>;

/** A dataset of which the summary was read, and its place among its snapshots. */
export type DatasetHistory = Dataset<SummaryProperty | HistoryProperty>;

/** A dataset of which every property was read. */
export type WholeDataset = Dataset<Property | HistoryProperty>;

/** A filesystem, zvol or snapshot, as `zfs get` showed it. */
export class Dataset<in Known extends Property | HistoryProperty = Property> {
  private readonly values = new Map<string, { value: string; source: string }>();

  private constructor(readonly name: string) {}

  /** Reads the rows of `zfs get -Hp`. */
  static parse(rows: readonly (readonly string[])[]): WholeDataset[] {
    const datasets = new Map<string, WholeDataset>();
    for (const [name, property, value, source] of rows) {
      if (name === undefined || property === undefined || value === undefined || source === undefined) continue;
      const dataset = datasets.get(name) ?? new Dataset(name);
      datasets.set(name, dataset);
      if (value !== '-') dataset.values.set(property, { value, source });
    }
    return [...datasets.values()];
  }

  text(property: Known | SummaryProperty): string | undefined {
    return this.values.get(property)?.value;
  }

  /** Zero for `none`, and where the property does not apply. */
  number(property: Known | SummaryProperty): number {
    return Number(this.text(property)) || 0;
  }

  /** The value, if it was set on this very dataset. Children and snapshots inherit every user property. */
  own(property: Known | SummaryProperty): string | undefined {
    const { value, source } = this.values.get(property) ?? {};
    return source === 'local' ? value : undefined;
  }

  /** The value, if it came with the dataset in a stream of `zfs send -p` or `-R`. */
  received(property: Known | SummaryProperty): string | undefined {
    const { value, source } = this.values.get(property) ?? {};
    return source === 'received' ? value : undefined;
  }

  /** The properties that were read, and that it neither inherits nor has by default. */
  settings(): [name: string, value: string][] {
    return [...this.values].flatMap(([name, { value, source }]): [string, string][] =>
      source === 'local' || source === 'received' ? [[name, value]] : [],
    );
  }

  get isZvol(): boolean {
    return this.values.has('volsize');
  }

  /** Whether Hawser made it or took it over: its labels were set on this dataset, in this pool. */
  get isOwned(): boolean {
    return this.own(LABELS) !== undefined && !this.isReplica;
  }

  /** It has the labels of something that Hawser made, but is a copy that somebody else has made of that. */
  get isReplica(): boolean {
    if (this.own(LABELS) === undefined) return this.received(LABELS) !== undefined;
    if (![undefined, this.name, this.name + DELETED].includes(this.own(ADOPTED))) return true;
    const madeIn = this.own(POOL);
    return madeIn !== undefined && madeIn !== (guidOf(poolOf(this.name)) ?? madeIn);
  }

  /** Whether it was taken over. The other driver knows it by its name, so it is never renamed. */
  get isAdopted(): boolean {
    return this.isOwned && this.own(ADOPTED) !== undefined;
  }

  /** The guid distinguishes it from a replica that somebody has received, which has the same name and properties. */
  get isTombstone(): boolean {
    if (this.isAdopted) return this.own(ADOPTED) !== this.name;
    return this.isOwned && this.name.endsWith(tombstoneName('', this.text('guid') ?? ''));
  }

  get isPartial(): boolean {
    return this.isOwned && this.name.endsWith(PARTIAL);
  }

  /** Whether it is one of Hawser's working datasets, and not a volume. */
  get isInternal(): boolean {
    return this.isTombstone || this.isPartial;
  }

  get size(): number {
    if (this.isZvol) return this.number('volsize');
    const limits = [this.number('quota'), this.number('refquota')].filter((limit) => limit > 0);
    return limits.length > 0 ? Math.min(...limits) : this.number('used') + this.number('available');
  }

  toVolume(): Volume {
    const { name, size } = this;
    return {
      ...identityOf(name, this.isZvol),
      size,
      labels: this.isOwned ? parseLabels(this.own(LABELS), name) : {},
      problem: this.own(FENCE) === undefined ? undefined : 'It is fenced, and refuses writes until it is unmounted.',
    };
  }
}

/** What to tell somebody who mistakes a replica for a volume. */
export function describeReplica(name: string): string {
  return (
    `${name} has Hawser's labels, but was received from elsewhere or renamed, or its pool has a new guid. It is left alone ` +
    'unless you adopt it: see "Replicas and backups" in the manual for ZFS.'
  );
}

export function identityOf(name: string, isZvol: boolean): Pick<Volume, 'ref' | 'id' | 'kind' | 'pool' | 'attributes'> {
  const pool = parentOf(name);
  // The attributes tell a reader of the PV where the volume is. Only its handle decides that.
  return {
    ref: name,
    id: name,
    kind: isZvol ? 'block' : 'filesystem',
    pool,
    attributes: { poolname: pool, dataset: name },
  };
}
