import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { type Call, type Lifecycle, Machine, backgroundCall, inject, messageOf } from '@hawser/sdk';
import { Freezer } from './freezer.js';
import { Shelves } from './shelf.js';
import { Trash } from './trash.js';
import { Users } from './users.js';

/** Makes the folders at start-up, and clears away what a crash left. */
export class Recovery implements Lifecycle {
  private readonly stopping = new AbortController();
  private emptying: Promise<void> | undefined;

  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(Shelves) private readonly shelves: Shelves,
    @inject(Trash) private readonly trash: Trash,
    @inject(Freezer) private readonly freezer: Freezer,
    @inject(Users) private readonly users: Users,
  ) {}

  async start(call: Call): Promise<void> {
    const { volumes, snapshots, building } = this.shelves;
    await Promise.all([volumes.prepare(), snapshots.prepare()]);
    // A controller may share the folder with a node that is at work in it.
    if (this.machine.role === 'controller') return;

    await this.freezer.recover(async (name) => {
      const entry = volumes.find(name);
      return entry ? (await this.users.of(entry, call)).mounts : [];
    }, call);
    for (const draft of await readdir(building)) await this.trash.put(join(building, draft), draft);
    // A large tree takes minutes to remove, and nobody needs to wait for it.
    const { signal } = this.stopping;
    this.emptying = this.trash.empty(backgroundCall(call.log, signal)).catch((error: unknown) => {
      if (!signal.aborted) call.log.warn('The trash could not be emptied.', { error: messageOf(error) });
    });
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.emptying;
  }
}
