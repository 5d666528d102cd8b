import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { expect, it } from '@jest/globals';
import { describeFolder, exported, fillFolder, using } from '../../transfers.js';
import { type Harness, MIB } from './harness.js';

/** `npm run test:long -- ceph-transfers` has the rest. */
export function transferTests(harness: () => Harness) {
  it('exports an image, imports it with its class, and rolls it back', async () => {
    const { create, start, users } = harness();
    const engine = await start('porter', users.both.config, { store: 'embedded', transferAddress: '127.0.0.1' });
    const { controller } = engine;
    const parameters = { pool: 'rbd', mounter: 'qemu-storage-daemon' };
    const { handle } = await create(parameters, { size: { required: 64 * MIB } }, controller);
    const contents = await using(engine, handle, (at) => fillFolder(at).then(() => describeFolder(at)));
    const snapshot = await controller.createSnapshot({ name: 'filled', volume: handle });
    await using(engine, handle, (at) => writeFileSync(join(at, 'later'), 'later'));
    await controller.rollBackVolume({ handle, snapshot: snapshot.handle });

    const archive = await exported(engine, { kind: 'volume', handle });
    const copy = await controller.importVolume({ name: 'imported' }, Readable.from([archive]));
    expect(copy.attributes).toMatchObject(parameters);
    expect(await using(engine, copy.handle, describeFolder)).toBe(contents);
    await controller.deleteSnapshot(snapshot);
    for (const one of [handle, copy.handle]) await controller.deleteVolume({ handle: one });
  });
}
