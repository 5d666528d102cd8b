import { ensure, ensureSame } from '../assertions.js';
import type { Check } from '../check.js';
import { fenceOn, startWriter } from '../fenceable-writer.js';
import { randomData, succeeds } from '../open-volume.js';

export const fencingChecks: readonly Check[] = [
  {
    id: 'fence/writer',
    promise: 'Once fence() resolves, no write of a live client lands. It can still detach, and unfence() lifts it.',
    remedy: 'Fence in the storage system, for files that are open too, and wait until that is in force.',
    async run(context) {
      context.ability('fencer');
      const data = randomData();
      const volume = await context.createDirectly();
      const { source, opened } = await context.node.attach(volume);
      const identify = (): Promise<string> => context.node.identify(volume, source);
      const client = await identify();
      await opened.write(data);
      const writer = await startWriter(context, opened);
      ensureSame(
        'The client, identified again',
        await identify(),
        client,
        'Name the attachment by something that lasts as long as it does.',
      );

      const fence = fenceOn(context, volume);
      const act = (verb: 'fence' | 'unfence'): Promise<void> => fence(verb, client);
      const unfence = context.defer(() => act('unfence'));
      await act('fence');
      await writer.ensureCutOff();
      await act('fence');
      await opened.close();
      await unfence();
      await act('unfence');

      const next = (await context.node.attach(volume)).opened;
      await next.ensureHolds(data, 'After the fenced write, the volume');
      ensure(
        await succeeds(next.write(randomData())),
        'After unfence(), the volume takes no write.',
        'Have unfence() undo all that fence() did.',
      );
      await next.close();
      await context.deleteDirectly(volume);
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
      context.needDevice();
      context.needRoot();
      const data = randomData();
      const volume = await context.create();
      const opened = await context.node.open(volume, { filesystem: true });
      await opened.write(data);
      const writer = await startWriter(context, opened);
      for (const { key, holders } of await harness.engine.holds.list({ handle: volume.handle })) {
        for (const { token } of holders)
          await harness.engine.holds.revoke({ key, token, reason: 'a check' }, harness.callerWithoutSecrets);
      }
      await writer.ensureCutOff();
      await opened.close();
      await context.node.ensureHolds(volume, data, 'After the fenced write, the filesystem', { filesystem: true });
    },
  },
];
