import { ApiServer } from '../api-server.js';
import { wait } from '../process.js';

const [LEASE_MS, RENEW_MS] = [15_000, 2000];

const ageOf = (lease) => performance.now() - (lease?.renewedAt ?? -Infinity);

function deposeIfLate(lease) {
  if (ageOf(lease) > LEASE_MS - 2 * RENEW_MS) lease.term.abort(new Error('The lease has run out.'));
}

/** Adds placements, and leases that run out. What a deposed leader has sent may still arrive. */
export class LeasingStore extends ApiServer {
  private readonly leases = new Map();
  private readonly terms = new Set();

  leaderOf(name) {
    return this.leases.get(name)?.process;
  }

  storeFor(process) {
    const store = super.storeFor(process);
    return {
      ...store,
      lead: (name, _candidate, work, signal) => this.lead(process, name, work, signal),
      placements: {
        get: (key, signal) => store.get('placements', key, signal),
        put: (write, signal) => store.put('placements', write, signal),
        delete: (key, expected, signal) => store.delete('placements', key, expected, signal),
        list: (tag, signal) => store.list({ collection: 'placements', tag }, signal),
      },
    };
  }

  /** A process that wakes finds that its timers have run out. */
  catchUp() {
    for (const lease of this.terms) if (!lease.process.stopped) deposeIfLate(lease);
    super.catchUp();
  }

  private async lead(process, name, work, signal) {
    const { leases, terms } = this;
    const isConnected = () => !process.dead && !process.stopped && process.host.reaches('api');
    for (; !signal.aborted; await wait(RENEW_MS)) {
      if (!isConnected() || ageOf(leases.get(name)) < LEASE_MS) continue;
      const lease = { process, renewedAt: performance.now(), term: new AbortController() };
      leases.set(name, lease);
      terms.add(lease);
      const renew = async () => {
        for (await wait(RENEW_MS); terms.has(lease) && !process.dead; await wait(RENEW_MS)) {
          if (!process.stopped) deposeIfLate(lease);
          if (isConnected() && !lease.term.signal.aborted) lease.renewedAt = performance.now();
        }
      };
      void renew();
      await work(AbortSignal.any([signal, lease.term.signal]));
      terms.delete(lease);
      if (leases.get(name) === lease && isConnected()) leases.delete(name);
    }
  }
}
