import { constants, readdirSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { basename } from 'node:path';
import { type AttachmentFault, type Call, Executor, Helpers, InUse, errnoOf, inject } from '@hawser/sdk';
import { cleanUp, waitUntil } from '@hawser/sdk/util';
import { configOf } from '../cluster/credentials.js';
import { readIfPresent } from '../cluster/files.js';
import type { Image } from '../rbd/header.js';
import { type Attached, type ImageClient, type Mapped, type Request } from './client.js';
import { drain } from './device-queue.js';
import { HelperWatch } from './helper-watch.js';
import { mapOptions } from './options.js';
import { lacksModule, lacksProgram } from './requirements.js';
import type { Note, Slot } from './slot.js';

const SETTLE_MS = 3000;

/** rbd-nbd, which serves the kernel's NBD driver from librbd. */
export class RbdNbd implements ImageClient {
  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Helpers) private readonly helpers: Helpers,
    @inject(HelperWatch) private readonly watch: HelperWatch,
  ) {}

  async lacks(call: Call, { loadModules } = { loadModules: true }): Promise<string | undefined> {
    return lacksProgram('rbd-nbd') ?? (await lacksModule(this.executor, 'nbd', loadModules, call));
  }

  async map({ pool, name }: Image, { slot, readOnly, settings }: Request, call: Call): Promise<Mapped> {
    // With a timeout, a slow cluster would cost the volume its device. No `try-netlink`: Ceph 16 cannot grow such a one.
    const own = ['io-timeout=0', ...(readOnly ? ['read-only'] : [])];
    const flags = [...own, ...mapOptions(settings.mapOptions).nbd].map((option) => `--${option}`);
    let device: string | undefined;
    const ready = async (): Promise<boolean> => (device = await this.deviceOf(slot)) !== undefined;
    // A cache would acknowledge writes that a fence then keeps out.
    await slot.withConfig(configOf(pool.connection, { rbd_cache: 'false' }), (config) =>
      this.helpers.start(
        slot.name,
        ['rbd-nbd', 'map', '-f', `--conf=${config}`, `--id=${pool.connection.login.user}`, ...flags, pool.path(name)],
        { ready },
        call,
      ),
    );
    return { device: String(device), server: await this.helpers.find(slot.name) };
  }

  async isAlive(slot: Slot): Promise<boolean> {
    return (await this.deviceOf(slot)) !== undefined;
  }

  async check({ slot, note }: Attached, call: Call): Promise<AttachmentFault | undefined> {
    const gone = { state: 'dead', problem: 'Its NBD device is disconnected.' } as const;
    const fault = await this.watch.check(slot, 'rbd-nbd', call, (_brief, pid) =>
      Promise.resolve(isServedBy(basename(note.device?.path ?? ''), pid) ? undefined : gone),
    );
    if (fault?.state === 'dead') await this.disconnectOrphan(note, call);
    return fault;
  }

  async detach(slot: Slot, note: Note, call: Call): Promise<void> {
    const device = await this.deviceOf(slot);
    if (device !== undefined) {
      await drain(device, 'rbd-nbd', this.executor, call);
      if (!(await waitUntil(() => isFree(device), SETTLE_MS, call.signal))) {
        throw new InUse(`${device} is still mounted, perhaps in a container. Stop what uses it, and try again.`);
      }
      // This only frees the device's name. What ends the writes is the end of the process.
      await this.unmap(device, call);
    }
    await this.helpers.stop(slot.name, call);
    await this.disconnectOrphan(note, call);
  }

  /**
   * A device that was set up through netlink, as Ceph 18 does, outlives its server and keeps every request waiting for
   * another. Disconnecting it fails them, so that its pods can end and its filesystem can be unmounted.
   */
  private async disconnectOrphan({ device, server }: Note, call: Call): Promise<void> {
    if (!device || server === undefined || !isServedBy(basename(device.path), server)) return;
    // A process that has ended has no command line, even before it is reaped.
    if (readIfPresent(`/proc/${server}/cmdline`) === '') await this.unmap(device.path, call);
  }

  private async unmap(device: string, call: Call): Promise<void> {
    const command = ['rbd-nbd', 'unmap', '--no-mon-config', '--conf=/dev/null', device] as const;
    await cleanUp(call, (late) => this.executor.run(command, late), 10_000);
  }

  private async deviceOf(slot: Slot): Promise<string | undefined> {
    const pid = await this.helpers.find(slot.name);
    const name = readdirSync('/sys/block').find((entry) => entry.startsWith('nbd') && isServedBy(entry, pid));
    return name && `/dev/${name}`;
  }
}

function isServedBy(name: string, pid: number | undefined): boolean {
  return readIfPresent(`/sys/block/${name}/pid`) === String(pid) && readIfPresent(`/sys/block/${name}/size`) !== '0';
}

async function isFree(device: string): Promise<boolean> {
  try {
    await (await open(device, constants.O_RDONLY | constants.O_EXCL)).close();
    return true;
  } catch (error) {
    return errnoOf(error) !== 'EBUSY';
  }
}
