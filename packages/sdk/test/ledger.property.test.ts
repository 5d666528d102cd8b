import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { Events } from '../src/events.js';
import { Unavailable, backgroundCall, createLogger } from '../src/index.js';
import { Fencing } from '../src/ledger/fencing.js';
import { Ledger } from '../src/ledger/ledger.js';
import { MemoryRecords } from './rig/memory-store.js';

const log = createLogger('silent');
const call = backgroundCall(log, new AbortController().signal);
const KEY = 'volume';

const scenario = fc.record({
  scheduler: fc.scheduler(),
  reach: fc.constantFrom('client', 'volume'),
  modes: fc.array(fc.constantFrom('ReadWriteOnce', 'ReadWriteOnce', 'ReadOnlyMany', 'Delete'), {
    minLength: 3,
    maxLength: 3,
  }),
  // What becomes of each request in turn. A crash is a lost request or reply after which the actor starts over.
  fates: fc.array(fc.constantFrom(...Array(10).fill('fine'), 'lost', 'unanswered', 'late'), {
    minLength: 150,
    maxLength: 150,
  }),
});

/** Three nodes take, use and release one volume while two controllers revoke whatever they see. */
async function explore({ scheduler, reach, modes, fates }, { fences = true } = {}) {
  const records = new MemoryRecords();
  const users = new Map();
  const fenced = new Set();
  const seen = { uses: 0, takeovers: 0 };
  const clashes = [];
  let requests = 0;

  const pause = (label) => scheduler.schedule(Promise.resolve(), label);
  const around = async (label, effect) => {
    await pause(label);
    const fate = fates[requests++] ?? 'fine';
    if (fate === 'late') void pause(`late ${label}`).then(effect);
    const result = fate === 'fine' || fate === 'unanswered' ? effect() : undefined;
    check();
    await pause(`answer to ${label}`);
    if (fate !== 'fine') throw new Unavailable(fate);
    return result;
  };
  const check = () => {
    const live = [...users].filter(([client]) => !fenced.has(client));
    if (
      new Set(live.map(([, mode]) => mode)).size > 1 ||
      live.filter(([, mode]) => mode === 'ReadWriteOnce').length > 1
    )
      clashes.push(live);
  };
  const ledger = new Ledger(records.connect(around), new Events(log), reach);
  const fencing = new Fencing(ledger, {
    reach,
    fence: (_ref, client) => around('fence', () => fences && fenced.add(client)),
    unfence: (_ref, client) => around('unfence', () => fenced.delete(client)),
  });
  const persist = (work) =>
    work().catch((error) => (error instanceof Unavailable ? persist(work) : Promise.reject(error)));

  const rivals = [];
  const node = async (mode, index) => {
    for (const round of [1, 2, 3]) {
      const token = `${index}.${round}`;
      const holder = {
        token,
        node: `n${index}`,
        bootId: '',
        handle: KEY,
        ref: KEY,
        mode,
        failover: 'auto',
        state: 'held',
        pods: [],
        since: '',
      };
      try {
        await persist(() => ledger.take(KEY, holder, call));
        if (mode !== 'Delete') await persist(() => ledger.recordClient(KEY, holder, token, call));
        seen.uses += 1;
        seen.takeovers += [...users.keys()].some((client) => fenced.has(client)) ? 1 : 0;
        users.set(token, mode);
        check();
        // The first node is the one that never notices a fence, and outstays the others.
        await (index === 0 && round === 1 ? Promise.all(rivals) : pause('using'));
      } catch (error) {
        if (error.code !== 'InUse') throw error;
        for (let moment = 0; moment < 4; moment += 1) await pause('backing off');
      }
      users.delete(token);
      await persist(() => fencing.release(KEY, holder, call));
    }
  };
  const controller = async () => {
    for (let round = 0; round < 4; round += 1) {
      const holder = (await persist(() => ledger.get(KEY, call)))?.holders.find(({ mode }) => mode !== 'Delete');
      if (holder) await fencing.revoke(KEY, holder.token, 'a whim', call).catch(() => undefined);
    }
  };

  const nodes = modes.map(node);
  rivals.push(...nodes.slice(1));
  await scheduler.waitFor(Promise.all([...nodes, controller(), controller()]));
  expect(clashes).toEqual([]);
  return seen;
}

it('never lets two writers in, whatever the interleaving, crashes and retries', async () => {
  const total = { uses: 0, takeovers: 0 };
  const safe = fc.asyncProperty(scenario, async (schedule) => {
    const { uses, takeovers } = await explore(schedule);
    Object.assign(total, { uses: total.uses + uses, takeovers: total.takeovers + takeovers });
  });
  await fc.assert(safe, { seed: 1, numRuns: 150 });
  // A ledger that let nobody in would be safe too.
  expect(total.uses).toBeGreaterThan(200);
  expect(total.takeovers).toBeGreaterThan(0);
});

it('finds two writers when the fence does nothing', async () => {
  const unsafe = fc.asyncProperty(scenario, async (schedule) => void (await explore(schedule, { fences: false })));
  await expect(fc.assert(unsafe, { seed: 1, numRuns: 150, endOnFailure: true })).rejects.toThrow('Property failed');
});
