import { readFile, realpath } from 'node:fs/promises';
import { basename } from 'node:path';
import { type Call, Executor, Mounter, inject, messageOf, undefinedIfMissing } from '@hawser/sdk';

/**
 * Has an image's loop device bypass the page cache, which would hold a second copy of what the volume caches.
 *
 * That is safe only on plain ext4. A direct write goes out from the volume's own page, which may change meanwhile, and
 * that spoils the checksums of btrfs and ZFS. On XFS, a write of less than a block can race with a reflink, and leave
 * stale data in the rest of the block.
 */
export class DirectIo {
  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Mounter) private readonly mounter: Mounter,
  ) {}

  /** Leaves the device buffered where direct I/O is unsafe or impossible, or where that cannot be told. */
  async tryToEnable(device: string, image: string, call: Call): Promise<void> {
    try {
      const home = this.mounter.table().containing(await realpath(image));
      if (home?.type !== 'ext4' || (await mayNeedStablePages(home.device))) return;
      if (await this.fallsBackToCache(image, home.device, call)) return;
      // A device that is set up with direct I/O gets the disk's sector size, and a filesystem made for 512 bytes would no
      // longer mount. Asked afterwards, the kernel keeps the sector size, and refuses if the disk's is larger.
      await this.executor.run(['losetup', '--direct-io=on', device], call);
    } catch (error) {
      call.signal.throwIfAborted();
      call.log.debug('An image stays buffered.', { image, reason: messageOf(error) });
    }
  }

  /**
   * ext4 sends direct writes through the page cache for a file that has no extents, is encrypted, or whose data is
   * journalled. A full disk can cut those short, and a direct loop device may take a short write for a whole one.
   */
  private async fallsBackToCache(image: string, disk: string, call: Call): Promise<boolean> {
    // The mount table leaves out the options that are the filesystem's own defaults.
    const options = await readFile(
      `/proc/fs/ext4/${basename(await realpath(`/sys/dev/block/${disk}`))}/options`,
      'utf8',
    );
    const [attributes = ''] = (await this.executor.run(['lsattr', image], call)).stdout.split(' ');
    return options.split('\n').includes('data=journal') || !attributes.includes('e') || /[jE]/.test(attributes);
  }
}

/** Whether a disk computes parity or checksums from a page while writing it, as RAID 5 does. Linux tells since 5.10. */
async function mayNeedStablePages(disk: string): Promise<boolean> {
  const read = (queue: string): Promise<string | undefined> =>
    readFile(`/sys/dev/block/${disk}/${queue}/stable_writes`, 'utf8').catch(undefinedIfMissing);
  // A partition has no queue of its own.
  return ((await read('queue')) ?? (await read('../queue')))?.trim() !== '0';
}
