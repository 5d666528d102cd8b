import { type Call, InvalidArgument, Refused, type Volume, type VolumeSpec, inject } from '@hawser/sdk';
import { type RbdAddress, formatRef } from '../address.js';
import { failedWith } from '../native/ceph-error.js';
import { type ImageLayout, cloneImage, withImage } from '../native/librbd.js';
import type { Pool } from '../native/pool.js';
import { CLONE_SNAPSHOT, type Parameters } from '../parameters.js';
import { idOf, listedName } from './directory.js';
import { growImage } from './growth.js';
import type { ImageId } from './header.js';
import { imageSpecOf } from './image-spec.js';
import { Images } from './images.js';
import { mayBeMirrored } from './mirroring.js';
import { provisionImage } from './provisioning.js';
import { Reaper } from './reaper.js';
import { ImageSnapshots, deletedError, hasSnapshot } from './snapshots.js';

/** Each parent slows a read down, and the kernel maps no image with more than 16. */
const MAX_DEPTH = 8;
/** Each clone of a live volume leaves a snapshot, unless it is flattened. Clones get half of those that an image may have. */
const SNAPSHOTS_FOR_CLONES = 250;

/** Copies of RBD images and of their snapshots. */
export class ImageCopies {
  constructor(
    @inject(Images) private readonly images: Images,
    @inject(ImageSnapshots) private readonly snapshots: ImageSnapshots,
    @inject(Reaper) private readonly reaper: Reaper,
  ) {}

  async restore(address: RbdAddress, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const { size, depth, ...parent } = await this.snapshots.imageOf(address, call);
    const pool = await this.destination(parent.pool, spec, call);
    const wanted = imageSpecOf(pool, spec);
    const flatten = depth >= MAX_DEPTH || (await mayBeMirrored(parent, wanted, call));
    return provisionImage(
      this.reaper,
      wanted,
      {
        begin: (name, layout) =>
          cloneOf(parent, address.name, { pool, name, layout }, call).catch(async (error: unknown) => {
            const gone = failedWith(error, 'ENOENT', 'EINVAL') && !(await hasSnapshot(parent, address.name, call));
            throw gone ? deletedError(`Snapshot ${formatRef(address)}`, error) : error;
          }),
        finish: (copy) => finishCopy(copy, { size, depth, flatten }, spec.size, call),
      },
      call,
    );
  }

  async clone(address: RbdAddress, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const origin = await this.images.lastSeenOrFind(address, call);
    const pool = await this.destination(origin.pool, spec, call);
    const snapshot = `${CLONE_SNAPSHOT}${spec.name}`;
    const begin = (name: string, layout: ImageLayout): Promise<void> =>
      this.snapshots
        .withTemporary(origin, snapshot, call, () => cloneOf(origin, snapshot, { pool, name, layout }, call))
        .catch(async (error: unknown) => {
          const gone =
            failedWith(error, 'ENOENT', 'EINVAL', 'EROFS') &&
            (await idOf(origin.pool, origin.name, call)) !== origin.id;
          throw gone ? deletedError(`Image ${formatRef(address)}`, error) : error;
        });
    const [depth, wanted] = [origin.metadata?.depth ?? 0, imageSpecOf(pool, spec)];
    const parent = {
      size: origin.size,
      depth,
      flatten:
        depth >= MAX_DEPTH || origin.snapshots >= SNAPSHOTS_FOR_CLONES || (await mayBeMirrored(origin, wanted, call)),
    };
    const tidy = (tidyCall: Call): Promise<void> => this.snapshots.discardTemporary(origin.pool, snapshot, tidyCall);
    return provisionImage(
      this.reaper,
      wanted,
      { begin, finish: (copy) => finishCopy(copy, parent, spec.size, call), tidy },
      call,
    );
  }

  private async destination({ connection }: Pool, spec: VolumeSpec<Parameters>, call: Call): Promise<Pool> {
    const pool = await this.images.poolFor(spec.parameters, call);
    if (pool.connection === connection) return pool;
    throw new InvalidArgument(
      `A copy must have its origin's clusterID, "${connection.login.cluster}". Use a class with that clusterID.`,
    );
  }
}

/** librbd wants the parent's name, which changes if the parent is deleted meanwhile. */
async function cloneOf(
  parent: ImageId,
  snapshot: string,
  copy: { pool: Pool; name: string; layout: ImageLayout },
  call: Call,
): Promise<void> {
  for (let tried: string | undefined, failure: unknown; ;) {
    const image = await listedName(parent.pool, parent.id, call);
    if (image === undefined && (await hasSnapshot(parent, snapshot, call))) {
      throw new Refused(
        `The image of snapshot ${snapshot} is in Ceph's trash, where ceph-csi puts a volume that it deletes. ` +
          `Run \`rbd trash restore ${parent.pool.path(parent.id)}\`.`,
      );
    }
    if (image === undefined) throw deletedError(`The image of snapshot ${snapshot}`, failure);
    if (image === tried) throw failure;
    try {
      await cloneImage({ pool: parent.pool, image, snapshot }, copy.pool, copy.name, copy.layout, call);
      return;
    } catch (error) {
      if (!failedWith(error, 'ENOENT')) throw error;
      [tried, failure] = [image, error];
    }
  }
}

/**
 * Flattens and grows a copy, and returns its depth. This happens before it can be mapped or have snapshots, which would
 * both get in the way of flattening.
 */
async function finishCopy(
  copy: ImageId,
  parent: { size: number; depth: number; flatten: boolean },
  size: number,
  call: Call,
): Promise<number> {
  if (parent.flatten) await withImage(copy, 'change', call, (open) => open.flatten(parent.size));
  if (size > parent.size) await growImage(copy, size, call);
  return parent.flatten ? 0 : parent.depth + 1;
}
