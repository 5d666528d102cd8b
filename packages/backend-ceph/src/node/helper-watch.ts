import { type AttachmentFault, type Call, Helpers, inject, messageOf } from '@hawser/sdk';
import { withTimeout } from '@hawser/sdk/util';
import { readIfPresent } from '../cluster/files.js';
import type { Slot } from './slot.js';

const ANSWER_MS = 4000;

type Ask = (call: Call, pid: number) => Promise<AttachmentFault | undefined>;

/** Tells whether a helper runs and answers. */
export class HelperWatch {
  /** Finding a helper reads all of /proc, which is too much for each volume every few seconds. */
  private readonly found = new Map<string, { pid: number; started?: string }>();

  constructor(@inject(Helpers) private readonly helpers: Helpers) {}

  /** `ask` is called only for a helper that is neither gone nor stopped, so questions do not pile up for it. */
  async check(slot: Slot, program: string, call: Call, ask: Ask): Promise<AttachmentFault | undefined> {
    const ended = { state: 'dead', problem: `The ${program} process that served it has ended.` } as const;
    const helper = await this.find(slot);
    if (!helper) return ended;
    const stuck = (what: string): AttachmentFault => ({
      state: 'stuck',
      problem: `Its ${program} (process ${helper.pid}) ${what}`,
    });
    if (helper.stopped) return stuck('is stopped.');
    return withTimeout(ANSWER_MS, call.signal, (signal) =>
      ask({ ...call, signal }, helper.pid).catch(async (error: unknown) => {
        if (!(await this.find(slot))) return ended;
        return stuck(signal.aborted ? 'does not answer. Check `ceph status`.' : `cannot be asked: ${messageOf(error)}`);
      }),
    );
  }

  forget(slot: Slot): void {
    this.found.delete(slot.name);
  }

  private async find(slot: Slot): Promise<{ pid: number; stopped: boolean } | undefined> {
    const known = this.found.get(slot.name);
    const pid =
      known && processOf(known.pid)?.started === known.started ? known.pid : await this.helpers.find(slot.name);
    const now = pid === undefined ? undefined : processOf(pid);
    this.forget(slot);
    if (pid === undefined || !now) return undefined;
    this.found.set(slot.name, { pid, started: now.started });
    return { pid, stopped: now.stopped };
  }
}

function processOf(pid: number): { stopped: boolean; started?: string } | undefined {
  const stat = readIfPresent(`/proc/${pid}/stat`);
  // The fields after the name begin with the state, and the twentieth is when the process started.
  const [state = '', ...fields] = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  return /^[ZX]?$/.test(state) ? undefined : { stopped: /^t$/i.test(state), started: fields[18] };
}
