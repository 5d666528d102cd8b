import { type AttachmentFault, type Call, Helpers, inject, messageOf, withSignal } from '@hawser/sdk';
import { withTimeout } from '@hawser/sdk/util';
import { readIfPresent } from '../read-if-present.js';
import type { AttachmentDir } from './attachment-dir.js';

const ANSWER_MS = 4000;

type Ask = (call: Call, pid: number) => Promise<AttachmentFault | undefined>;

/** Tells whether a helper runs and answers. */
export class HelperProbe {
  constructor(@inject(Helpers) private readonly helpers: Helpers) {}

  /** `ask` is called only for a helper that is neither gone nor stopped, so questions do not pile up for it. */
  async check(dir: AttachmentDir, program: string, call: Call, ask: Ask): Promise<AttachmentFault | undefined> {
    const ended = { state: 'dead', problem: `The ${program} process that served it has ended.` } as const;
    const helper = await this.find(dir);
    if (!helper) return ended;
    const stuck = (what: string): AttachmentFault => ({
      state: 'stuck',
      problem: `Its ${program} (process ${helper.pid}) ${what}`,
    });
    if (helper.stopped) return stuck('is stopped.');
    return withTimeout(ANSWER_MS, call.signal, (signal) =>
      ask(withSignal(call, signal), helper.pid).catch(async (error: unknown) => {
        if (!(await this.find(dir))) return ended;
        return stuck(
          signal.aborted ? 'does not answer. Check `ceph status`.' : `cannot be queried: ${messageOf(error)}`,
        );
      }),
    );
  }

  private async find(dir: AttachmentDir): Promise<{ pid: number; stopped: boolean } | undefined> {
    const pid = await this.helpers.find(dir.name);
    if (pid === undefined) return undefined;
    const stat = readIfPresent(`/proc/${pid}/stat`);
    // The state follows the program's name, which is in parentheses. Z and X mean that the process has ended.
    const state = stat.charAt(stat.lastIndexOf(')') + 2);
    return /^[ZX]?$/.test(state) ? undefined : { pid, stopped: /^t$/i.test(state) };
  }
}
