import { mkdirSync } from 'node:fs';
import { execa } from 'execa';

/** Mounts a small filesystem of the test's own at `path`, on a file beside it. */
export async function ownDisk(path: string, size: string, type = 'ext4') {
  mkdirSync(path, { recursive: true });
  await execa('truncate', ['--size', size, `${path}.img`]);
  await execa(`mkfs.${type}`, ['-q', ...(type === 'ext4' ? ['-m0'] : []), `${path}.img`]);
  await execa('mount', ['-o', type === 'ext4' ? 'loop,errors=remount-ro' : 'loop', `${path}.img`, path]);
}

/** Appends to a file until its disk takes no more. btrfs finds more room after a commit. */
export async function fill(file: string) {
  for (const block of ['1M', '1M', '4k', '1k']) {
    await execa('dd', ['if=/dev/zero', `of=${file}`, `bs=${block}`, 'oflag=append', 'conv=notrunc'], { reject: false });
    await execa('sync', ['--file-system', file], { reject: false });
  }
}

/** Has the ext4 or XFS at `path` stop, as it would after an error of its disk. */
export async function stopFilesystem(path: string) {
  const [type, device] = (await execa('findmnt', ['-rno', 'FSTYPE,SOURCE', '--mountpoint', path])).stdout.split(' ');
  if (type === 'xfs') await execa('xfs_io', ['-x', '-c', 'shutdown', path]);
  else await execa('tee', [`/sys/fs/ext4/${device.replace('/dev/', '')}/trigger_fs_error`], { input: 'test' });
}
