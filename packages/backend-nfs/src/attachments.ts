import { readFile, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Call, InUse, Machine, Mounter, type Ref, inject, undefinedIfMissing } from '@hawser/sdk';
import { digest, waitUntil } from '@hawser/sdk/util';

/** How long the kernel gets to let go of a filesystem that has been unmounted. */
const RELEASE_MS = 10_000;

/** This node's mount of each volume, from which the engine binds it into pods. Nothing here touches a mounted path. */
export class Attachments {
  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(Mounter) private readonly mounter: Mounter,
  ) {}

  /** Has `mount` put the volume at its path, unless it is there. Returns that path. */
  async open(ref: Ref, call: Call, mount: (path: string) => Promise<void>): Promise<string> {
    const path = await this.pathOf(ref);
    if (this.mounter.table().at(path)) return path;
    await this.close(ref, call);
    await this.mounter.makeMountPoint(path, 'folder');
    await mount(path);
    return path;
  }

  /**
   * Needs no server, and never forces: that would throw away what a pod has written. The kernel keeps such writes after the
   * unmount, and sends them when the server is back. So the volume is detached only once its superblock has gone.
   */
  async close(ref: Ref, call: Call): Promise<void> {
    const path = await this.pathOf(ref);
    const note = `${path}.superblock`;
    const device = this.mounter.table().at(path)?.device;
    let superblock = device && (await this.identify(device));
    if (superblock) {
      // For a retry, which finds no mount. A full data folder must not keep a volume from being unmounted.
      await writeFile(note, superblock).catch((error: unknown) => {
        call.log.warn('The unmount could not be recorded.', { error });
      });
    }
    superblock ??= await readFile(note, 'utf8').catch(undefinedIfMissing);
    if (device) await this.mounter.unmount(path, call);
    // This also detaches the copies that other mount namespaces have.
    await this.mounter.removeMountPoint(path);

    const isGone = async (): Promise<boolean> =>
      !superblock || (await this.identify(superblock.split(' ')[0] ?? '')) !== superblock;
    if (!(await call.step('waiting for the last writes', () => waitUntil(isGone, RELEASE_MS, call.signal)))) {
      throw new InUse(
        `Volume ${ref} is unmounted, but the kernel still has writes for its server, or a container still has it open. ` +
          'Bring the server back, stop that container, or restart this node.',
      );
    }
    await rm(note, { force: true });
  }

  /** An NFS superblock has an entry in sysfs for as long as it lives. Its device number is used again, but not that inode. */
  private async identify(device: string): Promise<string | undefined> {
    const entry = await stat(`/sys/class/bdi/${device}`).catch(undefinedIfMissing);
    return entry && `${device} ${entry.ino} ${this.machine.bootId}`;
  }

  private pathOf(ref: Ref): Promise<string> {
    return this.mounter.canonical(join(this.machine.dataDir, 'mounts', digest(ref, 24)));
  }
}
