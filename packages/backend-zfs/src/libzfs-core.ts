import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { constants } from 'node:os';
import { type Call, Refused, Unavailable, messageOf } from '@hawser/sdk';
import { Semaphore } from '@hawser/sdk/util';
import type koffi from 'koffi';
import { KernelFailed } from './failures.js';
import { poolOf } from './names.js';
import type { Properties } from './properties.js';

// libzfs_core is OpenZFS's stable library, a thin layer over the kernel's ioctls. For what it can do, a call through it
// costs less than starting `zfs`, which ends in the same ioctl.

const LIBRARY = 'libzfs_core.so.3';

/** Every pointer is an `nvlist_t` or an `nvpair_t`, from libnvpair, which the library loads. */
const PROTOTYPES = {
  libzfs_core_init: ['int', ''],
  libzfs_core_fini: ['void', ''],
  lzc_snapshot: ['int', 'void *, void *, _Out_ void **'],
  lzc_destroy_snaps: ['int', 'void *, int, _Out_ void **'],
  lzc_channel_program: ['int', 'str, str, uint64_t, uint64_t, void *, _Out_ void **'],
  lzc_channel_program_nosync: ['int', 'str, str, uint64_t, uint64_t, void *, _Out_ void **'],
  fnvlist_alloc: ['void *', ''],
  fnvlist_add_string: ['void', 'void *, str, str'],
  nvlist_lookup_string: ['int', 'void *, str, _Out_ str *'],
  nvlist_free: ['void', 'void *'],
} as const;

type Name = keyof typeof PROTOTYPES;
type Library = Record<Name, ReturnType<ReturnType<(typeof koffi)['load']>['func']>>;

/** An argument, where an object stands for an nvlist of strings. */
type Argument = string | number | Properties;

/** For Lua: the instructions and the bytes that a channel program may use. */
const LIMITS = [10_000_000, 2 ** 20];

/** Calls on a pool that hangs block their threads, so each pool may use only a quarter of libuv's. */
const THREADS_PER_POOL = Math.ceil((Number(process.env.UV_THREADPOOL_SIZE) || 4) / 4);

const semaphores = new Map<string, Semaphore>();
let loaded: Library | undefined;

export function isModuleLoaded(): boolean {
  return existsSync('/sys/module/zfs');
}

/** Throws unless the library loads and reaches the kernel. */
export function checkLibrary(): void {
  const library = loadLibrary();
  const errno = openDevice(library);
  if (errno !== 0) throw new KernelFailed('opening /dev/zfs', errno);
  library.libzfs_core_fini();
}

function loadLibrary(): Library {
  try {
    if (loaded) return loaded;
    const library = (createRequire(import.meta.url)('koffi') as typeof koffi).load(LIBRARY);
    const functions = Object.entries(PROTOTYPES).map(([name, [result, parameters]]) => [
      name,
      library.func(`${result} ${name}(${parameters})`),
    ]);
    return (loaded = Object.fromEntries(functions) as Library);
  } catch (cause) {
    throw new Refused(`${LIBRARY} cannot be loaded (${messageOf(cause)}). Install OpenZFS 2.1 or later.`, { cause });
  }
}

/** Takes the snapshot and sets its user properties, in one step. */
export async function snapshot(name: string, properties: Properties, call: Call): Promise<void> {
  await request(`taking the snapshot ${name}`, name, call, 'lzc_snapshot', { [name]: '' }, properties);
}

/** All are in one pool. One that has clones is destroyed with the last of them, and one that does not exist counts as destroyed. */
export async function destroySnapshots(names: readonly string[], call: Call): Promise<void> {
  const [first, ...others] = names;
  if (first === undefined) return;
  const doing = `destroying ${first}${others.length > 0 ? ` and ${others.length} more` : ''}`;
  await request(doing, first, call, 'lzc_destroy_snaps', Object.fromEntries(names.map((name) => [name, ''])), 1);
}

/** Runs Lua that is given `args` and returns text. Only with `sync` does it wait for the pool's next commit. */
export function runProgram(
  source: string,
  sync: boolean,
  args: Properties & { name: string },
  call: Call,
): Promise<string> {
  const { name } = args;
  const entry = sync ? 'lzc_channel_program' : 'lzc_channel_program_nosync';
  return request(`running a channel program on ${name}`, name, call, entry, poolOf(name), source, ...LIMITS, args);
}

function request(doing: string, dataset: string, call: Call, name: Name, ...args: Argument[]): Promise<string> {
  const semaphore = semaphores.get(poolOf(dataset)) ?? new Semaphore(THREADS_PER_POOL);
  semaphores.set(poolOf(dataset), semaphore);
  return call.step(doing, async () => {
    for (;;) {
      const { errno, returned = '', detail } = await semaphore.run(call.signal, () => invoke(name, args));
      if (errno === 0) return returned;
      // A signal that happens to reach the thread, such as a child's exit, cancels a channel program.
      if (errno !== constants.errno.EINTR) throw new KernelFailed(doing, errno, detail);
    }
  });
}

/** Returns an error number. ENODEV says that no dataset can exist, which a missing device alone does not show. */
function openDevice(library: Library): number {
  const errno = Number(library.libzfs_core_init());
  const { ENODEV, ENOENT, ENXIO } = constants.errno;
  if (![ENODEV, ENOENT, ENXIO].includes(errno)) return errno;
  if (!isModuleLoaded()) return ENODEV;
  throw new Unavailable("The ZFS module is loaded, but Hawser cannot open /dev/zfs. Give it the node's /dev.");
}

async function invoke(name: Name, args: Argument[]): Promise<{ errno: number; returned?: string; detail?: string }> {
  const library = loadLibrary();
  // The library counts its users, so /dev/zfs is open only during calls, and the module can still be unloaded.
  const opened = openDevice(library);
  if (opened !== 0) return { errno: opened };

  const lists: unknown[] = [];
  const listOf = (values: Properties): unknown => {
    const list: unknown = library.fnvlist_alloc();
    lists.push(list);
    for (const [key, value = ''] of Object.entries(values)) library.fnvlist_add_string(list, key, String(value));
    return list;
  };
  const output: unknown[] = [null];
  const textAt = (key: string): string | undefined => {
    const text: string[] = [''];
    return library.nvlist_lookup_string(output[0], key, text) === 0 ? text[0] : undefined;
  };
  try {
    const inputs = args.map((arg) => (typeof arg === 'object' ? listOf(arg) : arg));
    const errno = await new Promise<number>((resolve, reject) => {
      library[name].async(...inputs, output, (error: Error | null, result: number) => {
        if (error) reject(error);
        else resolve(result);
      });
    });
    return { errno, returned: textAt('return'), detail: textAt('error') };
  } finally {
    for (const list of [...lists, ...output]) library.nvlist_free(list);
    library.libzfs_core_fini();
  }
}
