import { existsSync, readFileSync, readdirSync } from 'node:fs';
import { type FileHandle, mkdir, open, rm, truncate } from 'node:fs/promises';
import { join } from 'node:path';
import { inject } from '../backend/inject.js';
import { cleanUp } from '../util/clean-up.js';
import { type Call, withSignal } from '../contracts/call.js';
import { Timeout, Unavailable, messageOf, undefinedIfMissing } from '../errors.js';
import { abortable, seconds, sleep, waitUntil, withTimeout } from '../util/time.js';
import { CommandFailed, Executor } from './executor.js';
import { tryLock } from './file-lock.js';
import { FreezeGuard } from './freeze-guard.js';
import { Machine } from './machine.js';
import { type Mount, hasStopped } from './mount-table.js';
import { Mounter } from './mounter.js';
import { SharedFreeze } from './shared-freeze.js';
import { StateDir } from './state-dir.js';

/** Freezes mounted filesystems. No freeze outlasts a Hawser that has died or been stopped. Inject it. */
export abstract class Freezer {
  /**
   * Runs `work` with a filesystem flushed and its writers waiting. `mounts` are where it is mounted; if none is
   * writable, `work` simply runs. A freeze that somebody else made is used, and left for them to end: `isOwn` is
   * then `false`, and nothing shows whether it held. Calls for one filesystem share their freeze, until the last has ended.
   *
   * The freeze ends early after `limitMs`, or when the volume is unstaged. The call that `work` is given then aborts,
   * and this throws even if `work` has finished.
   */
  abstract during<T>(
    mounts: readonly Mount[],
    limitMs: number,
    call: Call,
    work: (call: Call, isOwn?: boolean) => Promise<T>,
  ): Promise<T>;
  /** Call it just before an unmount. It ends Hawser's freeze of the filesystem with that device number, if there is one. */
  abstract interrupt(device: string, call: Call): Promise<void>;
  /** Thaws what was left frozen because Hawser and its guard were both killed. */
  abstract recover(call: Call): Promise<void>;
}

/** After `interrupt`, the unmount has this long to begin before a new freeze can make the mount busy again. */
const UNMOUNT_MS = 1000;

export class GuardedFreezer implements Freezer {
  /** Has a record for each freeze, named by boot id and device number. A controller and a node may share it. */
  private readonly folder: string;
  private readonly freezes = new Map<string, SharedFreeze>();
  private readonly unmounts = new Map<string, { disk: string; until: number }>();

  constructor(
    @inject(StateDir) state: StateDir,
    @inject(Machine) private readonly machine: Machine,
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(Executor) private readonly executor: Executor,
  ) {
    this.folder = join(state.path, 'frozen');
  }

  async during<T>(
    mounts: readonly Mount[],
    limitMs: number,
    call: Call,
    work: (call: Call, isOwn?: boolean) => Promise<T>,
  ): Promise<T> {
    const mount = mounts.find(isWritableRoot);
    if (!mount) return work(call);
    const { device, path } = mount;
    const own = new AbortController();
    return withTimeout(limitMs, call.signal, async (limit) => {
      limit.addEventListener('abort', () => {
        const overdue = `${path} may stay frozen for ${seconds(limitMs)}, which was not enough. Try again.`;
        own.abort(call.signal.aborted ? call.signal.reason : new Timeout(overdue));
      });
      if (this.freezes.get(device)?.isEnding)
        await waitUntil(() => !this.freezes.get(device)?.isEnding, Infinity, own.signal);
      limit.throwIfAborted();
      // A freeze that began to end just now would not hold.
      const freeze = this.freezes.get(device);
      if (freeze?.isEnding) throw new Unavailable(`${path} is being thawed after another operation. Try again.`);
      return (freeze ?? this.begin(mount, call)).use(withSignal(call, own.signal), work);
    });
  }

  async interrupt(device: string, call: Call): Promise<void> {
    const record = this.recordOf(device);
    const own = this.freezes.get(device);
    own?.stop.abort(new Unavailable('The volume was unmounted while it was frozen for this call. Try again.'));
    if (existsSync(record)) {
      if (!own) await truncate(record, 1).catch(undefinedIfMissing);
      await call.step('thawing the filesystem', () =>
        waitUntil(() => this.thawAbandoned(device, call), Infinity, call.signal),
      );
    }
    this.unmounts.set(device, { disk: diskOf(device), until: performance.now() + UNMOUNT_MS });
  }

  async recover(call: Call): Promise<void> {
    for (const name of existsSync(this.folder) ? readdirSync(this.folder) : []) {
      const [bootId, device = ''] = name.split(' ');
      await cleanUp(call, (cleanUpCall) =>
        bootId === this.machine.bootId ? this.thawAbandoned(device, cleanUpCall) : rm(join(this.folder, name)),
      );
    }
  }

