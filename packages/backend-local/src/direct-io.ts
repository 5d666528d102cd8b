import { readFile, realpath } from 'node:fs/promises';
import { release } from 'node:os';
import { type Call, Executor, type Mount, Mounter, inject, undefinedIfMissing } from '@hawser/sdk';

/** Has an image's loop device bypass the page cache, which would hold a second copy of what the volume caches. */
export class DirectIo {
  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Mounter) private readonly mounter: Mounter,
  ) {}

  /** Leaves the device buffered where direct I/O is unsafe or impossible. */
  async tryToEnable(device: string, image: string, call: Call): Promise<void> {
    const home = this.mounter.table().containing(await realpath(image));
    if (!home || !suitsDirectIo(home, release()) || (await mayNeedStablePages(home.device))) return;
    // A device that is set up with direct I/O gets the disk's sector size, and a filesystem made for 512 bytes would no
    // longer mount. Asked afterwards, the kernel keeps the sector size, and refuses if the disk's is larger.
    const { exitCode, stderr } = await this.executor.run(['losetup', '--direct-io=on', device], call, { accept: [1] });
    if (exitCode !== 0) call.log.debug('An image stays buffered.', { image, reason: stderr.trim() });
  }
}

/**
 * A direct write goes out from the volume's own page, which may change meanwhile. That spoils the checksums of btrfs
 * and ZFS. And some direct writes fall back to the page cache, where a full disk can cut them short: all of them with
 * `data=journal`, those into a hole on ext3, and unaligned ones into an XFS file that has a reflink. A direct loop
 * device may take a short write for a whole one. Since Linux 6.15, a buffered one ends its writes in the same way.
 */
export function suitsDirectIo(filesystem: Pick<Mount, 'type' | 'filesystemOptions'>, kernel: string): boolean {
  if (filesystem.type === 'ext4') return !filesystem.filesystemOptions.includes('data=journal');
  return filesystem.type === 'xfs' && kernel.localeCompare('6.15', 'en', { numeric: true }) >= 0;
}

/** Whether a disk computes parity or checksums from a page while writing it, as RAID 5 does. Linux tells since 5.10. */
async function mayNeedStablePages(disk: string): Promise<boolean> {
  const read = (queue: string): Promise<string | undefined> =>
    readFile(`/sys/dev/block/${disk}/${queue}/stable_writes`, 'utf8').catch(undefinedIfMissing);
  // A partition has no queue of its own.
  return ((await read('queue')) ?? (await read('../queue')))?.trim() !== '0';
}
