import { abortable, withTimeout } from '../../time.js';
import { type Check, ensure, ensureSame } from '../check.js';
import { sample, succeeds, writeDurably } from '../medium.js';

/** A fenced client may block instead of failing. */
const BLOCKED_MS = 15_000;

export const fencingChecks: readonly Check[] = [
  {
    id: 'fence/writer',
    promise: 'Once fence() resolves, no write of a live client lands. It can still detach, and unfence() lifts it.',
    remedy: 'Fence in the storage system, for files that are open too, and wait until that is in force.',
    async run(trial) {
      const { rig } = trial;
      trial.part('fencer');
      const data = sample();
      const volume = await trial.make();
      const { ref } = volume;
      const { source, medium } = await trial.attach(volume);
      const identify = (): Promise<string> => rig.direct((call) => trial.part('fencer').identify(ref, source, call));
      const client = await identify();
      ensure(client, 'identify() named no client.');
      await medium.write(data);
      const writer = await medium.openForWriting();
      // A fenced file may report its lost write once more when it is closed.
      const closeWriter = trial.defer(() => rig.direct(() => writer.close().catch(() => undefined)));
      ensureSame('The client, identified again', await identify(), client);

      const act = (verb: 'fence' | 'unfence'): Promise<void> =>
        rig.direct((call) => trial.part('fencer')[verb](ref, client, call), {});
      const unfence = trial.defer(() => act('unfence'));
      await act('fence');
      const late = withTimeout(BLOCKED_MS, undefined, (signal) => abortable(writeDurably(writer, sample()), signal));
      ensure(!(await succeeds(late)), 'A write and its fsync succeeded after fence() had resolved.');
      await act('fence');
      await closeWriter();
      await medium.close();
      await unfence();
      await act('unfence');

      const next = (await trial.attach(volume)).medium;
      await next.ensureHolds(data, 'After the fenced write, the volume');
      await next.write(sample());
      await next.close();
      await rig.direct((call) => rig.volumes.delete(ref, call));
      await act('unfence');
    },
  },
];
