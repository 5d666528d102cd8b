import { BlockDevices, type Call, Executor, Freezer, Mounter, holdersOf, inject, withSignal } from '@hawser/sdk';
import { cleanUp } from '@hawser/sdk/util';
import { linkedDevice } from './devices.js';

/** A new size waits for the pool's next commit, which can take a minute on a busy pool. */
const LIMIT_MS = 5 * 60_000;

/**
 * ZFS announces a zvol's new size as a change of media. At the device's next open, Linux then throws away the closed
 * files of its mounted filesystem that are not yet on disk. A frozen filesystem has none.
 */
export class ZvolFreeze {
  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(BlockDevices) private readonly devices: BlockDevices,
    @inject(Freezer) private readonly freezer: Freezer,
  ) {}

  /** Freezes the zvol's filesystem, if one is mounted on it or on dm-crypt above it, for `resize` and that open. */
  async around(zvol: string, call: Call, resize: (call: Call) => Promise<void>): Promise<void> {
    const device = await linkedDevice(zvol);
    const number = device && (await this.devices.inspect(device))?.number;
    const numbers = device && number ? [number, ...holdersOf(device).map((holder) => holder.number)] : [];
    const table = this.mounter.table();
    // btrfs has a device number of its own, and Linux does not do this to it.
    const own = numbers.flatMap((one) => table.all(one).filter((mount) => mount.device === one));
    if (device === undefined || own.length === 0) return resize(call);

    const open = (within: Call): Promise<unknown> => this.executor.run(['blockdev', '--getsize64', device], within);
    call.signal.throwIfAborted();
    // The kernel finishes a resize even if its command is killed, so the caller's deadline must not end the freeze.
    const unabortable = withSignal(call, new AbortController().signal);
    await this.freezer.during(own, LIMIT_MS, unabortable, async (frozen) => {
      await resize(frozen).catch(async (error: unknown) => {
        await cleanUp(frozen, open);
        throw error;
      });
      await open(frozen);
    });
  }
}
