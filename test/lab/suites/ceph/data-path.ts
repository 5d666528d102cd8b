import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { expect, it } from '@jest/globals';
import { execa } from 'execa';
import { scratch } from '../../labs.js';
import { type Harness, MIB, RAW } from './harness.js';
import { QEMU, mountOn, readDirect } from './mounted.js';

const PAGE = 4096;

/** How many requests the kernel sends at once to the FUSE daemon of a mount. */
async function depthOf(mountPoint: string) {
  const connection = (await execa('stat', ['--format=%d', mountPoint])).stdout;
  const connections = scratch();
  await execa('mount', ['-t', 'fusectl', 'fusectl', connections]);
  try {
    return Number(readFileSync(`${connections}/${connection}/max_background`, 'utf8'));
  } finally {
    await execa('umount', [connections]);
  }
}

export function dataPathTests(harness: () => Harness) {
  it('takes many writes at once through QEMU, and mixes none up though the image asks for no copies', async () => {
    const node = await harness().start('writer', harness().users.node.config, { role: 'node' });
    const made = await harness().create(QEMU, { usages: [RAW] });
    await harness().sh(`rbd config image set ${made.name} rbd_disable_zero_copy_writes false`);
    const volume = await mountOn(harness(), node, made, { usage: RAW });
    expect(await depthOf(volume.attachmentDir.mountPoint)).toBe(64);

    // Every other page, so that the kernel cannot merge them when it writes them all back.
    const expected = Buffer.alloc(2 * MIB);
    const device = await open(volume.path, 'r+');
    for (let offset = 0; offset < expected.length; offset += 2 * PAGE) {
      randomBytes(PAGE).copy(expected, offset);
      await device.write(expected, offset, PAGE, offset);
    }
    await device.sync();
    await device.close();
    expect((await readDirect(volume.path, 0, expected.length)).equals(expected)).toBe(true);

    await volume.unmount();
    await harness().controller.deleteVolume(made);
  });
}
