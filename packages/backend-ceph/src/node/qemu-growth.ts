import {
  BlockDevices,
  type Call,
  Executor,
  Helpers,
  LoopDevices,
  NotFound,
  Refused,
  Unavailable,
  formatSize,
  inject,
  z,
} from '@hawser/sdk';
import { waitUntil } from '@hawser/sdk/util';
import { addressIn } from '../cluster/client-address.js';
import { C } from '../native/bindings.js';
import { type Image, readImage } from '../rbd/header.js';
import { TRANSIENT_CLIENT_MS, watchersOf } from '../rbd/images.js';
import { helperWithSizeLock, releaseSizeLock, withSizeLockFor } from '../rbd/size-lock.js';
import { readIfPresent } from '../read-if-present.js';
import type { AttachmentDir } from './attachment-dir.js';
import { type Mapping } from './mounter.js';
import { type Qmp, withQmp } from './qmp.js';

/** From this version on, QEMU rereads an image's size when it reopens it. QEMU 7 does so only after setting it. */
const REREADS_SIZE = 10;

/** The kernel caches the file's old size for another second. */
const NEW_SIZE_MS = 6000;

const diskSchema = z.looseObject({ 'node-name': z.string(), 'read-only': z.boolean() });

type Disk = z.infer<typeof diskSchema>;

/** Has a running qemu-storage-daemon, and the loop device on it, take an image's new size. */
export class QemuGrowth {
  constructor(
    @inject(Helpers) private readonly helpers: Helpers,
    @inject(LoopDevices) private readonly loops: LoopDevices,
    @inject(BlockDevices) private readonly devices: BlockDevices,
    @inject(Executor) private readonly executor: Executor,
  ) {}

  async follow(image: Image, { dir, device, client }: Mapping, call: Call): Promise<void> {
    const grown = async (): Promise<boolean> => ((await this.devices.inspect(device))?.size ?? 0) >= image.size;
    // The lock is still held if Hawser was killed in the middle of this.
    if ((await grown()) && (await helperWithSizeLock(image, call)) !== client) return;
    const disk = await this.diskOf(dir, image);
    const shown = async (): Promise<boolean> => {
      // In a child process, since a stuck daemon would block one of our threads.
      await this.executor.run(['stat', '--', dir.mountPoint], call);
      await this.loops.refresh(device, call);
      return grown();
    };
    await call.step('waiting for qemu-storage-daemon to take the new size', () =>
      withQmp(dir.socket, call, async (qmp) => {
        // The daemon has finished every earlier command, so it no longer needs a lock that was left for it.
        await releaseSizeLock(image, (owner) => owner === client, call);
        if (qmp.version < REREADS_SIZE) return setSameSize(qmp, disk, image, client, call);
        // The daemon hears of the growth a moment after the controller made it.
        const reopened = (): Promise<boolean> => qmp.run('blockdev-reopen', { options: [disk] }).then(shown);
        await waitUntil(reopened, NEW_SIZE_MS, call.signal);
      }),
    );
    if (await waitUntil(shown, NEW_SIZE_MS, call.signal)) return;
    throw new Unavailable(
      `${device} does not show the ${formatSize(image.size)} of ${image.pool.path(image.name)} yet. Try again.`,
    );
  }

  /** Reopening needs exactly the options that the daemon was started with. */
  private async diskOf(dir: AttachmentDir, { pool, name }: Image): Promise<Disk> {
    const pid = await this.helpers.find(dir.name);
    const args = pid === undefined ? [] : readIfPresent(`/proc/${pid}/cmdline`).split('\0');
    const disk = args.find((_, index) => args[index - 1] === '--blockdev');
    if (disk !== undefined) return diskSchema.parse(JSON.parse(disk));
    throw new Refused(`The qemu-storage-daemon of ${pool.path(name)} has ended. The volume grows at its next mount.`);
  }
}

async function setSameSize(qmp: Qmp, disk: Disk, image: Image, client: string, call: Call): Promise<void> {
  const path = image.pool.path(image.name);
  const cannot = (what: string): Refused =>
    new Refused(
      `QEMU ${qmp.version} cannot grow ${what}, so ${path} shows its new size on this node at the next mount. ` +
        `Restart the pods that use it. QEMU ${REREADS_SIZE} has no such limit.`,
    );
  if (disk['read-only']) throw cannot('a read-only mapping');
  await withSizeLockFor(client, image, call, async () => {
    // librbd passes a resize on to the owner of the exclusive lock, which could run it after this helper has ended.
    const alone = async (): Promise<boolean> =>
      (await watchersOf(image, call)).every((watcher) => addressIn(watcher) === client);
    if (image.features & C.RBD_FEATURE_EXCLUSIVE_LOCK && !(await waitUntil(alone, TRANSIENT_CLIENT_MS, call.signal))) {
      throw cannot('an image with the feature "exclusive-lock" while another client has it open');
    }
    const now = await readImage(image, call);
    if (!now) throw new NotFound(`Image ${path} does not exist.`);
    call.signal.throwIfAborted();
    await qmp.run('block_resize', { 'node-name': disk['node-name'], size: now.size });
  });
}
