import { constants } from 'node:fs';
import { open, readdir } from 'node:fs/promises';
import { inject } from '../../backend/inject.js';
import type { Call } from '../../contracts/call.js';
import { errnoOf } from '../../errors.js';
import { abortable, waitUntil } from '../../util/time.js';
import { blockDeviceAt } from '../libc.js';
import { type Device, Sysfs } from './sysfs.js';

/** udev opens a device for a moment after each change. */
const SETTLE_MS = 3000;

/** Asks the kernel who uses a disk. Each answer is a clause, such as "/dev/sda is mounted". */
export class DeviceUsers {
  constructor(@inject(Sysfs) private readonly sysfs: Sysfs) {}

  /** Says what still uses one of these, after a moment's patience. */
  async of(devices: readonly Device[], call: Call): Promise<string | undefined> {
    let use: string | undefined;
    const free = async (): Promise<boolean> => {
      use = undefined;
      for (const device of devices) use ??= await this.claimOn(device, call);
      return (use ??= await this.opener(devices)) === undefined;
    };
    if (devices.length > 0) await waitUntil(free, SETTLE_MS, call.signal);
    return use;
  }

  /** Finds only a user that has the disk to itself, as a filesystem has in whichever mount namespace. */
  async claimOn(device: Device, call: Call): Promise<string | undefined> {
    const path = `/dev/${device.name}`;
    if (await this.isMultipathed(device)) return `${path} is claimed by dm-multipath`;
    const [holder] = await this.sysfs.list(`block/${device.name}/holders`);
    if (holder) {
      const isCrypt = (await this.sysfs.text(`block/${holder}/dm/uuid`))?.startsWith('CRYPT-');
      return `${path} is ${isCrypt ? 'open in dm-crypt as' : 'part of'} /dev/${holder}`;
    }
    return (await abortable(isClaimed(path), call.signal)) ? `${path} is mounted, or open exclusively` : undefined;
  }

  async isMultipathed({ name }: Device): Promise<boolean> {
    for (const holder of await this.sysfs.list(`block/${name}/holders`)) {
      if ((await this.sysfs.text(`block/${holder}/dm/uuid`))?.startsWith('mpath-')) return true;
    }
    return false;
  }

  /** The kernel does not show how often a disk is open. A container has its own node for it, so paths do not tell. */
  private async opener(devices: readonly Device[]): Promise<string | undefined> {
    const paths = new Map<string, string>();
    for (const { name } of devices) {
      const number = await this.sysfs.text(`block/${name}/dev`);
      if (number) paths.set(number, `/dev/${name}`);
    }
    for (const loop of await this.sysfs.list('block', /^loop\d+$/)) {
      const file = await this.sysfs.text(`block/${loop}/loop/backing_file`);
      const path = file && mayBeDeviceNode(file) && paths.get(blockDeviceAt(file) ?? '');
      if (path) return `${path} is behind /dev/${loop}`;
    }
    for (const pid of (await readdir('/proc')).filter((name) => /^\d+$/.test(name))) {
      // The process may have ended.
      for (const fd of await readdir(`/proc/${pid}/fd`).catch(() => [])) {
        const path = paths.get(blockDeviceAt(`/proc/${pid}/fd/${fd}`) ?? '');
        if (path) return `${path} is open in process ${pid}`;
      }
    }
    return undefined;
  }
}

/** Whether a path is in /dev, or where kubelet has raw volumes. Looking up any other could hang on a dead file server. */
export function mayBeDeviceNode(path: string): boolean {
  return /^\/dev\/(?!shm\/)|\/plugins\/kubernetes\.io\/csi\/volumeDevices\//.test(path);
}

async function isClaimed(path: string): Promise<boolean> {
  try {
    await (await open(path, constants.O_RDONLY | constants.O_EXCL | constants.O_NONBLOCK)).close();
    return false;
  } catch (error) {
    // The kernel looks for a claim before it finds that a disk is offline.
    if (['ENXIO', 'ENODEV', 'ENOENT'].includes(errnoOf(error) ?? '')) return false;
    if (errnoOf(error) === 'EBUSY') return true;
    throw error;
  }
}
