import { type Call, HawserError, NotFound, Unavailable, inject, toHawserError } from '@hawser/sdk';
import type { RbdAddress } from '../address.js';
import { C } from '../native/bindings.js';
import { withImage } from '../native/librbd.js';
import { type Image, readImage } from './header.js';
import { Images } from './images.js';
import { isMirrored, refuseReplica } from './mirroring.js';
import { withSizeLock } from './size-lock.js';
import { ImageSnapshots, hasSnapshot } from './snapshots.js';

/**
 * With these, librbd's rollback is not safe to kill. It puts the snapshot's object map in place first, so a repeat skips
 * the objects that were written since, and they stay. A journal has the next client that opens the image roll it back.
 */
const UNSAFE_FEATURES = C.RBD_FEATURE_OBJECT_MAP | C.RBD_FEATURE_JOURNALING;

/** Has the OSDs put each object back. The header stays as it is, and with it the labels and all snapshots. */
export class ImageRollback {
  constructor(
    @inject(Images) private readonly images: Images,
    @inject(ImageSnapshots) private readonly snapshots: ImageSnapshots,
  ) {}

  async rollBack(volume: RbdAddress, snapshot: RbdAddress, call: Call): Promise<boolean> {
    const image = await this.images.lastSeenOrFind(volume, call);
    // The engine's copy would fail on these too, but only after it has marked the volume as not whole.
    await refuseReplica(image, 'rolled back', call);
    await this.images.refuseOpen(image, call);

    const taken = await this.snapshots.imageOf(snapshot, call);
    const isOwn = taken.id === image.id && isSamePool(taken.pool, image.pool) && taken.size === image.size;
    if (!isOwn || image.features & UNSAFE_FEATURES || (await isMirrored(image, call))) return false;

    // The lock cuts off a controller that has stalled here, which could otherwise go on under the volume's next user.
    await withImage(image, 'change', call, (open) =>
      withSizeLock(image, call, async () => {
        await requireUnchanged(image, call);
        await open.rollBack(snapshot.name, image.size).catch((cause: unknown) => {
          const { code, message } = toHawserError(cause);
          // These codes would say that nothing has changed.
          throw code === 'Refused' || code === 'InUse' ? new HawserError('Unavailable', message, { cause }) : cause;
        });
      }),
    );
    // An OSD that is asked for a snapshot that has gone deletes the object, and reports success.
    if (await hasSnapshot(image, snapshot.name, call)) return true;
    throw new NotFound(
      `Snapshot ${snapshot.name} was deleted during the rollback, so ${image.pool.path(image.name)} may lack data. Roll it back to another.`,
    );
  }
}

function isSamePool(one: Image['pool'], other: Image['pool']): boolean {
  return one.connection.fsid === other.connection.fsid && one.id === other.id && one.namespace === other.namespace;
}

/** The engine's mark is among the labels, so a rollback that another has replaced ends here. */
async function requireUnchanged(image: Image, call: Call): Promise<void> {
  const now = await readImage(image, call);
  if (now?.metadataText === image.metadataText && now.size === image.size) return;
  throw new Unavailable(`Another Hawser has just changed ${image.pool.path(image.name)}. Try again.`);
}
