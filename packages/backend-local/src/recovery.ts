import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { type Call, type Lifecycle, Machine, Supervisor, backgroundCall, inject, messageOf } from '@hawser/sdk';
import { Loop, cleanUp } from '@hawser/sdk/util';
import { DataDisk } from './data-disk.js';
import { OldFreezes } from './old-freezes.js';
import { Shelves } from './shelf.js';
import { Trash } from './trash.js';

const TASK = 'emptying the trash';
const EMPTY_EVERY_MS = 60_000;

/** Makes the folders at start-up, and clears away what a crash left. */
export class Recovery implements Lifecycle {
  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(Shelves) private readonly shelves: Shelves,
    @inject(Trash) private readonly trash: Trash,
    @inject(DataDisk) private readonly disk: DataDisk,
    @inject(OldFreezes) private readonly oldFreezes: OldFreezes,
    @inject(Supervisor) private readonly supervisor: Supervisor,
  ) {}

  async start(call: Call): Promise<void> {
    const { volumes, snapshots, building } = this.shelves;
    await this.disk.open();
    await Promise.all([volumes.prepare(), snapshots.prepare()]);
    // A controller may share the folder with a node that is at work in it.
    if (this.machine.role === 'controller') return;

    await this.oldFreezes.recover(call);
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
