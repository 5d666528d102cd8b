// What a real agent with 100 holds receives and keeps: alone, and then among 99 simulated agents that bring the ledger
// to 10,000 holds and keep changing theirs. The baseline is a watch on the whole ledger, in the same crowd.
// STORES=etcd or STORES=kubernetes measures one store only.
import { setMaxListeners } from 'node:events';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Hold } from '@hawser/sdk/engine';
import type { Store } from '@hawser/sdk/store';
import { agentTag } from '../../packages/sdk/src/cluster/formats.js';
import { HOLD_FORMAT } from '../../packages/sdk/src/ledger/hold.js';
import { nodeTag } from '../../packages/sdk/src/store/records.js';
import { startEtcd } from '../lab/etcd.js';
import { installCrds } from '../lab/kube-access.js';
import { eventually, startKube } from '../lab/labs.js';
import { serve } from '../lab/serve.js';
import { type StorePath, etcdPath, kubePath } from '../lab/shared-stores.js';

const AGENTS = 100;
const HOLDS_EACH = 100;
const WINDOW_MS = 15_000;

// With this machine's boot id, the real agent leaves the holds that it has no record of alone.
const bootId = readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();

// Resident memory swings with the garbage collector's timing. What is left after a collection is what the agent keeps.
const REPORT_HEAP = `process.on('SIGUSR2', () => { gc(); console.log('heap', process.memoryUsage().heapUsed); })`;
const NODE_OPTIONS = `--expose-gc --import=data:text/javascript,${encodeURIComponent(REPORT_HEAP)}`;

const KiB = (bytes: number) => Math.round(bytes / 1024);
const ratio = (a: number, b: number) => Number((a / b).toFixed(2));

/** Writes one node's holds and heartbeat. */
function writerFor(store: Store, node: string, signal: AbortSignal) {
  const revisions = new Map<string, string | undefined>();
  let beat = 0;
  return {
    async hold(n: number) {
      const [key, since] = [`${node}/volume-${n}`, new Date().toISOString()];
      const pods = [{ uid: crypto.randomUUID(), name: `app-${n}`, namespace: 'default', readOnly: false }];
      const holder = { token: key, node, bootId, handle: `hv1:local:${key}`, ref: key, pods, since };
      const value: Hold = {
        version: 1,
        key,
        holders: [{ ...holder, mode: 'ReadWriteOnce', failover: 'auto', state: 'held' }],
        history: [],
      };
      const write = { key, value, tags: HOLD_FORMAT.tags(value), expected: revisions.get(key) };
      revisions.set(key, await store.put('holds', write, signal));
    },
    async beat() {
      const write = { key: node, value: { version: 1, beat: ++beat }, tags: [], expected: revisions.get(node) };
      revisions.set(node, await store.put('heartbeats', write, signal));
    },
  };
}

/** Starts the real agent, and reads its figures a while later. */
async function observeAgent(reach: () => Promise<StorePath>) {
  const { args, env, link } = await reach();
  const agent = await serve(['--role', 'node', '--node-id', 'agent-0', ...args], { env: { ...env, NODE_OPTIONS } });
  await sleep(WINDOW_MS);
  const rss = Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${agent.pid}/status`, 'utf8'))?.[1]);
  const receivedKiB = KiB(link.received());
  process.kill(agent.pid, 'SIGUSR2');
  const heap = await eventually(() => Number(/^heap (\d+)/m.exec(agent.output())![1]));
  const figures = { receivedKiB, heapKiB: KiB(heap), residentMiB: Math.round(rss / 1024) };
  await agent.stop();
  link.close();
  if (agent.output().includes('"level":"warn"')) console.error(agent.output());
  return figures;
}

async function measure(reach: () => Promise<StorePath>) {
  const ending = new AbortController();
  const { signal } = ending;
  setMaxListeners(0, signal);
  const [crowd, whole] = [await reach(), await reach()];
  const stores = await Promise.all(Array.from({ length: AGENTS }, () => crowd.open('local')));
  const writers = stores.map((store, n) => writerFor(store, `agent-${n}`, signal));
  const fill = async ({ hold }: (typeof writers)[number]) => {
    for (let n = 0; n < HOLDS_EACH; n++) await hold(n);
  };

  await fill(writers[0]);
  const alone = await observeAgent(reach);

  console.error(`Starting ${AGENTS - 1} simulated agents, and writing their holds.`);
  const heard = stores.map(() => new Set<string>());
  for (const [n, store] of stores.entries()) {
    if (n === 0) continue;
    const [node, note] = [`agent-${n}`, (key: string) => void heard[n].add(key)];
    await store.watch({ collection: 'holds', tag: nodeTag(node) }, note, signal);
    await store.watch({ collection: 'tasks', tag: agentTag(node) }, note, signal);
    await store.watch({ collection: 'nodes', key: node }, note, signal);
  }
  const others = writers.slice(1);
  for (let n = 0; n < others.length; n += 20) await Promise.all(others.slice(n, n + 20).map(fill));

  let changes = 0;
  let busy = true;
  const churn = others.map(async ({ hold, beat }, n) => {
    for (await sleep(n * 30); busy; await sleep(3000)) await Promise.all([beat(), hold(changes++ % HOLDS_EACH)]);
  });
  const inCrowd = await observeAgent(reach);
  const changesByOthers = changes;

  const everything = new Set<string>();
  const watcher = await whole.open('local');
  await Promise.all([watcher.watch({ collection: 'holds' }, (key) => everything.add(key), signal), sleep(WINDOW_MS)]);
  const wholeLedger = { records: everything.size, receivedKiB: KiB(whole.link.received()) };

  busy = false;
  await Promise.all(churn);
  ending.abort();
  await Promise.all([...stores, watcher].map((store) => store.close()));
  for (const { link } of [crowd, whole]) link.close();
  return {
    alone,
    inCrowd: { ...inCrowd, changesByOthers },
    wholeLedger,
    mostRecordsHeardByOneSimulatedAgent: Math.max(...heard.map(({ size }) => size)),
    receivedInCrowdOverAlone: ratio(inCrowd.receivedKiB, alone.receivedKiB),
    heapInCrowdOverAlone: ratio(inCrowd.heapKiB, alone.heapKiB),
    residentInCrowdOverAlone: ratio(inCrowd.residentMiB, alone.residentMiB),
    receivedInCrowdOverWholeLedger: ratio(inCrowd.receivedKiB, wholeLedger.receivedKiB),
  };
}

export default async function () {
  const wanted = (process.env.STORES ?? 'etcd,kubernetes').split(',');
  const figures: Record<string, object> = {};
  if (wanted.includes('etcd')) {
    const etcd = await startEtcd();
    figures.etcd = await measure(() => etcdPath(etcd)).finally(etcd.stop);
  }
  if (wanted.includes('kubernetes')) {
    const kube = await startKube();
    await installCrds(kube);
    figures.kubernetes = await measure(() => kubePath(kube)).finally(kube.stop);
  }
  return figures;
}
