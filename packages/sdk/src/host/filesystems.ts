import { inject } from '../backend/inject.js';
import type { Call } from '../contracts/call.js';
import { HawserError, Refused, errnoOf, toHawserError } from '../errors.js';
import { BlockDevices } from './block-devices.js';
import { Executor } from './executor.js';
import { filesystemType } from './filesystem-types.js';
import { Mounter } from './mounter.js';
import { hasPrivilege } from './privileges.js';

/** ext2, ext3, ext4, XFS and btrfs on block devices. The engine decides when; this knows how. */
export abstract class Filesystems {
  /** What the device's signatures say it holds, such as `ext4` or `crypto_LUKS`. Finding nothing proves nothing. */
  abstract probe(device: string, call: Call): Promise<string | undefined>;
  /** Overwrites the device. `options` replace the defaults. */
  abstract format(device: string, type: string, options: readonly string[] | undefined, call: Call): Promise<void>;
  /** Before a writable mount: mends what is safe to mend. Returns whether `grow` should follow the mount. */
  abstract prepare(device: string, type: string, call: Call): Promise<boolean>;
  /** Mounts it, beside its origin if it is a copy. */
  abstract mount(device: string, path: string, type: string, options: readonly string[], call: Call): Promise<void>;
  /** Grows a mounted filesystem to fill its device. */
  abstract grow(device: string, path: string, type: string, call: Call): Promise<void>;
}

/** ext leaves the end of a device unused if a block group would not fit there. */
const EXT_SLACK = 4 * 2 ** 20;

export class FilesystemTools implements Filesystems {
  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(BlockDevices) private readonly devices: BlockDevices,
  ) {}

  async probe(device: string, call: Call): Promise<string | undefined> {
    const { stdout } = await this.executor.run(['blkid', '--probe', '--output=export', device], call, { accept: [2] });
    return /^TYPE=(.+)$/m.exec(stdout)?.[1] ?? (/^PTTYPE=/m.test(stdout) ? 'a partition table' : undefined);
  }

  async format(device: string, type: string, options: readonly string[] | undefined, call: Call): Promise<void> {
    const { force, mkfsDefaults } = filesystemType(type);
    const chosen = (options ?? mkfsDefaults).filter((option) => option !== force);
    await this.executor.run([`mkfs.${type}`, force, ...chosen, device], call);
  }

  async prepare(device: string, type: string, call: Call): Promise<boolean> {
    // XFS and btrfs replay their logs and check themselves as they mount, and grow only while mounted.
    if (filesystemType(type).family !== 'ext') return true;
    const hasRoom = await this.extHasRoom(device, call);
    // Growing while mounted goes through the journal, and so survives a crash. Unmounted, it takes a full check.
    const growNow = hasRoom && !(type === 'ext4' && hasPrivilege('CAP_SYS_RESOURCE'));
    const checked = await this.executor.run(['e2fsck', '-p', ...(growNow ? ['-f'] : []), device], call, {
      accept: [1, 2, 3, 4],
    });
    if (checked.exitCode === 4) {
      throw new Refused(
        `The ${type} filesystem on ${device} has damage that is not safe to mend unattended, so it was not mounted. ` +
          'Take a snapshot, then use the volume as a raw block device and run e2fsck on it.',
      );
    }
    // It must not be killed halfway, whatever becomes of the call.
    if (growNow) await this.executor.run(['resize2fs', device], { ...call, signal: new AbortController().signal });
    return hasRoom && !growNow;
  }

  async mount(device: string, path: string, type: string, options: readonly string[], call: Call): Promise<void> {
    const { family, mountOptions } = filesystemType(type);
    const mount = (): Promise<void> => this.mounter.mount(device, path, type, [...mountOptions, ...options], call);
    try {
      await mount();
    } catch (cause) {
      const { code, message, cause: systemError } = toHawserError(cause);
      const readOnly = options.includes('ro');
      if (family === 'btrfs' && errnoOf(systemError) === 'EEXIST' && !readOnly) {
        // Before Linux 6.7, btrfs does not mount a copy beside its origin until the copy has an id of its own.
        await this.executor.run(['btrfstune', '-f', '-m', device], call);
        return mount();
      }
      const hint = readOnly
        ? 'If its journal needs replaying, as after a crash or in a copy of a live volume, mount it writable once.'
        : "Check the mount options, and the node's kernel log.";
      throw new HawserError(code, `${message} ${hint}`, { cause });
    }
  }

  async grow(device: string, path: string, type: string, call: Call): Promise<void> {
    const commands = {
      ext: ['resize2fs', device],
      xfs: ['xfs_growfs', '-d', path],
      btrfs: ['btrfs', 'filesystem', 'resize', 'max', path],
    } as const;
    const { family } = filesystemType(type);
    await this.executor.run(commands[family], call).catch((cause: unknown) => {
      if (family !== 'ext' || hasPrivilege('CAP_SYS_RESOURCE') || call.signal.aborted) throw cause;
      throw new Refused(
        `${device} has grown, but without CAP_SYS_RESOURCE its ${type} filesystem cannot follow while it is mounted. ` +
          'It does at its next mount.',
        { cause },
      );
    });
  }

  private async extHasRoom(device: string, call: Call): Promise<boolean> {
    // A superblock that cannot be read is for e2fsck to report.
    const { stdout } = await this.executor.run(['dumpe2fs', '-h', device], call, { accept: [1] });
    const field = (name: string): number => Number(new RegExp(`^${name}:\\s+(\\d+)$`, 'm').exec(stdout)?.[1]);
    const size = (await this.devices.inspect(device))?.size ?? 0;
    return size - field('Block count') * field('Block size') >= EXT_SLACK;
  }
}
