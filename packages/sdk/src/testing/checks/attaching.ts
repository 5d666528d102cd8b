import { constants } from 'node:fs';
import { open } from 'node:fs/promises';
import { toHawserError } from '../../errors.js';
import { ensure, ensureSame } from '../assertions.js';
import type { Check } from '../check.js';
import { loopDevices } from '../leaks.js';
import { randomData, succeeds } from '../open-volume.js';

export const attachChecks: readonly Check[] = [
  {
    id: 'attach/repeat',
    promise: 'Attaching twice gives one source, and detach() succeeds with nothing to undo.',
    remedy: 'Ask the system what is attached before attaching or detaching, and remember nothing in the process.',
    async run(context) {
      const volume = await context.createDirectly();
      await context.node.detach(volume);
      const first = await context.node.attachSource(volume);
      ensureSame(
        'Whether the source is a device',
        first.source.kind === 'block',
        volume.kind === 'block',
        'Return a device for a block volume, and a filesystem or a directory for any other.',
      );
      await context.harness.restart();
      ensureSame('The second source', (await context.node.attachSource(volume)).source, first.source);
    },
  },
  {
    id: 'attach/read-only',
    promise: 'A device that is attached read-only refuses writes, and is writable the next time.',
    remedy: 'Pass access.readOnly on to the storage system or the device.',
    async run(context) {
      context.needDevice();
      const data = randomData();
      const volume = await context.backendVolumeOf(await context.createWithData(data));
      const { opened } = await context.node.attach(volume, { readOnly: true });
      ensure(!(await succeeds(opened.write(randomData()))), 'The device took a write.');
      await opened.ensureHolds(data, 'The read-only device');
      await opened.close();
      const next = (await context.node.attach(volume)).opened;
      ensure(
        await succeeds(next.write(randomData())),
        'The next attachment takes no write.',
        'Have detach() and withdraw() undo whatever made the volume read-only.',
      );
    },
  },
  {
    id: 'attach/busy',
    promise: 'detach() throws InUse while the device is open.',
    remedy: 'Detach neither lazily nor by force, and check that the device has gone before resolving.',
    async run(context) {
      context.needDevice();
      const volume = await context.createDirectly();
      const { opened } = await context.node.attach(volume);
      // An exclusive open, as a mounted filesystem has.
      const device = await open(opened.path, constants.O_RDWR | constants.O_EXCL);
      context.defer(() => device.close());
      const error = await context.node.detach(volume).then(() => undefined, toHawserError);
      ensure(error, 'detach() resolved, and the device could still be written to.');
      ensure(
        error.code === 'InUse',
        `detach() threw ${error.code}: ${error.message}`,
        'Recognise the answer that says that the device is busy, and throw InUse for it.',
      );
    },
  },
  {
    id: 'mount/restart',
    promise: 'A mounted volume keeps working through a restart, and the new process can unmount it with no secrets.',
    remedy: 'Leave attachments alone in stop(), run daemons through Helpers, and make detach() need only the ref.',
    async run(context) {
      context.needRoot();
      const data = randomData();
      const volume = await context.create();
      const opened = await context.node.open(volume, { filesystem: true });
      await context.harness.restart();
      await opened.write(data);
      await opened.close();
      const left = (await loopDevices(context.harness)).map(({ what }) => what);
      ensure(
        left.length === 0,
        `${left.join(', ')} is still attached.`,
        'Have detach() find the attachment in the kernel, with nothing but the ref.',
      );
      await context.node.ensureHolds(volume, data, 'The volume, mounted again,', { filesystem: true });
    },
  },
  {
    id: 'mount/read-only',
    promise: 'A read-only mount shows the data and refuses writes.',
    remedy: 'Have attach() return a source that can be mounted with `ro` when access.readOnly is set.',
    async run(context) {
      context.needRoot();
      const data = randomData();
      const volume = await context.createWithData(data, { filesystem: true });
      const opened = await context.node.open(volume, { filesystem: true, readOnly: true });
      ensure(!(await succeeds(opened.write(randomData()))), 'The mount took a write.');
      await opened.ensureHolds(data, 'The read-only mount');
    },
  },
];
