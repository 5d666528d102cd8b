import { lstatSync } from 'node:fs';
import { lstat, realpath } from 'node:fs/promises';
import {
  type Access,
  type AttachmentFault,
  BlockDevices,
  type Call,
  LoopDevices,
  Refused,
  type Source,
  Unavailable,
  backingFileOf,
  inject,
  undefinedIfMissing,
} from '@hawser/sdk';
import { abortable } from '@hawser/sdk/util';
import { DataDisk, identityOf } from './data-disk.js';
import { DirectIo } from './direct-io.js';
import { withFsync } from './files.js';
import type { Entry } from './volume-directory.js';

/** Puts images on loop devices, and notices when a volume's data is no longer what was attached. Keyed by data path. */
export class Attachments {
  /** Remembered because the loop device cannot be found from an image that was removed, or whose disk has failed. */
  private readonly images = new Map<string, { device: string; sequence: string }>();
  private readonly directories = new Map<string, string>();
  private readonly flushes = new Map<string, Promise<void>>();

  constructor(
    @inject(DataDisk) private readonly disk: DataDisk,
    @inject(LoopDevices) private readonly loops: LoopDevices,
    @inject(BlockDevices) private readonly devices: BlockDevices,
    @inject(DirectIo) private readonly directIo: DirectIo,
  ) {}

  async attach({ name, type, data }: Entry, { readOnly, recovering }: Access, call: Call): Promise<Source> {
    // On a read-only filesystem, losetup silently makes a read-only device.
    const fault = readOnly ? undefined : await abortable(this.disk.fault(), call.signal);
    if (fault) throw new Unavailable(`Volume ${name} was not attached. ${fault.problem}`);
    const found = lstatSync(data, { bigint: true, throwIfNoEntry: false });
    if (!found)
      throw new Refused(`The data of volume ${name}, ${data}, is missing. Put it back, or delete the volume.`);
    if (type === 'directory') {
      this.directories.set(data, identityOf(found));
      return { kind: 'directory', path: data };
    }
    const device = await this.loops.attach(data, { readOnly }, call);
    await this.remember(data, device);
    // The switch syncs the image, which on a device in use could take the error that its next flush should report.
    if (!recovering) await this.directIo.tryToEnable(device, data, call);
    return { kind: 'block', device };
  }

  async detach(data: string, call: Call): Promise<void> {
    const wasDirectory = this.directories.delete(data);
    const known = this.images.get(data);
    if (known && (await this.devices.inspect(known.device))?.sequence === known.sequence) {
      await this.release(known.device, call);
    }
    try {
      const found = lstatSync(data, { throwIfNoEntry: false });
      if (!found) this.disk.requirePresent();
      for (const device of found?.isFile() ? await this.loops.find(data, call) : []) await this.release(device, call);
    } catch (error) {
      // A failed disk cannot be unmounted for repair until its volumes are detached.
      if (!((known ?? wasDirectory) && (await this.disk.fault()))) throw error;
    }
    this.images.delete(data);
  }

  async check(data: string, source: Source): Promise<AttachmentFault | undefined> {
    const fault = await this.disk.fault();
    if (fault) return fault;
    const problem = await (source.kind === 'block' ? this.checkImage(data, source.device) : this.checkDirectory(data));
    return problem === undefined ? undefined : { state: 'dead', problem };
  }

  /** Writes what is in a device's cache to its image. */
  async flush(device: string, call: Call): Promise<void> {
    // A flush cannot be aborted, so that of an aborted copy may still be running. `release` must wait for both.
    const flushing: Promise<void> = Promise.allSettled([this.flushes.get(device)])
      .then(() => withFsync(device))
      .finally(() => this.flushes.get(device) === flushing && this.flushes.delete(device));
    this.flushes.set(device, flushing);
    await call.step(`flushing ${device}`, () => abortable(flushing, call.signal));
  }

  private async release(device: string, call: Call): Promise<void> {
    // A flush has the device open. Detaching would have to wait for the same writes anyway.
    await abortable(Promise.allSettled([this.flushes.get(device)]), call.signal);
    await this.loops.detach(device, call);
  }

  private async remember(data: string, device: string): Promise<void> {
    const sequence = (await this.devices.inspect(device))?.sequence;
    if (sequence) this.images.set(data, { device, sequence });
  }

  private async checkImage(data: string, device: string): Promise<string | undefined> {
    const backing = backingFileOf(device);
    // Only the end of the path is the same in every mount namespace.
    const tail = (await realpath(data).catch(() => data)).split('/').slice(-3).join('/');
    const isDeleted = backing.endsWith(`/${tail} (deleted)`);
    if (!isDeleted && !backing.endsWith(`/${tail}`)) return `${device} no longer shows ${data}. Was the image moved?`;
    if (!this.images.has(data)) await this.remember(data, device);
    // The device's size is read first, because an expansion grows the image before the device.
    const size = (await this.devices.inspect(device))?.size ?? 0;
    const image = isDeleted ? undefined : await lstat(data).catch(undefinedIfMissing);
    if (!image) return `${data} was removed or replaced while it was attached, so what is written now will be lost.`;
    return image.size < size ? `${data} was cut short while it was attached.` : undefined;
  }

  private async checkDirectory(data: string): Promise<string | undefined> {
    const found = await lstat(data, { bigint: true }).catch(undefinedIfMissing);
    if (found && (this.directories.get(data) ?? identityOf(found)) === identityOf(found)) return undefined;
    return `${data} was removed or replaced while it was mounted.`;
  }
}
