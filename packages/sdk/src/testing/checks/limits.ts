import { ensure, ensureSame } from '../assertions.js';
import type { Check } from '../check.js';
import { MIB } from '../harness.js';
import { deviceOf, ioMaxOf, isPartition } from '../kernel.js';

const FIRST = { maxReadIops: '5000', maxWriteIops: '4000' };
const SECOND = { maxReadIops: '0', maxWriteBps: '100Mi' };

const KEEP_LABELS = 'Have label() replace the labels that it is given and keep the others, also on a volume in use.';

export const limitChecks: readonly Check[] = [
  {
    id: 'limit/kept',
    promise: 'A volume keeps its I/O limits, and a change touches only those that it names.',
    remedy: KEEP_LABELS,
    async run(context) {
      const { harness } = context;
      context.needDevice();
      context.needEngineParameters({ ...FIRST, ...SECOND });
      const volume = await context.create({ mutableParameters: FIRST });
      await context.modify(volume, SECOND);
      await harness.restart();
      const { limits } = await harness.controller.getVolume({ handle: volume.handle }, harness.caller);
      ensureSame('Its limits after a change and a restart', limits, { maxWriteIops: 4000, maxWriteBps: 100 * MIB });
    },
  },
  {
    id: 'limit/applied',
    promise: 'The limits of a volume in use are in io.max, and go with it. Without cgroup v2, the volume says so.',
    remedy: KEEP_LABELS,
    async run(context) {
      const { harness } = context;
      context.needDevice();
      context.needEngineParameters({ ...FIRST, ...SECOND });
      context.needRoot();
      const volume = await context.create({ mutableParameters: FIRST });
      const opened = await context.node.open(volume);
      const device = await deviceOf(harness, opened);
      const lines = async (): Promise<string[]> => [...new Set(await ioMaxOf(device))];
      const first = await lines();
      const { unenforced } = await context.modify(volume, SECOND);

      if (first.length === 0 || isPartition(device)) {
        ensure(unenforced, 'No cgroup can limit this device, and modifyVolume did not say so.');
        const { problem } = await harness.mounts.stats({ handle: volume.handle, path: opened.path }, harness.caller);
        ensure(problem?.includes('limit'), `Its limits are not enforced, and its condition is: ${problem ?? 'normal'}`);
        context.extent = `Only the report was checked: ${unenforced}`;
        return;
      }
      ensureSame('io.max after staging', first, [`${device} rbps=max wbps=max riops=5000 wiops=4000`]);
      ensureSame('io.max after a change', await lines(), [`${device} rbps=max wbps=${100 * MIB} riops=max wiops=4000`]);
      await opened.close();
      // Another volume may have the device's number by now.
      ensure(!(await lines()).some((line) => line.endsWith('wiops=4000')), 'io.max has the limits after unstaging.');
    },
  },
];
