import { constants, readdirSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { type Call, Executor, Helpers, InUse, cleanUp, errnoOf, inject, waitUntil } from '@hawser/sdk';
import { configOf } from '../cluster/credentials.js';
import { readIfPresent } from '../cluster/files.js';
import type { Image } from '../rbd/header.js';
import { type ImageClient, type Request, lacksModule, lacksProgram } from './client.js';
import { mapOptions } from './options.js';
import type { Note, Slot } from './slot.js';

const SETTLE_MS = 3000;

/** rbd-nbd, which serves the kernel's NBD driver from librbd. */
export class RbdNbd implements ImageClient {
  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Helpers) private readonly helpers: Helpers,
  ) {}

  async lacks(call: Call, { loadModules } = { loadModules: true }): Promise<string | undefined> {
    return lacksProgram('rbd-nbd') ?? (await lacksModule(this.executor, 'nbd', loadModules, call));
  }

  async map({ pool, name }: Image, { slot, readOnly, settings }: Request, call: Call): Promise<{ device: string }> {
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
    return { device: String(device) };
  }

  async isAlive(slot: Slot): Promise<boolean> {
    return (await this.deviceOf(slot)) !== undefined;
  }

  async detach(slot: Slot, _note: Note, call: Call): Promise<void> {
    const device = await this.deviceOf(slot);
    if (device !== undefined) {
      if (!(await waitUntil(() => isFree(device), SETTLE_MS, call.signal))) {
        throw new InUse(`${device} is still mounted, perhaps in a container. Stop what uses it, and try again.`);
      }
      // This only frees the device's name. What ends the writes is the end of the process.
      await cleanUp(
        call,
        (late) => this.executor.run(['rbd-nbd', 'unmap', '--no-mon-config', '--conf=/dev/null', device], late),
        10_000,
      );
    }
    await this.helpers.stop(slot.name, call);
  }

  private async deviceOf(slot: Slot): Promise<string | undefined> {
    const pid = await this.helpers.find(slot.name);
    const name = readdirSync('/sys/block').find(
      (entry) =>
        entry.startsWith('nbd') &&
        readIfPresent(`/sys/block/${entry}/pid`) === String(pid) &&
        readIfPresent(`/sys/block/${entry}/size`) !== '0',
    );
    return name && `/dev/${name}`;
  }
}

async function isFree(device: string): Promise<boolean> {
  try {
    await (await open(device, constants.O_RDONLY | constants.O_EXCL)).close();
    return true;
  } catch (error) {
    return errnoOf(error) !== 'EBUSY';
  }
}
