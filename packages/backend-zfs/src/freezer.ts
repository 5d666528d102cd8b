import { BlockDevices, type Call, Executor, Mounter, cleanUp, inject } from '@hawser/sdk';
import { linkedDevice } from './devices.js';
import { said } from './failures.js';

/**
 * ZFS announces a zvol's new size as a change of media. At the device's next open, Linux then throws away the closed
 * files of its mounted filesystem that are not yet on disk. A frozen filesystem has none.
 */
export class Freezer {
  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(BlockDevices) private readonly devices: BlockDevices,
  ) {}

  /** Freezes the zvol's filesystem, if one is mounted, for `resize` and that open. It also ends a freeze that a crash left. */
  async around(zvol: string, call: Call, resize: () => Promise<void>): Promise<void> {
    const device = await linkedDevice(zvol);
    const number = device && (await this.devices.inspect(device))?.number;
    const mounts = this.mounter.table().all();
    // btrfs has a device number of its own, and Linux does not do this to it.
    const mount = mounts.find((candidate) => candidate.device === number && candidate.root === '/');
    if (device === undefined || !mount) return resize();
    try {
      await this.executor.run(['fsfreeze', '--freeze', mount.path], call).catch((error: unknown) => {
        if (!said(error, /busy/)) throw error;
      });
      await resize();
    } finally {
      await cleanUp(call, (late) => this.executor.run(['blockdev', '--getsize64', device], late));
      await cleanUp(call, (late) => this.executor.run(['fsfreeze', '--unfreeze', mount.path], late));
    }
  }
}
