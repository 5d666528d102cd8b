import { createRequire } from 'node:module';
import { Refused, messageOf } from '@hawser/sdk';
import type koffi from 'koffi';

/** What Hawser calls in librados and librbd, as their headers declare it. A lab test has the C compiler confirm that. */
export const PROTOTYPES = {
  rados_create2: ['int', 'rados_t *, const char *, const char *, uint64_t'],
  rados_conf_read_file: ['int', 'rados_t, const char *'],
  rados_conf_set: ['int', 'rados_t, const char *, const char *'],
  rados_conf_get: ['int', 'rados_t, const char *, char *, size_t'],
  rados_connect: ['int', 'rados_t'],
  rados_shutdown: ['void', 'rados_t'],
  rados_cluster_fsid: ['int', 'rados_t, char *, size_t'],
  rados_wait_for_latest_osdmap: ['int', 'rados_t'],
  rados_mon_command: [
    'int',
    'rados_t, const char **, size_t, const char *, size_t, char **, size_t *, char **, size_t *',
  ],
  rados_mgr_command: [
    'int',
    'rados_t, const char **, size_t, const char *, size_t, char **, size_t *, char **, size_t *',
  ],
  rados_buffer_free: ['void', 'char *'],
  rados_pool_lookup: ['int64_t', 'rados_t, const char *'],
  rados_pool_reverse_lookup: ['int', 'rados_t, int64_t, char *, size_t'],
  rados_ioctx_create2: ['int', 'rados_t, int64_t, rados_ioctx_t *'],
  rados_ioctx_get_pool_name: ['int', 'rados_ioctx_t, char *, unsigned int'],
  rados_ioctx_destroy: ['void', 'rados_ioctx_t'],
  rados_ioctx_set_namespace: ['void', 'rados_ioctx_t, const char *'],
  rados_set_pool_full_try: ['void', 'rados_ioctx_t'],
  rados_stat: ['int', 'rados_ioctx_t, const char *, uint64_t *, time_t *'],
  rados_aio_create_completion2: ['int', 'void *, rados_callback_t, rados_completion_t *'],
  rados_aio_stat: ['int', 'rados_ioctx_t, const char *, rados_completion_t, uint64_t *, time_t *'],
  rados_aio_is_complete: ['int', 'rados_completion_t'],
  rados_aio_get_return_value: ['int', 'rados_completion_t'],
  rados_aio_cancel: ['int', 'rados_ioctx_t, rados_completion_t'],
  rados_aio_release: ['void', 'rados_completion_t'],
  rados_lock_exclusive: [
    'int',
    'rados_ioctx_t, const char *, const char *, const char *, const char *, struct timeval *, uint8_t',
  ],
  rados_unlock: ['int', 'rados_ioctx_t, const char *, const char *, const char *'],
  rados_list_lockers: [
    'ssize_t',
    'rados_ioctx_t, const char *, const char *, int *, char *, size_t *, char *, size_t *, char *, size_t *, char *, size_t *',
  ],
  rados_break_lock: ['int', 'rados_ioctx_t, const char *, const char *, const char *, const char *'],
  rados_object_list_begin: ['rados_object_list_cursor', 'rados_ioctx_t'],
  rados_object_list_end: ['rados_object_list_cursor', 'rados_ioctx_t'],
  rados_object_list_is_end: ['int', 'rados_ioctx_t, rados_object_list_cursor'],
  rados_object_list_cursor_free: ['void', 'rados_ioctx_t, rados_object_list_cursor'],
  rados_object_list: [
    'int',
    'rados_ioctx_t, const rados_object_list_cursor, const rados_object_list_cursor, const size_t, const char *, const size_t, rados_object_list_item *, rados_object_list_cursor *',
  ],
  rados_object_list_free: ['void', 'const size_t, rados_object_list_item *'],
  rados_create_read_op: ['rados_read_op_t', 'void'],
  rados_read_op_exec: [
    'void',
    'rados_read_op_t, const char *, const char *, const char *, size_t, char **, size_t *, int *',
  ],
  rados_read_op_omap_get_vals2: [
    'void',
    'rados_read_op_t, const char *, const char *, uint64_t, rados_omap_iter_t *, unsigned char *, int *',
  ],
  rados_read_op_operate: ['int', 'rados_read_op_t, rados_ioctx_t, const char *, int'],
  rados_release_read_op: ['void', 'rados_read_op_t'],
  rados_omap_get_next2: ['int', 'rados_omap_iter_t, char **, char **, size_t *, size_t *'],
  rados_omap_get_end: ['void', 'rados_omap_iter_t'],
  rados_create_write_op: ['rados_write_op_t', 'void'],
  rados_write_op_create: ['void', 'rados_write_op_t, int, const char *'],
  rados_write_op_assert_exists: ['void', 'rados_write_op_t'],
  rados_write_op_cmpext: ['void', 'rados_write_op_t, const char *, size_t, uint64_t, int *'],
  rados_write_op_remove: ['void', 'rados_write_op_t'],
  rados_write_op_exec: ['void', 'rados_write_op_t, const char *, const char *, const char *, size_t, int *'],
  rados_write_op_omap_cmp: ['void', 'rados_write_op_t, const char *, uint8_t, const char *, size_t, int *'],
  rados_write_op_omap_set: [
    'void',
    'rados_write_op_t, const char *const *, const char *const *, const size_t *, size_t',
  ],
  rados_write_op_omap_rm_keys: ['void', 'rados_write_op_t, const char *const *, size_t'],
  rados_write_op_operate: ['int', 'rados_write_op_t, rados_ioctx_t, const char *, time_t *, int'],
  rados_release_write_op: ['void', 'rados_write_op_t'],

  rbd_pool_init: ['int', 'rados_ioctx_t, bool'],
  rbd_image_options_create: ['void', 'rbd_image_options_t *'],
  rbd_image_options_set_uint64: ['int', 'rbd_image_options_t, int, uint64_t'],
  rbd_image_options_set_string: ['int', 'rbd_image_options_t, int, const char *'],
  rbd_image_options_destroy: ['void', 'rbd_image_options_t'],
  rbd_create4: ['int', 'rados_ioctx_t, const char *, uint64_t, rbd_image_options_t'],
  rbd_clone3: ['int', 'rados_ioctx_t, const char *, const char *, rados_ioctx_t, const char *, rbd_image_options_t'],
  rbd_rename: ['int', 'rados_ioctx_t, const char *, const char *'],
  rbd_remove_with_progress: ['int', 'rados_ioctx_t, const char *, librbd_progress_fn_t, void *'],
  rbd_open_by_id: ['int', 'rados_ioctx_t, const char *, rbd_image_t *, const char *'],
  rbd_open_by_id_read_only: ['int', 'rados_ioctx_t, const char *, rbd_image_t *, const char *'],
  rbd_close: ['int', 'rbd_image_t'],
  rbd_resize2: ['int', 'rbd_image_t, uint64_t, bool, librbd_progress_fn_t, void *'],
  rbd_flatten_with_progress: ['int', 'rbd_image_t, librbd_progress_fn_t, void *'],
  rbd_metadata_set: ['int', 'rbd_image_t, const char *, const char *'],
  rbd_update_features: ['int', 'rbd_image_t, uint64_t, uint8_t'],
  rbd_mirror_image_create_snapshot: ['int', 'rbd_image_t, uint64_t *'],
  rbd_mirror_image_get_mode: ['int', 'rbd_image_t, rbd_mirror_image_mode_t *'],
  rbd_mirror_image_get_info: ['int', 'rbd_image_t, rbd_mirror_image_info_t *, size_t'],
  rbd_mirror_image_get_info_cleanup: ['void', 'rbd_mirror_image_info_t *'],
  rbd_snap_create: ['int', 'rbd_image_t, const char *'],
  rbd_snap_remove: ['int', 'rbd_image_t, const char *'],
  rbd_snap_remove_by_id: ['int', 'rbd_image_t, uint64_t'],
  rbd_snap_rollback_with_progress: ['int', 'rbd_image_t, const char *, librbd_progress_fn_t, void *'],
  rbd_snap_list: ['int', 'rbd_image_t, rbd_snap_info_t *, int *'],
  rbd_snap_get_namespace_type: ['int', 'rbd_image_t, uint64_t, rbd_snap_namespace_type_t *'],
  rbd_snap_list_end: ['void', 'rbd_snap_info_t *'],
  rbd_watchers_list: ['int', 'rbd_image_t, rbd_image_watcher_t *, size_t *'],
  rbd_watchers_list_cleanup: ['void', 'rbd_image_watcher_t *, size_t'],

  getxattr: ['ssize_t', 'const char *, const char *, void *, size_t'],
} as const;

