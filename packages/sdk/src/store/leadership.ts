import { messageOf } from '../errors.js';
import type { Logger } from '../log.js';
import { sleep, withTimeout } from '../util/time.js';

/** One process's requests for one lease. A store implements it. Any method may throw while the store cannot be reached. */
export interface Candidacy {
  /** Tries once. The lease must then last `leaseMs` from when this was called. */
  acquire(signal: AbortSignal): Promise<boolean>;
  /** Resolves when the lease may have become free. */
  vacancy(signal: AbortSignal): Promise<void>;
  /** Makes the lease last `leaseMs` from when this was called. Returns `false` if it is lost. */
  renew(signal: AbortSignal): Promise<boolean>;
  /** Frees the lease, if it is still this process's. */
  release(signal: AbortSignal): Promise<void>;
}

/** The lease that a candidacy is for. */
export interface LeaseTerms {
  readonly name: string;
  readonly leaseMs: number;
  readonly log: Logger;
}

const PAUSE_MS = 500;
const RELEASE_MS = 2000;

/**
 * `Store.lead`, for a store whose leases expire. A leader counts from when it sent its last good renewal, and steps
 * down with a third of the lease to spare, so the machines' clocks need only run at about the same rate.
 */
export async function runLeadership(
  terms: LeaseTerms,
  candidacy: Candidacy,
  work: (signal: AbortSignal) => Promise<void>,
  signal: AbortSignal,
): Promise<void> {
  const { name, leaseMs, log } = terms;
  const logFailure = (error: unknown): void => {
    if (!signal.aborted) log.warn('Leader election failed.', { lease: name, error: messageOf(error) });
  };
  while (!signal.aborted) {
    const asked = performance.now();
    let won = false;
    try {
      // Not cut short by a stop, or a lease could be won without this process knowing, and be left to expire.
      won = await withTimeout(leaseMs / 3, undefined, (limit) => candidacy.acquire(limit));
      if (!won) {
        await candidacy.vacancy(signal);
        continue;
      }
    } catch (error) {
      logFailure(error);
    }
    if (won) await serveTerm(terms, candidacy, asked, work, signal);
    await sleep(PAUSE_MS, signal).catch(() => undefined);
  }
}

async function serveTerm(
  { name, leaseMs, log }: LeaseTerms,
  candidacy: Candidacy,
  began: number,
  work: (signal: AbortSignal) => Promise<void>,
  parent: AbortSignal,
): Promise<void> {
  const term = new AbortController();
  const ended = new AbortController();
  const stop = (): void => {
    term.abort(parent.reason);
  };
  const stepDown = (why: string): void => {
    if (!term.signal.aborted) log.warn(`Stepping down as leader: ${why}.`, { lease: name });
    term.abort();
  };
  const stepDownAfter = (sent: number): NodeJS.Timeout =>
    setTimeout(stepDown, sent + (leaseMs * 2) / 3 - performance.now(), 'the lease could not be renewed in time');
  let deadline = stepDownAfter(began);

  // Renewals go on while the work ends, so that a successor does not overlap with it.
  const keepRenewing = async (): Promise<void> => {
    while (!ended.signal.aborted) {
      try {
        await sleep(leaseMs / 7.5, ended.signal);
        const sent = performance.now();
        if (!(await withTimeout(leaseMs / 5, ended.signal, (limit) => candidacy.renew(limit)))) {
          stepDown('the lease was taken or removed');
          return;
        }
        clearTimeout(deadline);
        deadline = stepDownAfter(sent);
      } catch (error) {
        if (!term.signal.aborted) log.warn('Renewing a lease failed.', { lease: name, error: messageOf(error) });
      }
    }
  };

  const renewing = keepRenewing();
  parent.addEventListener('abort', stop, { once: true });
  try {
    if (!parent.aborted) await work(term.signal);
  } catch (error) {
    // Work that was told to stop may well end by throwing.
    if (!term.signal.aborted) throw error;
  } finally {
    parent.removeEventListener('abort', stop);
    term.abort();
    ended.abort();
    await renewing;
    clearTimeout(deadline);
    await withTimeout(RELEASE_MS, undefined, (limit) => candidacy.release(limit)).catch((error: unknown) => {
      log.warn('A lease could not be given up, and is left to expire.', { lease: name, error: messageOf(error) });
    });
  }
}
