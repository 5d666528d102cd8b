import { type Call, Executor, Refused, Unavailable, inject, withSignal } from '@hawser/sdk';
import { withTimeout } from '@hawser/sdk/util';
import { addressIn } from '../cluster/client-address.js';
import { runTool } from '../cluster/tools.js';
import { C } from '../native/bindings.js';
import { ignore } from '../native/ceph-error.js';
import { withImage } from '../native/librbd.js';
import type { ImageId } from './header.js';
import type { ImageSpec } from './image-spec.js';

/** The object in which a pool's namespace lists its mirrored images. */
const MIRRORING = 'rbd_mirroring';
/** The mode in which every image that has a journal is mirrored. */
const WHOLE_POOL = 2;
/** `rados` has no time limit of its own. */
const LIST_MS = 10_000;

/** Takes one round trip. Opening the image would take eight. */
export async function isMirrored({ pool, id }: ImageId, call: Call): Promise<boolean> {
  return (await pool.read(MIRRORING, [['mirror_image_get', id]], call).catch(ignore('ENOENT'))) !== undefined;
}

/** How the image is mirrored, if it is. A journal alone does not tell: it can be there beside mirror snapshots. */
export async function mirrorModeOf(image: ImageId, call: Call): Promise<'journal' | 'snapshot' | undefined> {
  return (await isMirrored(image, call)) ? withImage(image, 'read', call, (open) => open.mirrorMode()) : undefined;
}

/**
 * Whether a copy needs all of its data to itself. rbd-mirror makes a clone from the replica of its parent's snapshot,
 * which never comes if that is deleted first, or if the parent is not mirrored.
 */
export async function mayBeMirrored(parent: ImageId, { pool, layout }: ImageSpec, call: Call): Promise<boolean> {
  if (await isMirrored(parent, call)) return true;
  if (!(layout.features & C.RBD_FEATURE_JOURNALING)) return false;
  const mode = await pool.read(MIRRORING, [['mirror_mode_get']], call).catch(ignore('ENOENT'));
  return mode?.(0).count() === WHOLE_POOL;
}

/** Whether the image is mirrored, and not primary. */
export async function isReplica(image: ImageId, call: Call): Promise<boolean> {
  return (await isMirrored(image, call)) && !(await withImage(image, 'read', call, (open) => open.isPrimary()));
}

/** A replica has its primary's labels, changes under whoever reads it, and may be the last copy of the data. */
export async function refuseReplica(
  image: ImageId,
  action: 'mounted' | 'deleted' | 'rolled back',
  call: Call,
): Promise<void> {
  if (!(await isReplica(image, call))) return;
  const path = image.pool.path(image.name);
  throw new Refused(
    `Image ${path} is a mirror that is not primary, so it was not ${action}. Do that where it is primary, or demote ` +
      `it there and run \`rbd mirror image promote ${path}\` here.`,
  );
}

/**
 * rbd-mirror keeps each mirrored image open, and never writes data to a primary one. Its clients also watch the object
 * `rbd_mirroring`, which no mapping does. librbd tells them apart in the same way before it removes an image.
 */
export class MirrorDaemons {
  constructor(@inject(Executor) private readonly executor: Executor) {}

  /** Those of an image's watchers that are not rbd-mirror. A client is matched by its address and nonce. */
  async without(image: ImageId, watchers: readonly string[], call: Call): Promise<readonly string[]> {
    if (watchers.length === 0 || !(await isMirrored(image, call))) return watchers;
    const { connection, name, namespace } = image.pool;
    const place = [`--pool=${name}`, ...(namespace === '' ? [] : [`--namespace=${namespace}`])];
    const command = ['rados', ...place, 'listwatchers', MIRRORING] as const;
    const listed = await withTimeout(LIST_MS, call.signal, (signal) =>
      runTool(this.executor, connection, command, withSignal(call, signal)).catch((cause: unknown) => {
        if (!signal.aborted || call.signal.aborted) throw cause;
        throw new Unavailable(`Pool ${name} did not list its mirror daemons in time. Check \`ceph status\`.`, {
          cause,
        });
      }),
    );
    const daemons = listed.split('\n').flatMap((line) => addressIn(line) ?? []);
    return watchers.filter((watcher) => !daemons.includes(addressIn(watcher) ?? watcher));
  }
}
