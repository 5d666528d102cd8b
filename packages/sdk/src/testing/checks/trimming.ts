import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { formatSize } from '../../backend/size.js';
import { waitUntil } from '../../util/time.js';
import { ensure, skip } from '../assertions.js';
import type { Check } from '../check.js';
import { deviceOf, takesDiscards, trafficOf } from '../kernel.js';
import { randomData, writeDurably } from '../open-volume.js';
import { MEASURABLE_BYTES } from '../space.js';

const FILESYSTEM = { filesystem: true };

export const trimChecks: readonly Check[] = [
  {
    id: 'trim/free',
    promise: 'Trimming discards the blocks that a file has given up, and harms no data.',
    remedy: 'Discard no more than the range that is asked for, or attach a device that takes no discards.',
    async run(context) {
      const { harness } = context;
      context.needDevice();
      context.needRoot();
      const data = randomData();
      const volume = await context.create();
      const opened = await context.node.open(volume, FILESYSTEM);
      const device = await deviceOf(harness, opened);
      if (!(await takesDiscards(device))) skip('The device takes no discards.');
      const trim = (): Promise<unknown> => harness.controller.trimVolume({ handle: volume.handle }, harness.caller);

      const junk = await open(join(opened.path, 'junk'), 'w');
      const closeJunk = context.defer(() => junk.close());
      await writeDurably(junk, randomData(MEASURABLE_BYTES));
      await opened.write(data);
      await trim(); // What was never used must not count.
      const before = await trafficOf(device);
      await junk.truncate();
      await junk.sync();
      await closeJunk();

      let discarded = 0;
      const isDiscarded = async (): Promise<boolean> => {
        await trim();
        discarded = (await trafficOf(device)).discarded - before.discarded;
        // A filesystem leaves out the ends of a range that do not fill one of the device's units.
        return before.written === 0 || discarded >= MEASURABLE_BYTES / 2;
      };
      const done = await waitUntil(isDiscarded, harness.options.settleMs ?? 30_000, new AbortController().signal);
      ensure(done, `A file gave up ${formatSize(MEASURABLE_BYTES)}, and ${discarded} bytes were discarded.`);
      if (before.written === 0)
        context.extent = 'The device does not count its discards, so only the data was checked.';
      await opened.close();
      await context.node.ensureHolds(volume, data, 'The trimmed volume', FILESYSTEM);
    },
  },
];
