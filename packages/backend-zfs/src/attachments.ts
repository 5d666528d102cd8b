import {
  type Access,
  type AttachmentFault,
  type Call,
  Executor,
  Machine,
  Refused,
  type Source,
  Unavailable,
  inject,
} from '@hawser/sdk';
import { waitUntil } from '@hawser/sdk/util';
import type { Dataset } from './dataset.js';
import { isReadOnly, linkedDevice } from './devices.js';
import { clientOf } from './fencer.js';
import { Keys } from './keys.js';
import { isUsable, stateOf } from './kstat.js';
import { poolOf } from './names.js';
import { FENCE } from './properties.js';
import { UseDetector } from './use-detector.js';
import { Zfs } from './zfs.js';

/** Prints the name of the zvol behind a device. It comes with the ZFS commands. */
export const ZVOL_ID = '/lib/udev/zvol_id';

const USUAL_WAIT_MS = 2000;
const MAX_WAIT_MS = 20_000;

/** A volume is always local to its node, so attaching only checks it, loads its key and finds its device. */
export class Attachments {
  /** The zvols that this process has attached for writing. */
  private readonly writable = new Set<string>();

  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Machine) private readonly machine: Machine,
    @inject(Keys) private readonly keys: Keys,
    @inject(UseDetector) private readonly useDetector: UseDetector,
    @inject(Zfs) private readonly zfs: Zfs,
  ) {}

  async attach(dataset: Dataset, access: Access, call: Call): Promise<Source> {
    const { name, isZvol } = dataset;
    const { readOnly } = access;
    // A writable mount overrides `readonly=on`, and would undo a fence.
    if (!readOnly && dataset.text('readonly') === 'on') {
      throw new Refused(
        dataset.own(FENCE) === undefined
          ? `${name} has readonly=on. Use it read-only, or run "zfs set readonly=off ${name}".`
          : `${name} is fenced until its holder unmounts it. If it has none, run "zfs inherit readonly ${name}".`,
      );
    }
    if (!isZvol) await this.prepareMount(dataset, access, call);
    await this.keys.load(dataset, call);
    if (!isZvol) return { kind: 'filesystem', type: 'zfs', from: name, options: readOnly ? ['ro'] : [] };

    // Two mounts of a dataset are one filesystem, but two users of a zvol can corrupt it.
    if (!(await access.knows(clientOf(this.machine)))) await this.useDetector.requireIdle(name, call);
    const device = await call.step('waiting for the device', () => this.awaitDevice(name, call));
    await this.setReadOnly(device, readOnly, call);
    if (!readOnly) this.writable.add(name);
    return { kind: 'block', device };
  }

  async detach(name: string, call: Call): Promise<void> {
    await this.useDetector.requireIdle(name, call);
    this.writable.delete(name);
    const linked = await linkedDevice(name);
    if (linked !== undefined && (await isReadOnly(linked)) && (await this.isDeviceOf(name, linked, call))) {
      await this.setReadOnly(linked, false, call);
    }
  }

  /** The mount table shows a dataset that has become read-only, and sysfs a zvol that is gone. */
  async check(name: string, source: Source): Promise<AttachmentFault | undefined> {
    const pool = poolOf(name);
    const state = stateOf(pool);
    if (state === undefined) return { state: 'dead', problem: `The pool ${pool} is no longer imported.` };
    if (!isUsable(state))
      return { state: 'stuck', problem: `The pool ${pool} is ${state}. See "zpool status ${pool}".` };
    if (source.kind !== 'block' || !this.writable.has(name) || !(await isReadOnly(source.device))) return undefined;
    return { state: 'stuck', problem: `${name} has been made read-only. See "zfs get readonly ${name}".` };
  }

  private async prepareMount(dataset: Dataset, access: Access, call: Call): Promise<void> {
    const { name, isAdopted } = dataset;
    const isLegacy = dataset.text('mountpoint') === 'legacy';
    if (!isAdopted) {
      if (isLegacy) return;
      throw new Refused(`ZFS mounts ${name} by itself. Run "zfs set mountpoint=legacy ${name}" to hand it to Hawser.`);
    }
    // The other driver's pods have no hold, and a new mountpoint would unmount the dataset under them.
    const isOurs = isLegacy && (access.recovering === true || (await access.knows(clientOf(this.machine))));
    if (!isOurs) await this.useDetector.requireIdle(name, call);
    // Old versions of ZFS LocalPV mounted by this property. Later ones make the same change after an unmount.
    if (!isLegacy) await this.zfs.set(name, { mountpoint: 'legacy' }, call);
  }

  private async awaitDevice(name: string, call: Call): Promise<string> {
    let device: string | undefined;
    const appeared = async (): Promise<boolean> => {
      device = await linkedDevice(name);
      return device !== undefined && this.isDeviceOf(name, device, call);
    };
    if ((await waitUntil(appeared, USUAL_WAIT_MS, call.signal)) && device !== undefined) return device;
    await this.askForDevice(name, call);
    if ((await waitUntil(appeared, MAX_WAIT_MS, call.signal)) && device !== undefined) return device;
    throw new Unavailable(
      `/dev/zvol/${name} has not appeared. Check that udev runs on the node with ZFS's rules, that Hawser sees the ` +
        "node's /dev, and that the zvol's volmode is not none.",
    );
  }

  /**
   * ZFS sometimes makes no device for a clone that is given both `volmode` and `volsize`. Setting `volmode` again
   * makes the device, and leaves one that exists alone. A pool that is read-only or full may refuse.
   */
  private async askForDevice(name: string, call: Call): Promise<void> {
    const mode = await this.zfs.run(['zfs', 'get', '-H', '-o', 'value', '-s', 'local', 'volmode', name], call);
    if (mode.trim() === 'dev') await this.zfs.run(['zfs', 'set', 'volmode=dev', name], call, { accept: [1] });
  }

  /** udev updates the links a moment after the kernel, so one may lead to a device that is now another zvol's. */
  private async isDeviceOf(name: string, device: string, call: Call): Promise<boolean> {
    return (await this.executor.run([ZVOL_ID, device], call, { accept: [1] })).stdout.trim() === name;
  }

  /** The device's own flag, since the `readonly` property is the fence's and would outlast a reboot. */
  private async setReadOnly(device: string, readOnly: boolean, call: Call): Promise<void> {
    if (!readOnly && !(await isReadOnly(device))) return;
    await this.executor.run(['blockdev', readOnly ? '--setro' : '--setrw', device], call);
  }
}
