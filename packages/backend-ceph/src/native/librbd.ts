import type { Call } from '@hawser/sdk';
import {
  type Argument,
  C,
  type FunctionName,
  OutParam,
  type Pointer,
  callSync,
  stringAt,
  withProgress,
} from './bindings.js';
import { CephError, ignore } from './ceph-error.js';
import { type Pool, change } from './pool.js';
import { slowWork } from './threads.js';

/** How a new image is laid out. What is left out is the cluster's default, or the parent's. */
export interface ImageLayout {
  readonly features: number;
  readonly order?: number;
  readonly stripeUnit?: number;
  readonly stripeCount?: number;
  readonly dataPool?: string;
}

export function createImage(pool: Pool, name: string, size: number, layout: ImageLayout, call: Call): Promise<number> {
  return withOptions(layout, (options) =>
    pool.connection.run(`creating ${pool.path(name)}`, call, 'rbd_create4', pool.io, name, size, options),
  );
}

export function cloneImage(
  from: { readonly pool: Pool; readonly image: string; readonly snapshot: string },
  pool: Pool,
  name: string,
  layout: ImageLayout,
  call: Call,
): Promise<number> {
  const description = `cloning ${from.pool.path(from.image)}@${from.snapshot}`;
  // With clone format 2 a snapshot need not be protected, and can be deleted while it has clones.
  return withOptions({ ...layout, cloneFormat: 2 }, (options) =>
    pool.connection.run(
      description,
      call,
      'rbd_clone3',
      from.pool.io,
      from.image,
      from.snapshot,
      pool.io,
      name,
      options,
    ),
  );
}

/** Removes an image and its data. The time that this takes grows with the image's size. */
export async function removeImage(pool: Pool, name: string, size: number, call: Call): Promise<void> {
  // librbd removes by way of the trash. A full pool does not let it create the trash's index, and it then says ENOENT.
  await pool.write('rbd_trash', [change.create], call);
  await runLong(size, call, (progress) =>
    pool.connection.run(`removing ${pool.path(name)}`, call, 'rbd_remove_with_progress', pool.io, name, progress, null),
  );
}

/** Opens an image while `work` runs. If it is opened to `read`, this client is not among its watchers. */
export function withImage<T>(
  { pool, id, name }: { readonly pool: Pool; readonly id: string; readonly name: string },
  purpose: 'read' | 'change',
  call: Call,
  work: (image: OpenImage) => Promise<T>,
): Promise<T> {
  const { connection } = pool;
  return connection.keepOpen(async () => {
    const [handle, path] = [new OutParam(), pool.path(name)];
    const open = purpose === 'read' ? 'rbd_open_by_id_read_only' : 'rbd_open_by_id';
    try {
      await connection.run(`opening ${path}`, call, open, pool.io, id, handle.memory, null);
      const run: Run = (description, method, ...args) =>
        connection.run(`${description} ${path}`, call, method, handle.pointer, ...args);
      return await work(new OpenImage(run, call));
    } finally {
      // librbd sets the handle only if the image has opened. Closing frees it whatever the answer, and it has written no data.
      if (handle.pointer !== 0n)
        await connection.run(`closing ${path}`, undefined, 'rbd_close', handle.pointer).catch(() => undefined);
    }
  });
}

type Run = (description: string, name: FunctionName, ...args: Argument[]) => Promise<number>;

class OpenImage {
  constructor(
    private readonly run: Run,
    private readonly call: Call,
  ) {}

  /** Use `growImage`: on its own, this can undo another client's expansion. */
  async grow(size: number): Promise<void> {
    await withProgress(this.call.signal, (progress) => this.run('growing', 'rbd_resize2', size, false, progress, null));
  }

  async setMetadata(key: string, value: string): Promise<void> {
    await this.run(`setting ${key} on`, 'rbd_metadata_set', key, value);
  }

  /** Fails with EINVAL if it has a journal. In a pool that is mirrored whole, this also starts mirroring it. */
  async addJournal(): Promise<void> {
    await this.run('adding a journal to', 'rbd_update_features', C.RBD_FEATURE_JOURNALING, 1);
  }

  async flatten(size: number): Promise<void> {
    await runLong(size, this.call, (progress) => this.run('flattening', 'rbd_flatten_with_progress', progress, null));
  }

  /** Does nothing if the snapshot exists. */
  async takeSnapshot(name: string): Promise<void> {
    await this.run('taking a snapshot of', 'rbd_snap_create', name).catch(ignore('EEXIST'));
  }

  /** If the snapshot has clones, Ceph hides it and keeps it until the last of them is gone. */
  async removeSnapshot(name: string): Promise<void> {
    await this.run('removing a snapshot of', 'rbd_snap_remove', name).catch(ignore('ENOENT'));
  }

  /** Use `ImageRollback`: on its own, this shrinks the image to its snapshot, and is not always safe to kill. */
  async rollBack(name: string, size: number): Promise<void> {
    await runLong(size, this.call, (progress) =>
      this.run('rolling back', 'rbd_snap_rollback_with_progress', name, progress, null),
    );
  }

