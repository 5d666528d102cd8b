import { abortable, withTimeout } from '../../util/time.js';
import { ensure, ensureSame, skip } from '../assertions.js';
import type { Check } from '../check.js';
import { type OpenVolume, randomData, succeeds, writeDurably } from '../open-volume.js';
import type { CheckContext } from '../check-context.js';

/** A fenced client may block instead of failing. */
const BLOCKED_MS = 15_000;

/** Opens the volume's file now, for a write that comes after the fence. */
async function startWriter(context: CheckContext, opened: OpenVolume): Promise<{ ensureCutOff(): Promise<void> }> {
  const file = await opened.openForWriting();
  // A fenced file may report its lost write once more when it is closed.
  const close = context.defer(() => context.harness.callBackend(() => file.close().catch(() => undefined)));
  return {
    async ensureCutOff() {
      const late = withTimeout(BLOCKED_MS, undefined, (signal) => abortable(writeDurably(file, randomData()), signal));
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
    async run(context) {
      const { harness } = context;
      context.ability('fencer');
      const data = randomData();
      const volume = await context.createDirectly();
      const { ref } = volume;
      const { source, opened } = await context.attach(volume);
      const identify = (): Promise<string> =>
        harness.callBackend((call) => context.ability('fencer').identify(ref, source, call));
      const client = await identify();
      ensure(client, 'identify() named no client.');
      await opened.write(data);
      const writer = await startWriter(context, opened);
      ensureSame('The client, identified again', await identify(), client);

      const act = (verb: 'fence' | 'unfence'): Promise<void> =>
        harness.callBackend((call) => context.ability('fencer')[verb](ref, client, call), {});
      const unfence = context.defer(() => act('unfence'));
      await act('fence');
      await writer.ensureCutOff();
      await act('fence');
      await opened.close();
      await unfence();
      await act('unfence');

      const next = (await context.attach(volume)).opened;
      await next.ensureHolds(data, 'After the fenced write, the volume');
      await next.write(randomData());
      await next.close();
      await harness.callBackend((call) => harness.volumes.delete(ref, call));
      await act('unfence');
    },
  },
  {
    id: 'fence/filesystem',
    promise: 'A fence also stops a filesystem that is mounted on the device.',
    remedy: 'Fence below the block device. The kernel lets a mounted filesystem keep writing after `blockdev --setro`.',
    async run(context) {
      const { harness } = context;
      context.ability('fencer');
      if (harness.plan.kind !== 'block') skip('These volumes are not block devices.');
      context.needRoot();
      const data = randomData();
      const volume = await context.create();
      const opened = await context.open(volume, { filesystem: true });
      await opened.write(data);
      const writer = await startWriter(context, opened);
      for (const { key, holders } of await harness.engine.holds.list({ handle: volume.handle })) {
        for (const { token } of holders)
          await harness.engine.holds.revoke({ key, token, reason: 'a check' }, harness.callerWithoutSecrets);
      }
      await writer.ensureCutOff();
      await opened.close();
      await context.ensureHolds(volume, data, 'After the fenced write, the filesystem', { filesystem: true });
    },
  },
];
