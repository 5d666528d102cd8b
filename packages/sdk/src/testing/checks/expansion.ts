import { ensure, ensureSame } from '../assertions.js';
import type { Check } from '../check.js';
import { type OpenVolume, randomData, succeeds } from '../open-volume.js';

/**
 * Checks that the last bytes of a device which has grown to `size` are blank and usable. A folder need not have a
 * limit.
 */
export async function ensureRoom(opened: OpenVolume, size: number): Promise<void> {
  if (!opened.raw) return;
  const tail = randomData();
  const position = size - tail.length;
  ensure(await opened.holds(Buffer.alloc(tail.length), position), `The device does not end in zeros at ${size} bytes.`);
  ensure(await succeeds(opened.write(tail, position)), `The device takes no write just below ${size} bytes.`);
}

export const expansionChecks: readonly Check[] = [
  {
    id: 'expand/idle',
    promise: 'expand() grows a volume, can be repeated, and never shrinks one.',
    remedy: 'Compare with the present size first, and return the size that the volume has afterwards.',
    async run(context) {
      const expansion = context.ability('expansion');
      const { ref, size: before } = await context.createDirectly();
      const expand = (size: number): Promise<number> =>
        context.harness.callBackend((call) => expansion.expand(ref, size, call));
      const wanted = before + context.harness.size;
      const size = await expand(wanted);
      ensure(size >= wanted, `expand() to ${wanted} bytes returned ${size}.`);
      ensureSame('The size after the same expand() again', await expand(wanted), size);
      ensureSame('The size after expand() to a smaller one', await expand(before), size);
      ensureSame('The size that get() reports', (await context.get(ref)).size, size);
    },
  },
  {
    id: 'expand/in-use',
    promise: 'A volume grows while it is in use, and keeps its data.',
    remedy: 'Add refresh() if an attached device does not take the new size by itself.',
    async run(context) {
      const { harness } = context;
      context.ability('expansion');
      const data = randomData();
      const volume = await context.create();
      const opened = await context.node.open(volume);
      await opened.write(data);
      const { handle } = volume;
      const size = volume.size + harness.size;
      const { onNode } = await harness.controller.expandVolume({ handle, size: { required: size } }, harness.caller);
      if (onNode) await harness.mounts.expand({ handle, size }, harness.caller);
      await ensureRoom(opened, size);
      await opened.close();
      await context.node.ensureHolds(volume, data, 'The grown volume');
    },
  },
];
