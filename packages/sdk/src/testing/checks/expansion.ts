import { type Check, ensure, ensureSame } from '../check.js';
import { type Medium, sample, succeeds } from '../medium.js';

/** That the last bytes of a device which has grown to `size` are blank and usable. A folder need not have a limit. */
export async function ensureRoom(medium: Medium, size: number): Promise<void> {
  if (!medium.raw) return;
  const tail = sample();
  const position = size - tail.length;
  ensure(await medium.holds(Buffer.alloc(tail.length), position), `The device does not end in zeros at ${size} bytes.`);
  ensure(await succeeds(medium.write(tail, position)), `The device takes no write just below ${size} bytes.`);
}

export const expansionChecks: readonly Check[] = [
  {
    id: 'expand/idle',
    promise: 'expand() grows a volume, can be repeated, and never shrinks one.',
    remedy: 'Compare with the present size first, and return the size that the volume has afterwards.',
    async run(trial) {
      const expansion = trial.part('expansion');
      const { ref, size: before } = await trial.make();
      const expand = (size: number): Promise<number> => trial.rig.direct((call) => expansion.expand(ref, size, call));
      const wanted = before + trial.rig.size;
      const size = await expand(wanted);
      ensure(size >= wanted, `expand() to ${wanted} bytes returned ${size}.`);
      ensureSame('The size after the same expand() again', await expand(wanted), size);
      ensureSame('The size after expand() to a smaller one', await expand(before), size);
      ensureSame('The size that get() reports', (await trial.get(ref)).size, size);
    },
  },
  {
    id: 'expand/in-use',
    promise: 'A volume grows while it is in use, and keeps its data.',
    remedy: 'Add refresh() if an attached device does not take the new size by itself.',
    async run(trial) {
      const { rig } = trial;
      trial.part('expansion');
      const data = sample();
      const volume = await trial.create();
      const medium = await trial.open(volume);
      await medium.write(data);
      const { handle } = volume;
      const size = volume.size + rig.size;
      const { onNode } = await rig.controller.expandVolume({ handle, size: { required: size } }, rig.caller);
      if (onNode) await rig.mounts.expand({ handle, size }, rig.caller);
      await ensureRoom(medium, size);
      await medium.close();
      await trial.ensureHolds(volume, data, 'The grown volume');
    },
  },
];
