// Nothing tells a client that died inside librbd's create from one that is slow. The slow one goes on writing after its
// draft has been removed, and no directory lists what it writes. So a removed draft leaves a tombstone for a while.
import { type Call, z } from '@hawser/sdk';
import { OmapRecords } from '../cluster/records.js';
import type { Pool } from '../native/pool.js';
import { idOf } from './directory.js';
import { type ImageId, headerOf } from './header.js';

/** So long that the machines' clocks need not agree. */
const KEPT_MS = 24 * 60 * 60_000;

const tombstoneSchema = z.object({ name: z.string(), removedAt: z.number() });

function tombstonesOf(pool: Pool): OmapRecords<z.infer<typeof tombstoneSchema>> {
  return new OmapRecords(pool, 'hawser.tombstones', tombstoneSchema);
}

/** Only for a draft that is neither listed nor has a header, since that can never be published. */
export function addTombstone({ pool, id, name }: ImageId, call: Call): Promise<void> {
  return tombstonesOf(pool).set(id, { name, removedAt: Date.now() }, call);
}

/** The removed drafts that have been written to since. Also forgets old tombstones. */
export async function* rewrittenDrafts(pool: Pool, call: Call): AsyncIterable<ImageId> {
  const tombstones = tombstonesOf(pool);
  for await (const tombstone of tombstones.all(call)) {
    const draft = { pool, id: tombstone.name, name: tombstone.value.name };
    const traces = await Promise.all([
      // Hawser 0.1.0 gives every attempt's draft the same name.
      idOf(pool, draft.name, call).then((id) => id === draft.id),
      ...[headerOf(draft), `rbd_object_map.${draft.id}`].map((object) => pool.has(object, call)),
    ]);
    if (traces.includes(true)) yield draft;
    else if (Date.now() - tombstone.value.removedAt > KEPT_MS) await tombstones.remove(tombstone, call);
  }
}