/** The numbers and layouts that Hawser takes from the headers, by the C expression that gives each. */
export const C = {
  LIBRADOS_CMPXATTR_OP_EQ: 1,
  LIBRADOS_CREATE_IDEMPOTENT: 0,
  LIBRADOS_CREATE_EXCLUSIVE: 1,
  LIBRADOS_LOCK_FLAG_MAY_RENEW: 1,
  LIBRADOS_OPERATION_FULL_FORCE: 128,
  RBD_IMAGE_OPTION_FORMAT: 0,
  RBD_IMAGE_OPTION_FEATURES: 1,
  RBD_IMAGE_OPTION_ORDER: 2,
  RBD_IMAGE_OPTION_STRIPE_UNIT: 3,
  RBD_IMAGE_OPTION_STRIPE_COUNT: 4,
  RBD_IMAGE_OPTION_DATA_POOL: 10,
  RBD_IMAGE_OPTION_CLONE_FORMAT: 12,
  RBD_FEATURE_LAYERING: 1,
  RBD_FEATURE_EXCLUSIVE_LOCK: 4,
  RBD_FEATURE_OBJECT_MAP: 8,
  RBD_FEATURE_FAST_DIFF: 16,
  RBD_FEATURE_DEEP_FLATTEN: 32,
  RBD_FEATURE_JOURNALING: 64,
  RBD_MIRROR_IMAGE_MODE_JOURNAL: 0,
  RBD_SNAP_NAMESPACE_TYPE_USER: 0,
  'sizeof(rados_object_list_item)': 48,
  'offsetof(rados_object_list_item, oid_length)': 0,
  'offsetof(rados_object_list_item, oid)': 8,
  'sizeof(rbd_snap_info_t)': 24,
  'offsetof(rbd_snap_info_t, id)': 0,
  'offsetof(rbd_snap_info_t, name)': 16,
  'sizeof(rbd_mirror_image_info_t)': 16,
  'offsetof(rbd_mirror_image_info_t, primary)': 12,
  'sizeof(rbd_image_watcher_t)': 24,
  'offsetof(rbd_image_watcher_t, addr)': 0,
} as const;

