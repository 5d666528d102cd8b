import { z } from 'zod';
import type { Call } from '../../contracts/call.js';
import { Unavailable, messageOf } from '../../errors.js';
import { FORMAT_VERSION, type RecordFormat, Records } from '../../store/records.js';
import { cleanUp } from '../../util/clean-up.js';
import { isOutcomeKnown } from '../controller/retries.js';
import type { Core } from '../core.js';
import { parseHandle } from '../volumes/handle.js';
import type { Encryption, KeyAddress } from './encryption.js';

// A key goes only after its volume or snapshot, whose deletion may be refused. By then its labels are gone, so a record in
// the store leads a retry to the key.

interface KeyRemoval extends KeyAddress {
  readonly version: number;
  readonly kind: 'key-removal';
}

const FORMAT: RecordFormat<KeyRemoval> = {
  collection: 'tasks',
  schema: z.lazy(() =>
    z.looseObject({
      version: z.literal(FORMAT_VERSION),
      kind: z.literal('key-removal'),
      provider: z.string(),
      id: z.string(),
      foreign: z.object({ driver: z.string(), kind: z.enum(['volume', 'snapshot']), handle: z.string() }).optional(),
    }),
  ),
  tags: () => [],
};

/** Runs `remove`, which deletes a volume or a snapshot, and then deletes its key, if it has one of its own. */
export async function deleteWithKey(
  core: Core,
  handle: string,
  { key, sharesKey }: Encryption = {},
  call: Call,
  remove: () => Promise<void>,
): Promise<void> {
  if (!key || sharesKey) return remove();
  await core.keys.read(key, call); // While its provider is away, nothing is deleted.
  await setRemoval(core, handle, key, call);
  await remove().catch(async (error: unknown) => {
    const kind = (key.foreign ?? parseHandle(handle))?.kind === 'volume' ? 'findVolume' : 'findSnapshot';
    await cleanUp(call, async (late) => {
      if (isOutcomeKnown(error) && (await core.catalog[kind](handle, late)))
        await setRemoval(core, handle, undefined, late);
    });
    throw error;
  });
  await core.keys.delete(key, call).catch((cause: unknown) => {
    throw new Unavailable(
      `${handle} is deleted, and its key is not. ${messageOf(cause)} Then delete that handle again.`,
      { cause },
    );
  });
  await setRemoval(core, handle, undefined, call);
}

/** For a handle whose volume or snapshot is gone. */
export async function finishKeyRemoval(core: Core, handle: string, call: Call): Promise<void> {
  const key = core.keys.hasProviders && (await Records.in(core.store, FORMAT).get(recordKey(handle), call.signal));
  if (!key) return;
  await deleteUnusedKey(core, key, call);
  await setRemoval(core, handle, undefined, call);
}

/** For a key that an attempt which was cut short may have given to a copy. */
export async function deleteUnusedKey({ backend, catalog, keys }: Core, key: KeyAddress, call: Call): Promise<void> {
  const all = [...(await catalog.volumes(call)), ...(backend.snapshots ? await catalog.snapshots(call) : [])];
  if (!all.some(({ metadata }) => metadata.encryption?.key?.id === key.id)) await keys.delete(key, call);
}

async function setRemoval({ store }: Core, handle: string, key: KeyAddress | undefined, call: Call): Promise<void> {
  const record = key && ({ version: FORMAT_VERSION, kind: 'key-removal', ...key } as const);
  await Records.in(store, FORMAT).update(recordKey(handle), () => record, call.signal);
}

function recordKey(handle: string): string {
  return `key-removal/${handle}`;
}
