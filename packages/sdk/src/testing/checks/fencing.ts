import { abortable, withTimeout } from '../../util/time.js';
import { type Check, ensure, ensureSame, skip } from '../check.js';
import { type Medium, sample, succeeds, writeDurably } from '../medium.js';
import type { Trial } from '../trial.js';

/** A fenced client may block instead of failing. */
const BLOCKED_MS = 15_000;

/** Opens the volume's file now, for a write that comes after the fence. */
async function startWriter(trial: Trial, medium: Medium): Promise<{ ensureCutOff(): Promise<void> }> {
  const file = await medium.openForWriting();
  // A fenced file may report its lost write once more when it is closed.
  const close = trial.defer(() => trial.rig.direct(() => file.close().catch(() => undefined)));
  return {
    async ensureCutOff() {
      const late = withTimeout(BLOCKED_MS, undefined, (signal) => abortable(writeDurably(file, sample()), signal));
      ensure(!(await succeeds(late)), 'A write and its fsync succeeded after fence() had resolved.');
      await close();
    },
  };
}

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
      const writer = await startWriter(trial, medium);
      ensureSame('The client, identified again', await identify(), client);

      const act = (verb: 'fence' | 'unfence'): Promise<void> =>
        rig.direct((call) => trial.part('fencer')[verb](ref, client, call), {});
      const unfence = trial.defer(() => act('unfence'));
      await act('fence');
      await writer.ensureCutOff();
      await act('fence');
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
  {
    id: 'fence/filesystem',
    promise: 'A fence also stops a filesystem that is mounted on the device.',
    remedy: 'Fence below the block device. The kernel lets a mounted filesystem write on after `blockdev --setro`.',
    async run(trial) {
      const { rig } = trial;
      trial.part('fencer');
      if (rig.plan.kind !== 'block') skip('These volumes are not block devices.');
      trial.needRoot();
      const data = sample();
      const volume = await trial.create();
      const medium = await trial.open(volume, { filesystem: true });
      await medium.write(data);
      const writer = await startWriter(trial, medium);
      for (const { key, holders } of await rig.engine.holds.list({ handle: volume.handle })) {
        for (const { token } of holders)
          await rig.engine.holds.revoke({ key, token, reason: 'a check' }, rig.anonymous);
      }
      await writer.ensureCutOff();
      await medium.close();
      await trial.ensureHolds(volume, data, 'After the fenced write, the filesystem', { filesystem: true });
    },
  },
];
