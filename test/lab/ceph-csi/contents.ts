// Reads and writes a volume of ceph-csi's with no driver, and with no kernel module.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type CephLab, scratch } from '../labs.js';
import { type Made, imageOf, isCephFs } from './layouts.js';

type Ceph = Pick<CephLab, 'run'>;

/** Keeps the subvolume mounted during `work`, as a node of ceph-csi's would. */
export async function withSubvolume<T>(ceph: Ceph, { attributes }: Made, work: (path: string) => T | Promise<T>) {
  const path = scratch();
  await ceph.run(['ceph-fuse', '-r', attributes.subvolumePath, path], { stdio: 'ignore' });
  try {
    return await work(path);
  } finally {
    await ceph.run(['umount', path]);
  }
}

/** Writes to an image that exists, which `rbd` does only from a diff. */
export async function writeImage(ceph: Ceph, image: string, bytes: Buffer, offset = 0) {
  const range = Buffer.alloc(16);
  range.writeBigUInt64LE(BigInt(offset));
  range.writeBigUInt64LE(BigInt(bytes.length), 8);
  const input = Buffer.concat([Buffer.from('rbd diff v1\nw'), range, bytes, Buffer.from('e')]);
  await ceph.run(['rbd', 'import-diff', '--no-progress', '-', image], { input });
}

/** Gives a volume these files. An image, which must have 16 MiB or more, gets a new ext4. */
export async function fillVolume(ceph: Ceph, volume: Made, files: Record<string, string>) {
  const write = (folder: string) => {
    for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text, { flush: true });
  };
  if (isCephFs(volume)) return withSubvolume(ceph, volume, write);
  const dir = scratch();
  const [folder, disk] = [join(dir, 'files'), join(dir, 'disk')];
  mkdirSync(folder);
  write(folder);
  await ceph.run(['mkfs.ext4', '-q', '-d', folder, disk, '16M']);
  await writeImage(ceph, imageOf(volume), readFileSync(disk));
}

export async function readVolume(ceph: Ceph, volume: Made, file: string) {
  if (isCephFs(volume)) return withSubvolume(ceph, volume, (path) => readFileSync(join(path, file), 'utf8'));
  const disk = join(scratch(), 'disk');
  await ceph.run(['rbd', 'export', '--no-progress', imageOf(volume), disk]);
  return String((await ceph.run(['debugfs', '-R', `cat ${file}`, disk])).stdout);
}