export type FunctionName = keyof typeof PROTOTYPES;
export type Pointer = bigint;
export type Argument = string | number | boolean | Pointer | Buffer | readonly string[] | readonly number[] | null;

type Koffi = typeof koffi;
type Library = ReturnType<Koffi['load']>;
type Bound = ReturnType<Library['func']>;

const LIBRARIES: Readonly<Record<string, string>> = { rados: 'librados.so.2', rbd: 'librbd.so.1' };

let loaded: Koffi | undefined;
let progressType: ReturnType<Koffi['pointer']> | undefined;
const libraries = new Map<string | null, Library>();
const functions = new Map<FunctionName, Bound>();

function ffi(): Koffi {
  return (loaded ??= createRequire(import.meta.url)('koffi') as Koffi);
}

/** Loads a shared library, or the C library for `null`, and keeps it for good. */
export function loadLibrary(file: string | null): Library {
  try {
    const library = libraries.get(file) ?? ffi().load(file);
    libraries.set(file, library);
    return library;
  } catch (cause) {
    const message = `Ceph's library ${String(file)} cannot be loaded (${messageOf(cause)}). Install librados2 and librbd1.`;
    throw new Refused(message, { cause });
  }
}

export function loadLibraries(): void {
  Object.values(LIBRARIES).forEach(loadLibrary);
}

