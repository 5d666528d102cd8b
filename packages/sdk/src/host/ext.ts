import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { rm, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { inject } from '../backend/inject.js';
import { formatSize } from '../backend/size.js';
import type { Call } from '../contracts/call.js';
import { digest } from '../util/digest.js';
import { NoSpace, Refused, Unavailable, messageOf } from '../errors.js';
import { BlockDevices } from './block-devices.js';
import { leaveCgroup } from './cgroups.js';
import { CommandFailed, Executor, environment } from './executor.js';
import { hasPrivilege } from './privileges.js';
import { StateDir } from './state-dir.js';

/** What growing a filesystem has to know of its volume. The caller of `Filesystems.prepare` implements it. */
export interface GrowthContext {
  /** Unique to the volume. Its copies have other ids. */
  readonly id: string;
  /** Whether the storage under it can take this many more bytes. */
  hasRoom(bytes: number): Promise<boolean>;
}

/** ext leaves the end of a device unused if a block group would not fit there. */
const SLACK_BYTES = 4 * 2 ** 20;

/** The exit code of `flock` while the grow script has the device locked. */
const STILL_GROWING = 75;

const DEVICE_ERROR = /Input\/output error|short (read|write)|Error (reading|writing)|unable to set superblock flags/;

/**
 * Growing an unmounted ext has no journal. So it runs outside Hawser's cgroup, where a restart does not interrupt it,
 * and keeps an undo file, by which it is rolled back unless the result passes a full check. It begins once Hawser has
 * moved it there, and keeps the device open and locked, so that a new Hawser neither detaches nor uses it meanwhile.
 * Without `UNIX_IO_NOZEROOUT`, e2fsprogs 1.47 loses the resize inode's block when it keeps an undo file.
 */
const GROW = `
  trap '' PIPE HUP INT TERM
  read go && exec 3<"$1" && flock 3 || exit
  said=$(UNIX_IO_NOZEROOUT=1 resize2fs -z "$2" "$1" 2>&1 && e2fsck -fn "$1" 2>&1); status=$?
  undone() { out=$(e2undo "$2" "$1" 2>&1) && ! echo "$out" | grep -q 'IO error' && sync "$1"; }
  if [ $status = 0 ] || [ ! -s "$2" ] || undone "$@"; then rm -f "$2"; fi
  echo "$said" | grep -v -e '^Overwriting' -e e2undo -e '^Please run' -e '^after the aborted' >&2
  exit $status`;

/** Checks and grows ext2, ext3 and ext4 before they are mounted. */
export class ExtTools {
  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(BlockDevices) private readonly devices: BlockDevices,
    @inject(StateDir) private readonly state: StateDir,
  ) {}

  /** Returns whether it should be grown once it is mounted. A growth that fails never keeps it from mounting. */
  async prepare(device: string, type: string, volume: GrowthContext, call: Call): Promise<boolean> {
    const undo = join(this.state.path, `growth-${digest(volume.id, 24)}.e2undo`);
    await this.rollBack(device, undo, volume, call);
    const { unused, needsReplay } = await this.readSuperblock(device, call);
    if (needsReplay) await this.replayJournal(device, type, call);
    // Growing while mounted goes through the journal, and so survives a crash. Unmounted, it takes a full check.
    const online = type === 'ext4' && hasPrivilege('CAP_SYS_RESOURCE');
    // Only ext4 leaves its new inode tables unwritten. The others write them, and as much again to the undo file.
    const written = unused / (type === 'ext4' ? 1000 : 8);
    const wanted =
      unused >= SLACK_BYTES && (await volume.hasRoom(written)) && (online || (await this.fitsUndo(written, call)));
    await this.check(device, type, wanted && !online, call);
    if (!wanted || online) return wanted;
    try {
      await call.step('growing the filesystem', () => growUnmounted(device, undo));
    } catch (error) {
      call.log.warn(`The filesystem could not be grown by ${formatSize(unused)}.`, { error: messageOf(error) });
      await this.rollBack(device, undo, volume, call);
      await this.check(device, type, true, call);
    }
    return false;
  }

  /**
   * Undoes a growth that was killed, or that could not undo itself. It must run before e2fsck, which makes that
   * impossible.
   */
  private async rollBack(device: string, undo: string, volume: GrowthContext, call: Call): Promise<void> {
    if (!existsSync(undo)) return;
    if (!(await volume.hasRoom(0))) {
      throw new NoSpace(
        `A growth of the filesystem on ${device} has to be undone, and its pool is full. Free some space.`,
      );
    }
    const command = [
      'flock',
      '--wait=5',
      `--conflict-exit-code=${STILL_GROWING}`,
      device,
      'e2undo',
      undo,
      device,
    ] as const;
    const { exitCode, stdout, stderr } = await this.executor.run(command, call, { accept: [1, STILL_GROWING] });
    if (exitCode === STILL_GROWING)
      throw new Unavailable(`The filesystem on ${device} is still being grown. Try again.`);
    // e2undo exits with 0 although writes have failed, and flushes nothing.
    const output = `${stdout} ${stderr}`.trim();
    if (DEVICE_ERROR.test(output) || /IO error|while opening `|resource busy/.test(output))
      throw deviceFailed(device, output);
    await this.executor.run(['sync', device], call);
    // The filesystem has been used since, or the file is unusable. Either way, e2fsck decides next.
    if (exitCode !== 0) call.log.warn('A growth of the filesystem was not undone.', { error: output });
    await rm(undo, { force: true });
  }

  /** An undo file that runs out of space cannot be replayed at all. */
  private async fitsUndo(written: number, call: Call): Promise<boolean> {
    const { bavail, bsize } = await statfs(this.state.path);
    if (bavail * bsize >= written / 2 + SLACK_BYTES) return true;
    call.log.warn(`${this.state.path} has no room for an undo file, so the filesystem is not grown.`);
    return false;
  }

  /**
   * e2fsck empties the journal even if its writes fail, as they do in a full pool, and what was fsynced is lost. The kernel
   * keeps the journal then. The mount is in a namespace of its own, so it ends with the process.
   */
  private async replayJournal(device: string, type: string, call: Call): Promise<void> {
    const mount = ['mount', '--no-mtab', '--internal-only', '-t', type, '-o', 'ro', device, this.state.path];
    await this.executor.run(['unshare', '--mount', ...mount], call).catch((cause: unknown) => {
      if (!(cause instanceof CommandFailed)) throw cause;
      throw new Unavailable(
        `The journal on ${device} could not be replayed, and is kept. Check that its storage is up, has room, and is not ` +
          "locked by another client. If it is, see the kernel's log, take a snapshot, and run e2fsck on the raw volume.",
        { cause },
      );
    });
  }

  private async readSuperblock(device: string, call: Call): Promise<{ unused: number; needsReplay: boolean }> {
    // e2fsck reports a superblock that cannot be read. dumpe2fs exits with the low byte of its error's number.
    const { stdout } = await this.executor.run(['dumpe2fs', '-h', device], call).catch((error: unknown) => {
      if (error instanceof CommandFailed) return error.result;
      throw error;
    });
    const field = (name: string): number => Number(new RegExp(`^${name}:\\s+(\\d+)$`, 'm').exec(stdout)?.[1]);
    return {
      unused: ((await this.devices.inspect(device))?.size ?? 0) - field('Block count') * field('Block size'),
      needsReplay: /^Filesystem features:.* needs_recovery/m.test(stdout),
    };
  }

  private async check(device: string, type: string, fully: boolean, call: Call): Promise<void> {
    const command = ['e2fsck', '-p', ...(fully ? ['-f'] : []), device] as const;
    await this.executor.run(command, call, { accept: [1, 2, 3] }).catch((cause: unknown) => {
      if (!(cause instanceof CommandFailed)) throw cause;
      const { exitCode, stdout, stderr } = cause.result;
      if (DEVICE_ERROR.test(stdout + stderr)) throw deviceFailed(device, cause);
      if (exitCode < 4 || exitCode > 7) throw cause;
      throw new Refused(
        `The ${type} filesystem on ${device} has damage that is not safe to repair unattended, so it was not mounted. ` +
          'Take a snapshot, then use the volume as a raw block device and run e2fsck on it.',
        { cause },
      );
    });
  }
}

export function deviceFailed(device: string, cause: unknown): Unavailable {
  return new Unavailable(
    `${device} failed a read or a write, so its filesystem may well be intact. Check that its storage is up, has ` +
      `room, and is not locked by another client. ${messageOf(cause)}`,
    { cause },
  );
}

/** It takes no signal: it must not be killed halfway, even if the call is aborted. */
async function growUnmounted(device: string, undo: string): Promise<void> {
  const child = spawn('sh', ['-c', GROW, 'hawser-grow', device, undo], {
    cwd: '/',
    detached: true,
    env: environment({}),
    stdio: ['pipe', 'ignore', 'pipe'],
  });
  await once(child, 'spawn');
  const ended = Promise.all([text(child.stderr), once(child, 'exit')]);
  child.stdin.on('error', () => undefined); // Its exit code explains a broken pipe.
  try {
    await leaveCgroup(Number(child.pid));
    child.stdin.write('\n');
  } finally {
    child.stdin.end();
  }
  const [stderr] = await ended;
  if (child.exitCode !== 0) throw new CommandFailed('resize2fs', { stdout: '', stderr, exitCode: child.exitCode ?? 1 });
}
