import { readdirSync } from 'node:fs';
import {
  type AttachmentFault,
  BlockDevices,
  type Call,
  Executor,
  Helpers,
  LoopDevices,
  Mounter,
  backingFileOf,
  inject,
} from '@hawser/sdk';
import { abortable, withTimeout } from '@hawser/sdk/util';
import { configOf } from '../cluster/credentials.js';
import type { Image } from '../rbd/header.js';
import { type Attached, type ImageClient, type Mapping, type Request } from './client.js';
import { drain, inFlight } from './device-queue.js';
import { HelperWatch } from './helper-watch.js';
import { QemuGrowth } from './qemu-growth.js';
import { withQmp } from './qmp.js';
import { lacksFuse, lacksProgram } from './requirements.js';
import { type Note, type Slot, checkSocketPath } from './slot.js';
import { EXACT_DISCARDS } from './zeroing.js';

const PROGRAM = 'qemu-storage-daemon';

/** Longer than it takes to learn that a loop device is in use. */
const STUCK_MS = 6000;

/** qemu-storage-daemon shows the image as a file through FUSE, and a loop device goes on that. */
export class QemuExport implements ImageClient {
  constructor(
    @inject(Helpers) private readonly helpers: Helpers,
    @inject(LoopDevices) private readonly loops: LoopDevices,
    @inject(BlockDevices) private readonly devices: BlockDevices,
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(Executor) private readonly executor: Executor,
    @inject(HelperWatch) private readonly watch: HelperWatch,
    @inject(QemuGrowth) private readonly growth: QemuGrowth,
  ) {}

  lacks(): Promise<string | undefined> {
    return Promise.resolve(lacksProgram(PROGRAM) ?? lacksFuse());
  }

  async map({ pool, name }: Image, { slot, readOnly }: Request, call: Call): Promise<{ device: string }> {
    const file = await this.mounter.canonical(slot.mountPoint);
    await this.mounter.makeMountPoint(file, 'file');
    await slot.withConfig(configOf(pool.connection, EXACT_DISCARDS), (conf) => {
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
      return this.helpers.start(slot.name, [PROGRAM, ...args], { ready }, call);
    });
    // The file's page cache would hide what other nodes write.
    return { device: await this.loops.attach(file, { readOnly, direct: true }, call) };
  }

  async isAlive(slot: Slot, note: Note): Promise<boolean> {
    return (await this.helpers.find(slot.name)) !== undefined && (await this.loopsOf(slot, note)).length > 0;
  }

  check({ slot, note: { device } }: Attached, call: Call): Promise<AttachmentFault | undefined> {
    return this.watch.check(slot, PROGRAM, call, async (brief) => {
      const now = device && (await this.devices.inspect(device.path));
      if (!now?.size || now.sequence !== device?.sequence)
        return { state: 'dead', problem: 'Its loop device is gone.' };
      // The loop that answers is the one that serves the file, so it is silent too while it waits for Ceph.
      return withQmp(slot.socket, brief, () => Promise.resolve(undefined));
    });
  }

  resize(image: Image, mapping: Mapping, call: Call): Promise<void> {
    return this.growth.follow(image, mapping, call);
  }

  async detach(slot: Slot, note: Note, call: Call): Promise<void> {
    for (const device of await this.loopsOf(slot, note)) {
      await drain(device, PROGRAM, this.executor, call);
      const detaching = this.loops.detach(device, call);
      // A loop device waits for its last reads, such as udev's, which a stuck daemon never answers. Its end fails them.
      const settled = detaching.catch(() => undefined);
      await withTimeout(STUCK_MS, call.signal, (signal) => abortable(settled, signal)).catch(async () => {
        const { reads, writes } = inFlight(device);
        if (!call.signal.aborted && reads > 0 && writes === 0) await this.helpers.stop(slot.name, call);
      });
      await abortable(detaching, call.signal);
    }
    await this.helpers.stop(slot.name, call);
    await this.mounter.unmount(await this.mounter.canonical(slot.mountPoint), call);
  }

  /** From sysfs alone, since the file cannot be asked once its daemon is dead or stuck. */
  private async loopsOf(slot: Slot, { device }: Note): Promise<string[]> {
    const named = readdirSync('/sys/block').filter((name) => backingFileOf(name).includes(`/ceph-${slot.name}`));
    if (named.length > 0 || !device?.sequence) return named.map((name) => `/dev/${name}`);
    // The path reads "/" once the mount namespace that it was opened in is gone.
    const same = (await this.devices.inspect(device.path))?.sequence === device.sequence;
    return same && backingFileOf(device.path) !== '' ? [device.path] : [];
  }
}
