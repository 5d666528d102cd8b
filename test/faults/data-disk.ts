import { mkdirSync, rmSync, statfsSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { execa } from 'execa';
import { eventually } from '../lab/labs.js';
import { run } from './machine.js';

/** An ext4 of the suite's own, for one driver's data folder. */
export class DataDisk {
  private device = '';

  constructor(readonly path: string) {}

  async make() {
    mkdirSync(this.path, { recursive: true });
    await run('truncate', '--size=1G', `${this.path}.img`);
    await run('mkfs.ext4', '-q', '-m0', '-e', 'remount-ro', `${this.path}.img`);
    this.device = (await eventually(() => run('losetup', '--find', '--show', `${this.path}.img`), 10_000)).stdout;
    await run('mount', this.device, this.path);
    return this;
  }

  /** Returns whether it is full. */
  async fill() {
    const grow =
      'for size in 64M 4M 256K 16K 4K; do while fallocate -o $(stat -c %s "$0") -l $size "$0"; do :; done; done';
    writeFileSync(join(this.path, 'filler'), '');
    await run('sh', '-c', grow, join(this.path, 'filler'));
    return statfsSync(this.path).bavail < 256;
  }

  free() {
    rmSync(join(this.path, 'filler'));
  }

  /** As after an I/O error. A remount cannot do it while files are open for writing. */
  async turnReadOnly() {
    await execa('tee', [`/sys/fs/ext4/${basename(this.device)}/trigger_fs_error`], { input: 'fault suite' });
  }

  /** Nothing may be using it. */
  async repair() {
    await eventually(() => run('umount', this.path), 60_000, 50);
    await eventually(async () => {
      // 1 says that it has corrected something.
      const checked = await execa('e2fsck', ['-p', this.device], { reject: false });
      if (checked.exitCode > 1) throw checked;
    }, 30_000);
    await run('mount', this.device, this.path);
  }
}
