import { readFileSync, readdirSync } from 'node:fs';
import { readFile, realpath, stat } from 'node:fs/promises';
import { basename } from 'node:path';
import { inject } from '../backend/inject.js';
import type { Call } from '../contracts/call.js';
import { InUse, Unavailable, errnoOf, undefinedIfMissing } from '../errors.js';
import { waitUntil } from '../util/time.js';
import { deviceNumber } from './block-devices.js';
import { Executor } from './executor.js';
import { Mounter } from './mounter.js';

/** How to set up a loop device. */
export interface LoopOptions {
  readonly readOnly: boolean;
  /** Bypasses the file's page cache, as it must if something else also writes to the file. */
  readonly direct?: boolean;
}

/** Makes files available as block devices. Inject it. */
export abstract class LoopDevices {
  /** Returns the file's loop device, setting one up unless it has one. */
  abstract attach(file: string, options: LoopOptions, call: Call): Promise<string>;
  /** The file's loop devices. They are matched by inode, since a path means another file in another mount namespace. */
  abstract find(file: string, call: Call): Promise<string[]>;
  /** Makes the device take its file's new size. */
  abstract refresh(device: string, call: Call): Promise<void>;
  /** Resolves only once the device has released its file. Throws `InUse` while it is open or mounted. */
  abstract detach(device: string, call: Call): Promise<void>;
}

/** udev opens a device for a moment after each change. */
const SETTLE_MS = 3000;

export class Losetup implements LoopDevices {
  /** Each device's file, which stays the same until its sequence number changes. */
  private readonly files = new Map<string, { readonly sequence: string; readonly identity: string }>();

  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Mounter) private readonly mounter: Mounter,
  ) {}

  async attach(file: string, options: LoopOptions, call: Call): Promise<string> {
    const [existing] = await this.find(file, call);
    if (existing !== undefined) return existing;
    const flags = [...(options.readOnly ? ['--read-only'] : []), ...(options.direct ? ['--direct-io=on'] : [])];
    const { stdout } = await this.executor.run(['losetup', '--show', ...flags, ...this.chooseDevice(), file], call);
    const device = stdout.trim();
    if (!/^\/dev\/loop\d+$/.test(device)) throw new Unavailable(`losetup named no device for ${file}. Try again.`);
    if (options.readOnly || (await readFile(`/sys/block/${basename(device)}/ro`, 'utf8')).trim() === '0') return device;
    // losetup silently makes a read-only device when it cannot open the file for writing.
    await this.detach(device, call);
    throw new Unavailable(`${file} cannot be opened for writing. Check that its disk has not gone read-only.`);
  }

  // `losetup --associated` and `--nooverlap` ask every loop device's file for its inode, and so hang on one whose FUSE
  // daemon is stuck. Here only the devices whose file has the same base name are asked.
  async find(file: string, call: Call): Promise<string[]> {
    const own = await stat(file, { bigint: true }).catch(undefinedIfMissing);
    if (!own) return [];
    const [name, identity] = [basename(await realpath(file)), `${deviceNumber(own.dev)} ${own.ino}`];
    const found = [];
    for (const loop of readdirSync('/sys/block')) {
      const known = this.files.get(loop);
      if (known && known.identity !== identity && known.sequence === sequenceOf(loop)) continue;
      if (basename(backingFileOf(loop)) !== name) continue;
      if ((await this.identityOfFile(loop, call)) === identity) found.push(`/dev/${loop}`);
    }
    return found;
  }

  async refresh(device: string, call: Call): Promise<void> {
    await this.executor.run(['losetup', '--set-capacity', device], call);
  }

  async detach(device: string, call: Call): Promise<void> {
    const before = bindingOf(device);
    if (before === undefined) return;
    // On an open device this succeeds, and only arranges for the detach to happen at the last close.
    await this.executor.run(['losetup', '--detach', device], call).catch((error: unknown) => {
      // An earlier attempt may have arranged just that.
      if (bindingOf(device) === before) throw error;
    });
    if (await waitUntil(() => bindingOf(device) !== before, SETTLE_MS, call.signal)) return;
    throw new InUse(`${device} is still open or mounted, perhaps in a container. Stop what uses it, and try again.`);
  }

  /** The device and inode numbers of a loop device's file. Many files may have one name, so each is asked only once. */
  private async identityOfFile(loop: string, call: Call): Promise<string> {
    const [sequence, known] = [sequenceOf(loop), this.files.get(loop)];
    if (known?.sequence === sequence) return known.identity;
    const list = ['losetup', '--list', '--noheadings', '--output=BACK-MAJ:MIN,BACK-INO', `/dev/${loop}`] as const;
    const identity = (await this.executor.run(list, call, { accept: [1] })).stdout.trim().replace(/\s+/g, ' ');
    const isSure = sequence !== '' && sequence === sequenceOf(loop) && /^\d+:\d+ \d+$/.test(identity);
    if (isSure) this.files.set(loop, { sequence, identity });
    return identity;
  }

  /**
   * Avoids a free device whose node is still bind-mounted: whoever has that mount would get access to the next file on
   * it.
   */
  private chooseDevice(): string[] {
    const bound = new Set(
      this.mounter
        .table()
        .all('/loop')
        .map(({ root }) => root),
    );
    const isFree = (name: string): boolean => backingFileOf(name) === '';
    if (![...bound].some((root) => /^\/loop\d+$/.test(root) && isFree(root.slice(1)))) return ['--find', '--'];
    let number = 0;
    while (bound.has(`/loop${number}`) || !isFree(`loop${number}`)) number += 1;
    return ['--', `/dev/loop${number}`];
  }
}

/** The path of a loop device's file, as the kernel shows it. Empty for a device that has none. */
export function backingFileOf(device: string): string {
  return attributeOf(device, 'loop/backing_file');
}

/** A number that changes whenever the device gets a file or loses it. Empty before Linux 5.15. */
function sequenceOf(device: string): string {
  return attributeOf(device, 'diskseq');
}

/** Distinguishes one use of a loop device from the next, which may begin the moment that it is free. */
function bindingOf(device: string): string | undefined {
  const file = backingFileOf(device);
  return file === '' ? undefined : sequenceOf(device) || file;
}

function attributeOf(device: string, name: string): string {
  try {
    return readFileSync(`/sys/block/${basename(device)}/${name}`, 'utf8').replace(/\n$/, '');
  } catch (error) {
    if (['ENOENT', 'ENODEV', 'ENXIO'].includes(errnoOf(error) ?? '')) return '';
    throw error;
  }
}
