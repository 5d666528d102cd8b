import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { type Call, type Lifecycle, Machine, Supervisor, backgroundCall, inject, messageOf } from '@hawser/sdk';
import { Loop, cleanUp } from '@hawser/sdk/util';
import { DataDisk } from './data-disk.js';
import { LegacyFreezeRecovery } from './legacy-freeze-recovery.js';
import { DataDirectories } from './volume-directory.js';
import { Trash } from './trash.js';

const TASK = 'emptying the trash';
const EMPTY_EVERY_MS = 60_000;

/** Makes the folders at start-up, removes what a crash left, and keeps the trash empty. */
export class LocalLifecycle implements Lifecycle {
  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(DataDirectories) private readonly directories: DataDirectories,
    @inject(Trash) private readonly trash: Trash,
    @inject(DataDisk) private readonly disk: DataDisk,
    @inject(LegacyFreezeRecovery) private readonly legacyFreezes: LegacyFreezeRecovery,
    @inject(Supervisor) private readonly supervisor: Supervisor,
  ) {}

  async start(call: Call): Promise<void> {
    const { volumes, snapshots, building } = this.directories;
    await this.disk.open();
    await Promise.all([volumes.prepare(), snapshots.prepare()]);
    // A controller may share the folder with a node that is using it.
    if (this.machine.role === 'controller') return;

    await this.legacyFreezes.recover(call);
    // A failed or full disk must not keep Hawser from starting, or nothing could be unmounted or deleted.
    for (const draft of await readdir(building))
      await cleanUp(call, () => this.trash.put(join(building, draft), draft));
    // A large tree takes minutes to remove, and nobody needs to wait for it.
    const { log } = call;
    const loop = new Loop({ name: TASK, log, intervalMs: EMPTY_EVERY_MS }, (signal) =>
      this.emptyTrash(backgroundCall(log, signal)),
    );
    this.supervisor.run(TASK, (signal) => loop.run(signal));
  }

  /**
   * No caller retries the removal of a discarded copy, or of a volume whose deletion was given up. A failure waits for
   * the next round: the loop's quick retry would restart a job that has just been cancelled.
   */
  private async emptyTrash(call: Call): Promise<void> {
    await this.trash.empty(call).catch((error: unknown) => {
      if (!call.signal.aborted) call.log.warn('The trash could not be emptied.', { error: messageOf(error) });
    });
  }
}
