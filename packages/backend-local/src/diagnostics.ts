import { constants, existsSync } from 'node:fs';
import { access, open, readdir, stat, statfs } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import {
  type Call,
  type Diagnostics,
  Executor,
  type Finding,
  Machine,
  errnoOf,
  formatSize,
  inject,
  undefinedIfMissing,
} from '@hawser/sdk';
import { MOUNT_ADVICE, PROBE_FILE, REPAIR_ADVICE, describeFailure, unmountedDisk } from './data-disk.js';
import { shortage } from './pool.js';
import { Trash } from './trash.js';

/** Each tool, and the package that has it. BusyBox's versions lack options that are needed, and `--version` too. */
const TOOLS = {
  losetup: 'util-linux',
  fsfreeze: 'util-linux',
  flock: 'util-linux',
  cp: 'coreutils',
  dd: 'coreutils',
  du: 'coreutils',
  timeout: 'coreutils',
  rm: 'coreutils',
  sync: 'coreutils',
  find: 'findutils',
};

/** The magic numbers of tmpfs, ramfs and overlayfs, which last no longer than the machine's boot or the container. */
const EPHEMERAL_FILESYSTEMS = [0x01021994, 0x858458f6, 0x794c7630];

export class LocalDiagnostics implements Diagnostics {
  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(Executor) private readonly executor: Executor,
    @inject(Trash) private readonly trash: Trash,
  ) {}

  async diagnose(call: Call): Promise<Finding[]> {
    return [await this.folder(), loopDevices(), await this.tools(call), await this.leftovers()];
  }

  private async folder(): Promise<Finding> {
    const check = 'folder for volumes';
    let path = this.machine.dataDir;
    const absence = await unmountedDisk(path);
    if (absence !== undefined) return { check, status: 'failure', detail: absence, remedy: MOUNT_ADVICE };
    try {
      while (!(await stat(path).catch(undefinedIfMissing))) path = dirname(path);
      await access(path, constants.W_OK);
      await (await open(join(this.machine.dataDir, PROBE_FILE), 'r+').catch(undefinedIfMissing))?.close();
    } catch (error) {
      const isDenied = errnoOf(error) === 'EACCES' || errnoOf(error) === 'EPERM';
      const remedy = isDenied ? 'Run as root, or choose another --data-dir.' : REPAIR_ADVICE;
      return { check, status: 'failure', detail: describeFailure(path, error), remedy };
    }
    const space = await statfs(path);
    const problem = shortage(path, space);
    if (problem !== undefined) {
      return { check, status: 'warning', detail: problem, remedy: 'Delete volumes or snapshots, or grow the disk.' };
    }
    const { type, bsize, bavail } = space;
    const detail = `${this.machine.dataDir} has ${formatSize(bavail * bsize)} free`;
    if (!EPHEMERAL_FILESYSTEMS.includes(type)) return { check, status: 'ok', detail: `${detail}.` };
    const remedy = 'Choose a --data-dir on a disk.';
    return { check, status: 'warning', detail: `${detail}, but is in memory or in a container's own layer.`, remedy };
  }

  private async tools(call: Call): Promise<Finding> {
    const check = 'tools for images and copies';
    const missing: (readonly [string, string])[] = [];
    for (const tool of Object.entries(TOOLS)) {
      await this.executor.run([tool[0], '--version'], call).catch(() => missing.push(tool));
    }
    if (missing.length === 0) return { check, status: 'ok', detail: `Found ${Object.keys(TOOLS).join(', ')}.` };
    return {
      check,
      status: 'failure',
      detail: `Cannot run ${missing.map(([program]) => program).join(', ')}.`,
      remedy: `Install ${[...new Set(missing.map(([, from]) => from))].join(', ')}.`,
    };
  }

  private async leftovers(): Promise<Finding> {
    const check = 'unfinished deletions';
    // The check of the folder reports one that is unreadable.
    const items = await readdir(this.trash.path).catch(() => []);
    if (items.length === 0) return { check, status: 'ok', detail: 'None.' };
    const remedy = 'If they stay, unmount whatever is mounted in them.';
    return { check, status: 'warning', detail: `${items.length} in ${this.trash.path} still take space.`, remedy };
  }
}

function loopDevices(): Finding {
  const check = 'loop devices';
  if (existsSync('/dev/loop-control')) return { check, status: 'ok', detail: '/dev/loop-control exists.' };
  return {
    check,
    status: 'warning',
    detail: '/dev/loop-control is missing, so only directory volumes can be mounted.',
    remedy: "Run `modprobe loop`. In a container, mount the host's /dev.",
  };
}