  async removeSnapshotById(id: number): Promise<void> {
    await this.run('removing a snapshot of', 'rbd_snap_remove_by_id', id).catch(ignore('ENOENT'));
  }

  /** Only for a primary image that is mirrored by snapshots. */
  async takeMirrorSnapshot(): Promise<void> {
    await this.run('taking a mirror snapshot of', 'rbd_mirror_image_create_snapshot', new OutParam().memory);
  }

  /** Only for an image that is mirrored. */
  async mirrorMode(): Promise<'journal' | 'snapshot'> {
    const mode = new OutParam();
    await this.run('reading the mirror mode of', 'rbd_mirror_image_get_mode', mode.memory);
    return mode.size === C.RBD_MIRROR_IMAGE_MODE_JOURNAL ? 'journal' : 'snapshot';
  }

  /** Only for an image that is mirrored. */
  async isPrimary(): Promise<boolean> {
    const info = Buffer.alloc(C['sizeof(rbd_mirror_image_info_t)']);
    await this.run('reading the mirror state of', 'rbd_mirror_image_get_info', info, info.length);
    callSync('rbd_mirror_image_get_info_cleanup', info);
    return info[C['offsetof(rbd_mirror_image_info_t, primary)']] === 1;
  }

  /** The names of its snapshots, without those that Ceph keeps for clones, groups or mirrors. */
  async snapshots(): Promise<string[]> {
    const each = C['sizeof(rbd_snap_info_t)'];
    const { array, length } = await this.list('listing the snapshots of', 'rbd_snap_list', each);
    const all = Array.from({ length }, (_, i) => ({
      id: array.readBigUInt64LE(i * each + C['offsetof(rbd_snap_info_t, id)']),
      name: stringAt(array, i * each + C['offsetof(rbd_snap_info_t, name)']),
    }));
    callSync('rbd_snap_list_end', array);
    const names = [];
    for (const { id, name } of all) {
      const type = new OutParam();
      const asking = this.run('reading a snapshot of', 'rbd_snap_get_namespace_type', id, type.memory);
      if ((await asking.catch(ignore('ENOENT'))) === 0 && type.size === C.RBD_SNAP_NAMESPACE_TYPE_USER)
        names.push(name);
    }
    return names;
  }

  /** The addresses of the clients that have the image open. */
  async watchers(): Promise<string[]> {
    const each = C['sizeof(rbd_image_watcher_t)'];
    const { array, room } = await this.list('listing the clients of', 'rbd_watchers_list', each);
    const at = (i: number): string => stringAt(array, i * each + C['offsetof(rbd_image_watcher_t, addr)']);
    const addresses = Array.from({ length: room }, (_, i) => at(i));
    callSync('rbd_watchers_list_cleanup', array, room);
    return addresses;
  }

  /** librbd answers ERANGE to an array that is too short, and says how long it must be. */
  private async list(
    description: string,
    name: FunctionName,
    each: number,
  ): Promise<{ array: Buffer; length: number; room: number }> {
    for (const room = new OutParam(16); ;) {
      const array = Buffer.alloc(room.size * each);
      const length = await this.run(description, name, array, room.memory).catch(ignore('ERANGE'));
      if (length !== undefined) return { array, length, room: room.size };
    }
  }
}

/** Runs work that goes through all `size` bytes of an image, and reports its progress. */
function runLong(size: number, call: Call, work: (progress: Pointer) => Promise<number>): Promise<number> {
  const report = (fraction: number): void => call.progress?.(Math.round(size * fraction), size);
  return slowWork.run(call.signal, () => withProgress(call.signal, work, report));
}

async function withOptions(
  layout: ImageLayout & { cloneFormat?: number },
  work: (options: Pointer) => Promise<number>,
): Promise<number> {
  const options = new OutParam();
  callSync('rbd_image_options_create', options.memory);
  const settings = [
    [C.RBD_IMAGE_OPTION_FORMAT, 2],
    [C.RBD_IMAGE_OPTION_CLONE_FORMAT, layout.cloneFormat],
    [C.RBD_IMAGE_OPTION_FEATURES, layout.features],
    [C.RBD_IMAGE_OPTION_ORDER, layout.order],
    [C.RBD_IMAGE_OPTION_STRIPE_UNIT, layout.stripeUnit],
    [C.RBD_IMAGE_OPTION_STRIPE_COUNT, layout.stripeCount],
    [C.RBD_IMAGE_OPTION_DATA_POOL, layout.dataPool],
  ] as const;
  try {
    for (const [option, value] of settings) {
      const type = typeof value === 'string' ? 'string' : 'uint64';
      const result =
        value === undefined ? 0 : callSync(`rbd_image_options_set_${type}`, options.pointer, option, value);
      if (result !== 0) throw new CephError(result, `librbd refused ${String(value)} as image option ${option}`);
    }
    return await work(options.pointer);
  } finally {
    callSync('rbd_image_options_destroy', options.pointer);
  }
}
