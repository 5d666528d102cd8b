import { rename, symlink, unlink } from 'node:fs/promises';
import { Unavailable } from '../../errors.js';
import { CommandFailed } from '../../host/executor.js';
import { type Effect, intercepted } from './interception.js';

/** A way in which the storage system fails to answer. */
export interface Outage {
  /** Ends the sentence "While …". */
  readonly what: string;
  /** Runs `work` in it. `onHit` is called if the work runs into it. */
  during<T>(work: () => Promise<T>, onHit: () => void): Promise<T>;
}

/** Says what happens instead of an effect, if it is one that this fault stops. */
type Fault = <T>(effect: Effect<T>) => Promise<T> | undefined;

function outage(what: string, ...faults: Fault[]): Outage {
  return {
    what,
    async during(work, onHit) {
      // Background work that was started meanwhile must not stay in the outage.
      let lasts = true;
      const intercept = <T>(effect: Effect<T>): Promise<T> => {
        const outcome = lasts ? faults.map((fault) => fault(effect)).find(Boolean) : undefined;
        if (outcome) onHit();
        return outcome ?? effect.perform();
      };
      return intercepted({ intercept }, work).finally(() => (lasts = false));
    },
  };
}

const unreachable: Fault = (effect) => effect.simulate?.('unreachable');
const failing: Fault = (effect) => effect.simulate?.('failing');
const stepFails: Fault = ({ kind }) =>
  kind === 'step' ? Promise.reject(new Unavailable('The kit made this step fail.')) : undefined;
/** No program gives an answer with the exit code of a kill. */
const commandIsKilled: Fault = ({ kind, text }) =>
  kind === 'command'
    ? Promise.reject(new CommandFailed(text.replace(/ .*/s, ''), { stdout: '', stderr: 'Killed', exitCode: 137 }))
    : undefined;

export const UNREACHABLE: Outage = outage('no server could be reached', unreachable);
export const SILENT: Outage = outage('no request was answered', (effect) => effect.simulate?.('silent'));

/** The outages of whatever lies beyond the process. */
export const OUTAGES: readonly Outage[] = [
  UNREACHABLE,
  outage('each request was answered with status 500', failing),
  outage('each step failed', stepFails),
  outage('each command was killed', commandIsKilled),
];

/** The same faults. Work that does not meet one of these would not meet the next either. */
export const BROAD_OUTAGES: readonly Outage[] = [
  outage('each step, request and command failed', stepFails, unreachable, commandIsKilled),
  outage('each command was killed, and each request answered with status 500', failing, commandIsKilled),
];

/** Every path through a link to itself fails, even for root, and with another error than a missing file's. */
export function unreadable(folder: string): Outage {
  return {
    what: 'its data folder could not be read',
    async during(work, onHit) {
      await rename(folder, `${folder}.away`);
      await symlink(folder, folder);
      onHit();
      try {
        return await work();
      } finally {
        await unlink(folder);
        await rename(`${folder}.away`, folder);
      }
    },
  };
}
