import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import type { Store } from '../../contracts/store.js';
import type { Labels, Ref } from '../../contracts/volume-manager.js';
import { FORMAT_VERSION, type RecordFormat, Records } from '../../store/records.js';
import { digest } from '../../util/digest.js';

// The stored formats of a back end whose labels the engine keeps: the record, and the name in the storage system.

/** The labels of one volume or snapshot. It is written before that is made. */
export interface LabelRecord {
  readonly version: number;
  readonly kind: 'labels';
  /** Volumes and snapshots may share their refs, and so may the nodes of a `node`-scope back end. */
  readonly space: string;
  /** With `node` scope, the one node that may change it. */
  readonly node?: string;
  /** In the storage system. */
  readonly name: string;
  /** Absent until the storage system has answered. */
  readonly ref?: Ref;
  readonly labels: Labels;
}

const FORMAT: RecordFormat<LabelRecord> = {
  collection: 'tasks',
  schema: z.lazy(() =>
    z.looseObject({
      version: z.literal(FORMAT_VERSION),
      kind: z.literal('labels'),
      space: z.string(),
      node: z.string().optional(),
      name: z.string(),
      ref: z.string().optional(),
      labels: z.record(z.string(), z.string()),
    }),
  ),
  tags: ({ space, ref }) => [spaceTag(space), ...(ref === undefined ? [] : [refTag(space, ref)])],
};

export function labelRecords(store: Store): Records<LabelRecord> {
  return store.labels ? new Records(store.labels, FORMAT) : Records.in(store, FORMAT);
}

export function spaceTag(space: string): string {
  return `labels-${digest(space, 24)}`;
}

export function refTag(space: string, ref: Ref): string {
  return `ref-${digest(`${space} ${ref}`, 24)}`;
}

const STORED_NAME = /-hw([0-9a-f]{14})[0-9a-f]{8}$/;

/**
 * `START-hwHASHRANDOM`, no longer than the contracts allow. The hash leads to the record. The random part means that whatever
 * has this name was made for this record, and not for one that was lost.
 */
export function newStoredName(specName: string): string {
  const start = specName.startsWith('snap-') ? 'snap' : specName.slice(0, 15).replace(/-+$/, '');
  return `${start}-hw${hashOf(specName)}${randomBytes(4).toString('hex')}`;
}

export function hashOf(specName: string): string {
  return digest(specName, 14);
}

/** Returns `undefined` for a name that Hawser did not give. */
export function hashIn(storedName: string): string | undefined {
  return STORED_NAME.exec(storedName)?.[1];
}
