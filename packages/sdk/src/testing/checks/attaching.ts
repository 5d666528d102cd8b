import { constants } from 'node:fs';
import { open } from 'node:fs/promises';
import { toHawserError } from '../../errors.js';
import { type Check, ensure, ensureSame, skip } from '../check.js';
import { loopDevices } from '../leaks.js';
import { sample, succeeds } from '../medium.js';
import type { Trial } from '../trial.js';

function needDevice({ rig }: Trial): void {
  if (rig.plan.kind !== 'block') skip('These volumes are not block devices.');
}

export const attachChecks: readonly Check[] = [
  {
    id: 'attach/repeat',
    promise: 'Attaching twice gives one source, and detach() succeeds with nothing to undo.',
    remedy: 'Ask the system what is attached before attaching or detaching, and remember nothing in the process.',
    async run(trial) {
      const volume = await trial.make();
      await trial.detach(volume);
      const first = await trial.reach(volume);
      ensureSame('Whether the source is a device', first.source.kind === 'block', volume.kind === 'block');
      await trial.rig.restart();
      ensureSame('The second source', (await trial.reach(volume)).source, first.source);
    },
  },
  {
    id: 'attach/read-only',
    promise: 'A device that is attached read-only refuses writes, and is writable the next time.',
    remedy: 'Pass access.readOnly on to the storage system or the device, and undo that in detach().',
    async run(trial) {
      needDevice(trial);
      const data = sample();
      const volume = await trial.behind(await trial.filled(data));
      const { medium } = await trial.attach(volume, true);
      ensure(!(await succeeds(medium.write(sample()))), 'The device took a write.');
      await medium.ensureHolds(data, 'The read-only device');
      await medium.close();
      await (await trial.attach(volume)).medium.write(sample());
    },
  },
  {
    id: 'attach/busy',
    promise: 'detach() throws InUse while the device is open.',
    remedy: 'Detach neither lazily nor by force, and check that the device has gone before resolving.',
    async run(trial) {
      needDevice(trial);
      const volume = await trial.make();
      const { medium } = await trial.attach(volume);
      // As a mounted filesystem holds its device.
      const device = await open(medium.path, constants.O_RDWR | constants.O_EXCL);
      trial.defer(() => device.close());
      const error = await trial.detach(volume).then(() => undefined, toHawserError);
      ensure(error, 'detach() resolved, and the device could still be written to.');
      ensure(error.code === 'InUse', `detach() threw ${error.code}: ${error.message}`);
    },
  },
  {
    id: 'mount/restart',
    promise: 'A mounted volume works on through a restart, and the new process can unmount it with no secrets.',
    remedy: 'Leave attachments alone in stop(), run daemons through Helpers, and have detach() go by the ref alone.',
    async run(trial) {
      trial.needRoot();
      const data = sample();
      const volume = await trial.create();
      const medium = await trial.open(volume, { filesystem: true });
      await trial.rig.restart();
      await medium.write(data);
      await medium.close();
      const left = (await loopDevices(trial.rig)).map(({ what }) => what);
      ensure(left.length === 0, `${left.join(', ')} is still attached.`);
      await trial.ensureHolds(volume, data, 'The volume, mounted again,', { filesystem: true });
    },
  },
  {
    id: 'mount/read-only',
    promise: 'A read-only mount shows the data and refuses writes.',
    remedy: 'Have attach() return a source that can be mounted with `ro` when access.readOnly is set.',
    async run(trial) {
      trial.needRoot();
      const data = sample();
      const volume = await trial.filled(data, { filesystem: true });
      const medium = await trial.open(volume, { filesystem: true, readOnly: true });
      ensure(!(await succeeds(medium.write(sample()))), 'The mount took a write.');
      await medium.ensureHolds(data, 'The read-only mount');
    },
  },
  {
    id: 'grant/repeat',
    promise: 'Granting twice gives the same attributes, and withdrawing twice succeeds.',
    remedy: 'Look for the grant in the storage system before adding or removing it.',
    async run(trial) {
      const { rig } = trial;
      const grants = trial.part('grants');
      const { node } = rig.engine.machine;
      const { ref } = await trial.make();
      const grant = (): Promise<unknown> => {
        trial.defer(() => rig.direct((call) => grants.withdraw(ref, node, call)));
        return rig.direct((call) => grants.grant(ref, node, call));
      };
      const first = await grant();
      ensureSame('The second grant', await grant(), first);
    },
  },
];
