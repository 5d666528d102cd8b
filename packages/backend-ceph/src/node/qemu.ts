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
import { type AttachmentDir, type ClientRecord, checkSocketPath } from './attachment-dir.js';
import { modeSettings } from './connection-mode.js';
import { drain, inFlight } from './device-queue.js';
import { FuseQueue } from './fuse-queue.js';
import { HelperProbe } from './helper-probe.js';
import { type AttachRequest, type CheckRequest, type Mapping, type RbdMounter } from './mounter.js';
import { QemuGrowth } from './qemu-growth.js';
import { SAFE_SETTINGS } from './qemu-settings.js';
import { withQmp } from './qmp.js';
import { missingFuse, missingLoop, missingProgram } from './requirements.js';

const PROGRAM = 'qemu-storage-daemon';

/** Longer than it takes to learn that a loop device is in use. */
const STUCK_MS = 6000;

/** qemu-storage-daemon shows the image as a file through FUSE, and a loop device goes on that. */
export class QemuExport implements RbdMounter {
  constructor(
    @inject(Helpers) private readonly helpers: Helpers,
    @inject(LoopDevices) private readonly loops: LoopDevices,
    @inject(BlockDevices) private readonly devices: BlockDevices,
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(Executor) private readonly executor: Executor,
    @inject(HelperProbe) private readonly probe: HelperProbe,
    @inject(QemuGrowth) private readonly growth: QemuGrowth,
    @inject(FuseQueue) private readonly queue: FuseQueue,
  ) {}

  missingRequirement(): Promise<string | undefined> {
    return Promise.resolve(missingProgram(PROGRAM) ?? missingFuse() ?? missingLoop());
  }

  async map({ pool, name }: Image, { dir, readOnly, mode }: AttachRequest, call: Call): Promise<{ device: string }> {
    const file = await this.mounter.canonical(dir.mountPoint);
    await this.mounter.makeMountPoint(file, 'file');
    await dir.withConfig(configOf(pool.connection, { ...SAFE_SETTINGS, ...modeSettings(mode) }), (conf) => {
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
      const socket = `socket,id=qmp,server=on,wait=off,path=${checkSocketPath(dir.socket).replaceAll(',', ',,')}`;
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
      return this.helpers.start(dir.name, [PROGRAM, ...args], { ready }, call);
    });
    // The file's page cache would hide what other nodes write.
    const device = await this.loops.attach(file, { readOnly, direct: true }, call);
    await this.queue.deepen(file, call);
    return { device };
  }

  async isAlive(dir: AttachmentDir, record: ClientRecord): Promise<boolean> {
    return (await this.helpers.find(dir.name)) !== undefined && (await this.loopsOf(dir, record)).length > 0;
  }

  check({ dir, record: { device } }: CheckRequest, call: Call): Promise<AttachmentFault | undefined> {
    return this.probe.check(dir, PROGRAM, call, async (shortCall) => {
      const now = device && (await this.devices.inspect(device.path));
      if (!now?.size || now.sequence !== device?.sequence)
        return { state: 'dead', problem: 'Its loop device is gone.' };
      // QMP is served by the same event loop as the file. Before QEMU 11, it does not answer while that waits for Ceph.
      return withQmp(dir.socket, shortCall, () => Promise.resolve(undefined));
    });
  }

  resize(image: Image, mapping: Mapping, call: Call): Promise<void> {
    return this.growth.follow(image, mapping, call);
  }

  async detach(dir: AttachmentDir, record: ClientRecord, call: Call): Promise<void> {
    for (const device of await this.loopsOf(dir, record)) {
      await drain(device, PROGRAM, this.executor, call);
      const detaching = this.loops.detach(device, call);
      // A loop device waits for its last reads, such as udev's, which a stuck daemon never answers. Stopping the daemon
      // fails them.
      const settled = detaching.catch(() => undefined);
      await withTimeout(STUCK_MS, call.signal, (signal) => abortable(settled, signal)).catch(async () => {
        const { reads, writes } = inFlight(device);
        if (!call.signal.aborted && reads > 0 && writes === 0) await this.helpers.stop(dir.name, call);
      });
      await abortable(detaching, call.signal);
    }
    await this.helpers.stop(dir.name, call);
    await this.mounter.unmount(await this.mounter.canonical(dir.mountPoint), call);
    await this.queue.cleanUp(call);
  }

  /** From sysfs alone, since the file cannot be asked once its daemon is dead or stuck. */
  private async loopsOf(dir: AttachmentDir, { device }: ClientRecord): Promise<string[]> {
    const named = readdirSync('/sys/block').filter((name) => backingFileOf(name).includes(`/ceph-${dir.name}`));
    if (named.length > 0 || !device?.sequence) return named.map((name) => `/dev/${name}`);
    // The path reads "/" once the mount namespace that it was opened in is gone.
    const same = (await this.devices.inspect(device.path))?.sequence === device.sequence;
    return same && backingFileOf(device.path) !== '' ? [device.path] : [];
  }
}
