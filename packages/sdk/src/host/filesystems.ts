import { inject } from '../backend/inject.js';
import type { Call } from '../contracts/call.js';
import { HawserError, InvalidArgument, Refused, errnoOf, toHawserError } from '../errors.js';
import { CommandFailed, Executor } from './executor.js';
import { ExtTools, type GrowthContext, deviceFailed } from './ext.js';
import { filesystemType } from './filesystem-types.js';
import { filesystemOptions, optionNames } from './mount-flags.js';
import { Mounter } from './mounter.js';
import { hasPrivilege } from './privileges.js';
import { withoutNewerXfsFeatures } from './xfs-features.js';

/** ext2, ext3, ext4, XFS and btrfs on block devices. Formats, checks, mounts and grows them. Inject it. */
export abstract class Filesystems {
  /** What the device's signatures say it holds, such as `ext4` or `crypto_LUKS`. Finding none does not prove it empty. */
  abstract probe(device: string, call: Call): Promise<string | undefined>;
  /** Overwrites the device. `options` replace the defaults. */
  abstract format(device: string, type: string, options: readonly string[] | undefined, call: Call): Promise<void>;
  /**
   * Before a writable mount: repairs what is safe to repair. Returns whether `grow` should follow the mount. Nothing is
   * grown unless `volume` says that the storage under the device can take the bytes that growing would write.
   */
  abstract prepare(device: string, type: string, call: Call, volume?: GrowthContext): Promise<boolean>;
  /** Mounts it. A copy can be mounted while its origin is. */
  abstract mount(device: string, path: string, type: string, options: readonly string[], call: Call): Promise<void>;
  /** Grows a mounted filesystem to fill its device. */
  abstract grow(device: string, path: string, type: string, call: Call): Promise<void>;
}

/** A filesystem on a read-only device cannot be mounted until it has been mounted writable once. */
export class NeedsRecovery extends Refused {}

export class FilesystemTools implements Filesystems {
  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(ExtTools) private readonly ext: ExtTools,
  ) {}

  async probe(device: string, call: Call): Promise<string | undefined> {
    const probing = ['blkid', '--probe', '--output=export', device] as const;
    const { stdout, exitCode } = await this.executor.run(probing, call, { accept: [2, 8] });
    if (exitCode === 8) return 'the signatures of several filesystems';
    const found = /^TYPE=(.+)$/m.exec(stdout)?.[1] ?? (/^PTTYPE=/m.test(stdout) ? 'a partition table' : undefined);
    if (found !== undefined) return found;
    // blkid also finds nothing on a device that it cannot read. This read covers the superblock of each filesystem.
    const reading = [
      'dd',
      `if=${device}`,
      'of=/dev/null',
      'bs=128k',
      'count=1',
      'iflag=direct',
      'status=none',
    ] as const;
    await this.executor.run(reading, call).catch((cause: unknown) => {
      throw call.signal.aborted ? cause : deviceFailed(device, cause);
    });
    return undefined;
  }

  async format(device: string, type: string, options: readonly string[] | undefined, call: Call): Promise<void> {
    const { force, mkfsDefaults } = filesystemType(type);
    const chosen = (options ?? mkfsDefaults).filter((option) => option !== force);
    const portable =
      type === 'xfs' ? withoutNewerXfsFeatures((await this.executor.run(['mkfs.xfs', '-V'], call)).stdout, chosen) : [];
    await this.executor.run([`mkfs.${type}`, force, ...portable, ...chosen, device], call).catch((cause: unknown) => {
      const isMisuse = cause instanceof CommandFailed && /usage:|invalid|unknown|bad /i.test(cause.result.stderr);
      if (!options || !isMisuse) throw cause;
      throw new InvalidArgument(
        `mkfs.${type} does not take the "mkfsOptions" ${chosen.join(' ')} (${cause.result.stderr.split('\n')[0] ?? ''}). ` +
          'The volume is still empty: correct its class, and create it again.',
        { cause },
      );
    });
  }

  prepare(
    device: string,
    type: string,
    call: Call,
    volume: GrowthContext = { id: device, hasRoom: () => Promise.resolve(true) },
  ): Promise<boolean> {
    // XFS and btrfs replay their logs and check themselves as they mount, and grow only while mounted.
    return filesystemType(type).family === 'ext' ? this.ext.prepare(device, type, volume, call) : volume.hasRoom(0);
  }

  async mount(device: string, path: string, type: string, options: readonly string[], call: Call): Promise<void> {
    const { family, mountOptions } = filesystemType(type);
    const mount = (): Promise<void> => this.mounter.mount(device, path, type, [...mountOptions, ...options], call);
    try {
      await mount();
    } catch (cause) {
      const { code, message, cause: systemError } = toHawserError(cause);
      const errno = errnoOf(systemError);
      const isDuplicateUuid = family === 'btrfs' && errno === 'EEXIST';
      // btrfs says EIO where the others say EROFS.
      if (options.includes('ro') && (isDuplicateUuid || errno === 'EROFS' || (family === 'btrfs' && errno === 'EIO'))) {
        const reason = 'Its journal needs replaying, as after a crash or in a copy of a live volume.';
        throw new NeedsRecovery(`${message} ${reason} Mount it writable once, as ReadWriteOnce.`, { cause });
      }
      if (isDuplicateUuid) {
        // Before Linux 6.7, btrfs does not mount a copy beside its origin until the copy has an id of its own.
        await this.executor.run(['btrfstune', '-f', '-m', device], call);
        return mount();
      }
      if (errno === 'EIO') throw deviceFailed(device, cause);
      const own = errno === 'EINVAL' ? optionNames(filesystemOptions(options)) : '';
      const hint = own ? `Check the mount options ${own}, which ${type} may not take, and` : 'Check';
      throw new HawserError(code, `${message} ${hint} the node's kernel log.`, { cause });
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
}
