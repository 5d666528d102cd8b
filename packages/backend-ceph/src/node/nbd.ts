import { constants, readdirSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { basename } from 'node:path';
import { type AttachmentFault, type Call, Executor, Helpers, InUse, errnoOf, inject } from '@hawser/sdk';
import { cleanUp, waitUntil } from '@hawser/sdk/util';
import { configOf } from '../cluster/credentials.js';
import type { Image } from '../rbd/header.js';
import { readIfPresent } from '../read-if-present.js';
import type { AttachmentDir, ClientRecord } from './attachment-dir.js';
import { modeSettings, withoutModes } from './connection-mode.js';
import { drain } from './device-queue.js';
import { HelperProbe } from './helper-probe.js';
import { type AttachRequest, type CheckRequest, type MapResult, type RbdMounter } from './mounter.js';
import { mapOptions } from './parameter-options.js';
import { missingModule, missingProgram } from './requirements.js';

const SETTLE_MS = 3000;

/** rbd-nbd, which serves the kernel's NBD driver from librbd. */
export class RbdNbd implements RbdMounter {
  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Helpers) private readonly helpers: Helpers,
    @inject(HelperProbe) private readonly probe: HelperProbe,
  ) {}

  async missingRequirement(call: Call, { loadModules } = { loadModules: true }): Promise<string | undefined> {
    return missingProgram('rbd-nbd') ?? (await missingModule(this.executor, 'nbd', loadModules, call));
  }

  async map({ pool, name }: Image, { dir, readOnly, settings, mode }: AttachRequest, call: Call): Promise<MapResult> {
    // With a timeout, a slow cluster would disconnect the device. No `try-netlink`: Ceph 16 cannot grow such a device.
    const own = ['io-timeout=0', ...(readOnly ? ['read-only'] : [])];
    const flags = [...own, ...withoutModes(mapOptions(settings.mapOptions).nbd)].map((option) => `--${option}`);
    let device: string | undefined;
    const ready = async (): Promise<boolean> => (device = await this.deviceOf(dir)) !== undefined;
    // A cache would acknowledge writes that a fence then keeps out.
    await dir.withConfig(configOf(pool.connection, { rbd_cache: 'false', ...modeSettings(mode) }), (config) =>
      this.helpers.start(
        dir.name,
        ['rbd-nbd', 'map', '-f', `--conf=${config}`, `--id=${pool.connection.login.user}`, ...flags, pool.path(name)],
        { ready },
        call,
      ),
    );
    return { device: String(device), server: await this.helpers.find(dir.name) };
  }

  async isAlive(dir: AttachmentDir): Promise<boolean> {
    return (await this.deviceOf(dir)) !== undefined;
  }

  async check({ dir, record }: CheckRequest, call: Call): Promise<AttachmentFault | undefined> {
    const gone = { state: 'dead', problem: 'Its NBD device is disconnected.' } as const;
    const fault = await this.probe.check(dir, 'rbd-nbd', call, (_brief, pid) =>
      Promise.resolve(isServedBy(basename(record.device?.path ?? ''), pid) ? undefined : gone),
    );
    if (fault?.state === 'dead') await this.disconnectOrphan(record, call);
    return fault;
  }

  async detach(dir: AttachmentDir, record: ClientRecord, call: Call): Promise<void> {
    const device = await this.deviceOf(dir);
    if (device !== undefined) {
      await drain(device, 'rbd-nbd', this.executor, call);
      if (!(await waitUntil(() => isFree(device), SETTLE_MS, call.signal))) {
        throw new InUse(`${device} is still mounted, perhaps in a container. Stop what uses it, and try again.`);
      }
      // This only frees the device's name. Writes stop only when the process has exited.
      await this.unmap(device, call);
    }
    await this.helpers.stop(dir.name, call);
    await this.disconnectOrphan(record, call);
  }

  /**
   * A device that was set up through netlink, as Ceph 18 does, outlives its server and keeps every request waiting for
   * another. Disconnecting it fails them, so that its pods can end and its filesystem can be unmounted.
   */
  private async disconnectOrphan({ device, server }: ClientRecord, call: Call): Promise<void> {
    if (!device || server === undefined || !isServedBy(basename(device.path), server)) return;
    // A process that has ended has no command line, even before it is reaped.
    if (readIfPresent(`/proc/${server}/cmdline`) === '') await this.unmap(device.path, call);
  }

  private async unmap(device: string, call: Call): Promise<void> {
    const command = ['rbd-nbd', 'unmap', '--no-mon-config', '--conf=/dev/null', device] as const;
    await cleanUp(call, (cleanupCall) => this.executor.run(command, cleanupCall), 10_000);
  }

  private async deviceOf(dir: AttachmentDir): Promise<string | undefined> {
    const pid = await this.helpers.find(dir.name);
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
