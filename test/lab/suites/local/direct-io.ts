import * as fs from 'node:fs';
import { basename, join } from 'node:path';
import { describe, expect, it } from '@jest/globals';
import { MIB, startLocal } from '../../../../packages/backend-local/test/engine.js';
import { scratch } from '../../labs.js';
import { cloneOf, mounted, run } from './rig.js';

const EXT4 = 'mkfs.ext4 -q -b4096 $0';

/** An engine whose data folder is on a disk of that kind, which the script `prepare` formats. */
async function startOnDisk(sectorBytes: number, stableWrites: number, prepare: string) {
  const [image, folder] = [join(scratch(), 'disk'), scratch()];
  await run('truncate', '--size=128M', image);
  const device = (await run('losetup', '--find', '--show', `--sector-size=${sectorBytes}`, image)).stdout;
  await run('sh', '-ec', prepare, device);
  await run('mount', device, folder);
  // It goes with its filesystem.
  await run('losetup', '--detach', device);
  const setStableWrites = (value) => fs.writeFileSync(`/sys/block/${basename(device)}/queue/stable_writes`, `${value}`);
  setStableWrites(stableWrites);
  const local = await startLocal(folder);
  return {
    local,
    async stop() {
      // The setting would outlast this use of the device.
      setStableWrites(0);
      await local.engine.stop();
    },
  };
}

describe('an image keeps sectors of 512 bytes', () => {
  it.each([
    ['and bypasses the cache on a disk that has those', 512, 0, EXT4, '1'],
    ['and stays buffered on a disk that has larger ones', 4096, 0, EXT4, '0'],
    ['and stays buffered on a disk that needs stable pages', 512, 1, EXT4, '0'],
    ['and stays buffered where data is journalled by default', 512, 0, `${EXT4}; tune2fs -o journal_data $0`, '0'],
    ['and stays buffered where files have no extents', 512, 0, `${EXT4} -O ^extent,^64bit`, '0'],
  ])('%s', async (_, sectorBytes, stableWrites, prepare, direct) => {
    const { local, stop } = await startOnDisk(sectorBytes, stableWrites, prepare);
    try {
      const volume = await local.create('raw', 'image', { size: 4 * MIB, usage: { block: true } });
      const { path, unmount } = await mounted(local, volume, { block: true });
      const shown = await run('losetup', '--noheadings', '--output=DIO,LOG-SEC', '--associated', local.data('raw'));
      expect(shown.stdout.trim().split(/\s+/)).toEqual([direct, '512']);
      // The first copy leaves the image in the page cache, where the second must not find the old sector.
      for (const text of ['old', 'new']) {
        const sector = join(scratch(), 'sector');
        fs.writeFileSync(sector, text.padEnd(512));
        await run('dd', `if=${sector}`, `of=${path}`, 'bs=512', 'seek=1', 'oflag=direct', 'conv=notrunc');
        await local.create(text, 'image', { ...cloneOf(volume), usage: { block: true } });
        expect(fs.readFileSync(local.data(text)).toString('utf8', 512, 515)).toBe(text);
      }
      await unmount();
    } finally {
      await stop();
    }
  });
});