  private begin(mount: Mount, call: Call): SharedFreeze {
    const freeze = new SharedFreeze((stop, whileFrozen) =>
      this.runFrozen(mount, stop, withSignal(call, stop.signal), whileFrozen).finally(() =>
        this.freezes.delete(mount.device),
      ),
    );
    this.freezes.set(mount.device, freeze);
    return freeze;
  }

  private async runFrozen(
    { device, path }: Mount,
    stop: AbortController,
    call: Call,
    work: (isOwn: boolean) => Promise<void>,
  ): Promise<void> {
    const unmount = this.unmounts.get(device);
    const pause = unmount?.disk === diskOf(device) ? unmount.until - performance.now() : 0;
    if (pause > 0) await sleep(pause, call.signal);
    await this.thawAbandoned(device, call);
    const guard = await this.startGuard(device, path);
    const endedEarly = (): Error =>
      new Unavailable(
        `The freeze of ${path} ended early, because Hawser was stalled or something else ended it. Try again.`,
      );
    call.signal.addEventListener('abort', () => guard.release());
    try {
      call.signal.throwIfAborted();
      const ours = await call.step(`freezing ${path}`, () => abortable(guard.freeze(path), call.signal));
      if (ours) void guard.ended.then(() => stop.abort(endedEarly()));
      await work(ours);
      call.signal.throwIfAborted();
      if (ours && !(await call.step(`thawing ${path}`, () => guard.finish()))) throw endedEarly();
    } finally {
      guard.release();
      await cleanUp(call, async (cleanUpCall) => {
        await abortable(guard.ended, cleanUpCall.signal);
        await this.thawAbandoned(device, cleanUpCall);
      });
    }
  }

  private async startGuard(device: string, path: string): Promise<FreezeGuard> {
    let root: FileHandle | undefined;
    try {
      await mkdir(this.folder, { recursive: true, mode: 0o700 });
      root = await this.openRoot(device);
      if (!root) throw new Error('it was unmounted. Try again.');
      return await FreezeGuard.start(root.fd, this.recordOf(device));
    } catch (cause) {
      throw new Unavailable(`${path} could not be frozen: ${messageOf(cause)}`, { cause });
    } finally {
      await root?.close();
    }
  }

  /** Thaws the filesystem if its guard was killed. Returns `false` while a guard is still at work. */
  private async thawAbandoned(device: string, call: Call): Promise<boolean> {
    const record = this.recordOf(device);
    const file = existsSync(record) ? await open(record, 'r').catch(undefinedIfMissing) : undefined;
    if (!file) return true;
    try {
      // `tryLock` would recreate the record if its guard had just removed it.
      const unlock = await tryLock(`/proc/self/fd/${file.fd}`);
      if (!unlock) return false;
      try {
        if ((await file.stat()).nlink === 0) return true;
        await this.thaw(device, call);
        await rm(record, { force: true });
        return true;
      } finally {
        await unlock();
      }
    } finally {
      await file.close();
    }
  }

  private async thaw(device: string, call: Call): Promise<void> {
    const root = await this.openRoot(device);
    if (!root) return;
    try {
      await this.executor.run(['fsfreeze', '--unfreeze', `/proc/${process.pid}/fd/${root.fd}`], call);
    } catch (error) {
      const wasThawed = error instanceof CommandFailed && error.result.stderr.includes('Invalid argument');
      if (!wasThawed) throw error;
    } finally {
      await root.close();
    }
  }

  /**
   * A freeze applies to the whole filesystem, so any uncovered mount will do. The oldest is tried first: it is
   * unmounted last.
   */
  private async openRoot(device: string): Promise<FileHandle | undefined> {
    const table = this.mounter.table();
    const mounts = table.all(device).filter((mount) => mount.device === device && isWritableRoot(mount));
    for (const { path } of mounts) {
      const root = await open(path, 'r').catch(undefinedIfMissing);
      if (root && deviceOf(root.fd) === device) return root;
      await root?.close();
    }
    if (mounts.length > 0) throw new Unavailable(`${mounts[0]?.path} is covered by another mount, or has just gone.`);
    return undefined;
  }

  private recordOf(device: string): string {
    return join(this.folder, `${this.machine.bootId} ${device}`);
  }
}

function isWritableRoot(mount: Mount): boolean {
  return mount.root === '/' && mount.filesystemOptions.includes('rw') && !hasStopped(mount);
}

/** Changes when a loop device's number is reused for another volume. Empty on a kernel without `diskseq`. */
function diskOf(device: string): string {
  try {
    return readFileSync(`/sys/dev/block/${device}/diskseq`, 'utf8');
  } catch {
    return '';
  }
}

/** By the mount's id, since on btrfs `fstat` gives another device number than the mount table. */
function deviceOf(fd: number): string | undefined {
  const id = /^mnt_id:\s*(\d+)/m.exec(readFileSync(`/proc/self/fdinfo/${fd}`, 'utf8'))?.[1];
  return new RegExp(`^${id} \\d+ (\\S+)`, 'm').exec(readFileSync('/proc/self/mountinfo', 'utf8'))?.[1];
}
