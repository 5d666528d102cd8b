// The first NodeStageVolume of an image volume, which attaches, formats and mounts it, beside the bare commands.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { install } from '../lab/labs.js';
import { median, rounded, startLoad, timed } from './csi-load.js';

const SIZE = 2 ** 30;
const ROUNDS = 31;

// Timed by the shell, so that starting it does not count.
const BARE = `truncate -s "$2" "$1.img"
start=$EPOCHREALTIME
device=$(losetup --find --show "$1.img"); mkfs.ext4 -q "$device"; mount -t ext4 "$device" "$1"
echo "$start $EPOCHREALTIME"
umount "$1"; losetup -d "$device"; rm "$1.img"`;

export default async function () {
  await install('host');
  const load = await startLoad('image', SIZE);
  const path = join(load.dir, 'bare');
  mkdirSync(path);
  const [ours, bare]: number[][] = [[], []];
  try {
    for (let round = 0; round < ROUNDS; round += 1) {
      const volume = load.volume();
      await volume.create();
      ours.push(await timed(volume.stage));
      await volume.unstage();
      await volume.delete();
      const { stdout } = await execa('bash', ['-ec', BARE, 'bash', path, `${SIZE}`], { env: { LC_ALL: 'C' } });
      const [start, end] = stdout.split(' ').map(Number);
      bare.push(1000 * (end - start));
    }
  } finally {
    await load.stop();
  }
  return {
    stageMs: rounded(median(ours)),
    bareMs: rounded(median(bare)),
    timesBare: rounded(median(ours) / median(bare)),
  };
}
