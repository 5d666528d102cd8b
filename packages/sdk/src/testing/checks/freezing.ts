import { writeFile } from 'node:fs/promises';
import { setTimeout as delay } from 'node:timers/promises';
import { ensure, skip } from '../assertions.js';
import type { Check } from '../check.js';
import { type Effect, intercepted } from '../effects/interception.js';
import { ensureThawed } from '../kernel.js';
import { randomData, succeeds, writeDurably } from '../open-volume.js';
import { fromSnapshot } from './copies.js';

const FILESYSTEM = { filesystem: true };

/** A back end may itself keep writers waiting after `captured()`, so it waits for the kit's write no longer than this. */
const WRITE_MS = 1000;

export const freezeChecks: readonly Check[] = [
  {
    id: 'freeze/closed-file',
    promise: 'A file that was closed before a snapshot is in it, with no fsync, and nothing stays frozen.',
    remedy: "Capture every write that the volume has acknowledged, also one in a client's cache.",
    async run(context) {
      context.ability('snapshots');
      context.needDevice();
      context.needRoot();
      const data = randomData();
      const volume = await context.create();
      const opened = await context.node.open(volume, FILESYSTEM);
      await writeFile(opened.file, data);
      const snapshot = await context
        .snapshot(volume)
        .finally(() => ensureThawed(context.harness, opened, 'afterwards'));
      await opened.close();
      const copy = await context.create({ origin: fromSnapshot(snapshot) });
      await context.node.ensureHolds(copy, data, 'The closed file in the restore', FILESYSTEM);
    },
  },
  {
    id: 'freeze/captured',
    promise: 'No write gets into a snapshot once createSnapshot() has called spec.captured().',
    remedy: 'Call spec.captured() only after the storage system has confirmed the snapshot, or not at all.',
    async run(context) {
      const snapshots = context.ability('snapshots');
      const [before, after] = [randomData(4096), randomData(4096)];
      const volume = await context.createDirectly();
      const { opened } = await context.node.attach(volume);
      await opened.write(before);
      const file = await opened.openForWriting();
      const closeFile = context.defer(() => file.close());

      const late: { write?: Promise<boolean>; turn?: Promise<unknown> } = {};
      const captured = (): void => {
        late.write ??= succeeds(writeDurably(file, after));
        late.turn ??= Promise.race([late.write, delay(WRITE_MS, undefined, { ref: false })]);
      };
      // The write goes before whatever the back end does next, which is the worst case.
      const intercept = async <T>(effect: Effect<T>): Promise<T> => {
        await late.turn;
        return effect.perform();
      };
      const spec = { ...context.snapshotSpec(), captured };
      const { ref } = await intercepted({ intercept }, () => context.snapshotDirectly(volume, spec));
      if (!late.write) skip('createSnapshot() does not call captured().');
      ensure(await late.write, 'A write after captured() failed.');
      await closeFile();
      await opened.close();

      const wanted = { ...context.spec(), size: volume.size };
      const copy = await context.createDirectly((call) => snapshots.restore(ref, wanted, call));
      const { opened: restored } = await context.node.attach(copy);
      ensure(!(await restored.holds(after)), 'The snapshot has a write that began after captured().');
      await restored.ensureHolds(before, 'The restore');
    },
  },
];
