import { readdirSync } from 'node:fs';
import { stat } from 'node:fs/promises';
import {
  BlockDevices,
  type Call,
  Helpers,
  LoopDevices,
  Mounter,
  abortable,
  inject,
  waitUntil,
  withTimeout,
} from '@hawser/sdk';
import { configOf } from '../cluster/credentials.js';
import { readIfPresent } from '../cluster/files.js';
import type { Image } from '../rbd/header.js';
import { type ImageClient, type Request, lacksFuse, lacksProgram } from './client.js';
import type { Note, Slot } from './slot.js';
import { checkSocketPath, tellQemu } from './sockets.js';

/** Longer than it takes to learn that a loop device is in use. */
const STUCK_MS = 6000;

/** qemu-storage-daemon shows the image as a file through FUSE, and a loop device goes on that. */
export class QemuExport implements ImageClient {
  constructor(
    @inject(Helpers) private readonly helpers: Helpers,
    @inject(LoopDevices) private readonly loops: LoopDevices,
    @inject(BlockDevices) private readonly devices: BlockDevices,
    @inject(Mounter) private readonly mounter: Mounter,
  ) {}

  lacks(): Promise<string | undefined> {
    return Promise.resolve(lacksProgram('qemu-storage-daemon') ?? lacksFuse());
  }

  async map({ pool, name }: Image, { slot, readOnly }: Request, call: Call): Promise<{ device: string }> {
    const file = await this.mounter.canonical(slot.mountPoint);
    await this.mounter.makeMountPoint(file, 'file');
    await slot.withConfig(configOf(pool.connection), (conf) => {
      const place = {
        pool: pool.name,
        namespace: pool.namespace || undefined,
        image: name,
        conf,
        user: pool.connection.login.user,
      };
      const disk = {
        driver: 'rbd',
        'node-name': 'disk',
        ...place,
        'read-only': readOnly,
        discard: 'unmap',
        cache: { direct: true },
      };
      const view = {
        type: 'fuse',
        id: 'disk',
        'node-name': 'disk',
        mountpoint: file,
        writable: !readOnly,
        'allow-other': 'off',
      };
      const socket = `socket,id=qmp,server=on,wait=off,path=${checkSocketPath(slot.socket).replaceAll(',', ',,')}`;
      const args = [
        '--blockdev',
        JSON.stringify(disk),
        '--export',
        JSON.stringify(view),
        '--chardev',
        socket,
        '--monitor',
        'qmp',
      ];
      const ready = (): boolean => this.mounter.table().at(file) !== undefined;
      return this.helpers.start(slot.name, ['qemu-storage-daemon', ...args], { ready }, call);
    });
    // The file's page cache would hide what other nodes write.
    return { device: await this.loops.attach(file, { readOnly, direct: true }, call) };
  }

  async isAlive(slot: Slot, note: Note): Promise<boolean> {
    return (await this.helpers.find(slot.name)) !== undefined && (await this.loopsOf(slot, note)).length > 0;
  }

  async resize(slot: Slot, device: string, size: number, call: Call): Promise<void> {
    if (((await this.devices.inspect(device))?.size ?? 0) >= size) return;
    await tellQemu(slot.socket, 'block_resize', { 'node-name': 'disk', size }, call);
    // The kernel believes the file's old size for another second.
    await waitUntil(async () => (await stat(slot.mountPoint)).size >= size, STUCK_MS, call.signal);
    await this.loops.refresh(device, call);
  }

  async detach(slot: Slot, note: Note, call: Call): Promise<void> {
    for (const device of await this.loopsOf(slot, note)) {
      const detaching = this.loops.detach(device, call);
      // A loop device waits for its last requests, which a stuck daemon never answers. Ending the daemon fails them.
      const settled = detaching.catch(() => undefined);
      await withTimeout(STUCK_MS, call.signal, (signal) => abortable(settled, signal)).catch(() =>
        this.helpers.stop(slot.name, call),
      );
      await detaching;
    }
    await this.helpers.stop(slot.name, call);
    await this.mounter.unmount(await this.mounter.canonical(slot.mountPoint), call);
  }

  /** From sysfs alone, since the file cannot be asked once its daemon is dead or stuck. */
  private async loopsOf(slot: Slot, { device }: Note): Promise<string[]> {
    const fileOf = (name: string): string => readIfPresent(`/sys/block/${name}/loop/backing_file`);
    const named = readdirSync('/sys/block').filter((name) => fileOf(name).includes(`/ceph-${slot.name}`));
    if (named.length > 0 || !device?.sequence) return named.map((name) => `/dev/${name}`);
    // The path reads "/" once the mount namespace that it was opened in is gone.
    const same = (await this.devices.inspect(device.path))?.sequence === device.sequence;
    return same && fileOf(device.path.replace('/dev/', '')) !== '' ? [device.path] : [];
  }
}
