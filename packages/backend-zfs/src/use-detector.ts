import { type Call, InUse, inject } from '@hawser/sdk';
import { waitUntil } from '@hawser/sdk/util';
import { USE } from './channel-programs.js';
import { failedWith } from './failures.js';
import { TemporarySnapshots } from './temporary-snapshots.js';
import { Zfs } from './zfs.js';

/** udev opens a zvol for a moment after it appears, and after each writer closes it. */
const UDEV_MS = 3000;

/** Asks the kernel whether anything on this machine has a volume mounted or open. */
export class UseDetector {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(TemporarySnapshots) private readonly temporarySnapshots: TemporarySnapshots,
  ) {}

  async requireIdle(name: string, call: Call): Promise<void> {
    const idle = async (): Promise<boolean> => !(await this.isOpen(name, call).catch(ignoreReadOnly));
    if (!(await waitUntil(idle, UDEV_MS, call.signal))) throw busy(name);
  }

  async isOpen(name: string, call: Call): Promise<boolean> {
    const ask = async (): Promise<string> => (await this.zfs.evaluate(USE, name, call)) ?? 'idle';
    const first = await ask();
    const state = first === 'bookmarked' ? await this.temporarySnapshots.with(name, call, ask) : first;
    return state !== 'idle';
  }
}

/** A pool that was imported read-only cannot be asked, and its users cannot write. */
function ignoreReadOnly(error: unknown): false {
  if (!failedWith(error, /pool is read-only/)) throw error;
  return false;
}

export function busy(name: string): InUse {
  return new InUse(
    `${name} is busy: it is mounted or open on this node, perhaps in another mount namespace. Stop what uses it first.`,
  );
}