export function bind(name: FunctionName): Bound {
  let bound = functions.get(name);
  if (!bound) {
    const [result, parameters] = PROTOTYPES[name];
    const plain = `${result} ${name}(${parameters})`
      .replace(
        /\b(rados\w*_t|rados_object_list_(?:cursor|item)|rbd_\w+_t|librbd_progress_fn_t|time_t|struct timeval)\b( \*(?=[,)]))?/g,
        'void *',
      )
      .replace(/\bconst /g, '')
      .replace(/\bssize_t/g, 'int64_t');
    bound = loadLibrary(LIBRARIES[name.split('_')[0] ?? ''] ?? null).func(plain);
    functions.set(name, bound);
  }
  return bound;
}

/** Calls a function that does no I/O, on the main thread. */
export function callSync(name: FunctionName, ...args: Argument[]): number {
  return Number(bind(name)(...args));
}

/** Calls a function that allocates something, and returns it. */
export function allocate(name: FunctionName, ...args: Argument[]): Pointer {
  const pointer: unknown = bind(name)(...args);
  if (typeof pointer !== 'bigint') throw new Error(`${name} ran out of memory.`);
  return pointer;
}

/** Calls a function that may block, on a thread of libuv's pool. It cannot be interrupted. */
export function callOnThread(name: FunctionName, ...args: Argument[]): Promise<number> {
  return new Promise((resolve, reject) => {
    bind(name).async(...args, (error: Error | null, result: unknown) => {
      if (error) reject(error);
      else resolve(Number(result));
    });
  });
}

/**
 * Gives `work` a `librbd_progress_fn_t` that makes librbd give up, with ECANCELED, once the signal aborts. librbd counts
 * objects, not bytes, so `report` gets the fraction that is done.
 */
export async function withProgress<T>(
  signal: AbortSignal,
  work: (callback: Pointer) => Promise<T>,
  report?: (fraction: number) => void,
): Promise<T> {
  progressType ??= ffi().pointer(ffi().proto('int', ['uint64_t', 'uint64_t', 'void *']));
  const callback = ffi().register((done: number | bigint, total: number | bigint) => {
    if (total > 0) report?.(Number(done) / Number(total));
    return signal.aborted ? -125 : 0;
  }, progressType);
  try {
    return await work(callback);
  } finally {
    ffi().unregister(callback);
  }
}

/** An output parameter: eight bytes in which a C function stores a pointer or a size. */
export class OutParam {
  readonly memory = Buffer.alloc(8);

  constructor(initial: number | Pointer = 0) {
    this.memory.writeBigUInt64LE(BigInt(initial));
  }

  get pointer(): Pointer {
    return this.memory.readBigUInt64LE();
  }

  get size(): number {
    return Number(this.pointer);
  }
}

/** Copies the bytes that a struct points to at `offset`, and whose length it has at `lengthOffset`. */
export function bytesIn(struct: Buffer, offset: number, lengthOffset: number): Buffer {
  const [address, length] = [new OutParam(), new OutParam()];
  struct.copy(address.memory, 0, offset);
  struct.copy(length.memory, 0, lengthOffset);
  return bytesAt(address, length);
}

/** Copies native memory. */
export function bytesAt(address: OutParam, length: OutParam): Buffer {
  return length.size === 0 ? Buffer.alloc(0) : Buffer.from(new Uint8Array(ffi().view(address.pointer, length.size)));
}

/** Copies a buffer that librados allocated, and frees it. */
export function takeBytes(address: OutParam, length: OutParam): Buffer {
  const bytes = bytesAt(address, length);
  if (address.pointer !== 0n) callSync('rados_buffer_free', address.pointer);
  return bytes;
}

/** Reads the `char *` that a struct has at `offset`. */
export function stringAt(struct: Buffer, offset: number): string {
  return String(ffi().decode(struct, offset, 'str'));
}

/** Reads the text that a function left in a buffer. */
export function textIn(buffer: Buffer): string {
  return buffer.toString('utf8', 0, buffer.indexOf(0));
}
