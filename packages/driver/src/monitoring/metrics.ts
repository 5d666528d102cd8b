import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { z } from '@hawser/sdk';
import type { Engine, Hold, Holder, NodeInfo } from '@hawser/sdk/engine';
import { withTimeout } from '@hawser/sdk/util';
import { Counter, Gauge, Histogram, Registry, collectDefaultMetrics } from 'prom-client';
import type { ClusterChecks } from './cluster-checks.js';

/** From a bind mount to the copy of a large volume. */
const OPERATION_SECONDS = [0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600];
const FAILOVER_SECONDS = [5, 10, 15, 20, 30, 45, 60, 120, 300];

/** Prometheus waits ten seconds for a scrape, and the other metrics must not be lost to a stuck pool or API server. */
const COLLECT_MS = 5000;

const STATES: readonly Holder['state'][] = ['held', 'revoking', 'fenced'];

/** Collects an engine's metrics until the signal aborts. */
export function createRegistry(
  engine: Engine,
  storeIsUp: () => Promise<boolean>,
  { controllerNodes }: ClusterChecks,
  signal: AbortSignal,
): Registry {
  const registry = new Registry();
  const registers = [registry];
  registry.setDefaultLabels({ backend: engine.name });
  collectDefaultMetrics({ register: registry });
  new Gauge({
    name: 'hawser_store_up',
    help: 'Whether the store of holds answers this process.',
    registers,
    async collect() {
      this.set(Number(await storeIsUp()));
    },
  });
  countEvents(engine, registers, signal);
  gaugeOperations(engine, registers);
  gaugeHealth(engine, registers);
  // Only controllers report the metrics of the whole cluster, so that they cost the nodes nothing.
  if (engine.controller) {
    gaugeHolds(engine, registers, signal);
    gaugePools(engine, registers);
    gaugeWorkQueues(registers, signal);
  }
  if (controllerNodes) gaugeControllerNodes(controllerNodes, registers);
  return registry;
}

function gaugeControllerNodes(list: (signal: AbortSignal) => Promise<string[]>, registers: Registry[]): void {
  new Gauge({
    name: 'hawser_controller_nodes',
    help: 'Nodes that have a ready controller. With fewer than 2, losing one node can stop failover.',
    registers,
    async collect() {
      const nodes = await withTimeout(COLLECT_MS, undefined, list).catch(() => undefined);
      if (nodes) this.set(nodes.length);
      else this.remove();
    },
  });
}

function countEvents({ events }: Engine, registers: Registry[], signal: AbortSignal): void {
  const operations = new Counter({
    name: 'hawser_operations_total',
    help: 'Operations that have ended, by outcome: OK, or the kind of error.',
    labelNames: ['operation', 'outcome'],
    registers,
  });
  const durations = new Histogram({
    name: 'hawser_operation_duration_seconds',
    help: 'How long operations took, including the time in the queue.',
    labelNames: ['operation'],
    buckets: OPERATION_SECONDS,
    registers,
  });
  const fences = new Counter({
    name: 'hawser_fences_total',
    help: 'Attempts by this process to fence a holder.',
    labelNames: ['outcome'],
    registers,
  });
  // `increase` cannot see a series go from absent to 1.
  for (const outcome of ['fenced', 'failed']) fences.inc({ outcome }, 0);
  const failovers = new Histogram({
    name: 'hawser_failover_duration_seconds',
    help: "From a lost node's last sign of life until its volumes were free.",
    buckets: FAILOVER_SECONDS,
    registers,
  });

  const listeners = [
    events.on('operation', ({ operation, outcome, durationMs }) => {
      // It is polled for as long as a move takes, and would drown the rate and the share of errors of real work.
      if (operation === 'getMove') return;
      operations.inc({ operation, outcome });
      durations.observe({ operation }, durationMs / 1000);
    }),
    events.on('hold', ({ step }) => {
      if (step === 'fenced') fences.inc({ outcome: 'fenced' });
      if (step === 'fence-failed') fences.inc({ outcome: 'failed' });
    }),
    events.on('failover', ({ durationMs }) => failovers.observe(durationMs / 1000)),
  ];
  for (const stop of listeners) signal.addEventListener('abort', stop);
}

function gaugeOperations(engine: Engine, registers: Registry[]): void {
  const gauge = (name: string, help: string, read: () => number): Gauge =>
    new Gauge({
      name,
      help,
      registers,
      collect() {
        this.set(read());
      },
    });
  gauge('hawser_operations_in_flight', 'Operations under way, queued ones included.', () => engine.operations().length);
  gauge('hawser_oldest_operation_age_seconds', 'The age of the oldest operation under way.', () =>
    Math.max(0, ...engine.operations().map(({ ageMs }) => ageMs / 1000)),
  );
  gauge(
    'hawser_queue_depth',
    'Operations that wait for another on the same volume.',
    () => engine.operations().filter(({ step }) => /waiting (behind|for its turn)/.test(step)).length,
  );
}

function gaugeHealth(engine: Engine, registers: Registry[]): void {
  new Gauge({
    name: 'hawser_state_writable',
    help: 'Whether this process can write its state file.',
    registers,
    collect() {
      this.set(Number(engine.health().state === undefined));
    },
  });
  new Gauge({
    name: 'hawser_failing_tasks',
    help: 'Background tasks that have failed, and are being restarted.',
    registers,
    collect() {
      this.set(engine.health().tasks.length);
    },
  });
  new Gauge({
    name: 'hawser_volume_abnormal',
    help: 'For each volume that is attached on this node, 1 if a write to it would not work.',
    labelNames: ['volume'],
    registers,
    collect() {
      this.reset();
      for (const { handle, problem } of engine.health().volumes)
        this.set({ volume: handle }, Number(problem !== undefined));
    },
  });
}

/** Uses a diagnostics channel, so that a driver without Kubernetes need not load the package that has the queues. */
function gaugeWorkQueues(registers: Registry[], signal: AbortSignal): void {
  const depths = new Gauge({
    name: 'hawser_work_queue_depth',
    help: 'Kubernetes objects that wait for a free worker of a controller.',
    labelNames: ['queue'],
    registers,
  });
  const report = z.object({ queue: z.string(), depth: z.number() });
  const record = (message: unknown): void => {
    const { data } = report.safeParse(message);
    if (data) depths.set({ queue: data.queue }, data.depth);
  };
  subscribe('hawser:work-queue', record);
  signal.addEventListener('abort', () => unsubscribe('hawser:work-queue', record));
}

function gaugeHolds(engine: Engine, registers: Registry[], signal: AbortSignal): void {
  const states = new Map<string, readonly Holder['state'][]>();
  const follow = (key: string, hold: Hold | undefined): void => {
    if (hold)
      states.set(
        key,
        hold.holders.map(({ state }) => state),
      );
    else states.delete(key);
  };
  // The watch survives an outage of the store, which `hawser_store_up` reports.
  const task = engine.supervise('counting the holds', async (attempt) => {
    states.clear();
    await engine.holds.watch(follow, attempt);
  });
  signal.addEventListener('abort', () => void task.stop());
  new Gauge({
    name: 'hawser_holds',
    help: "The nodes' holds on volumes, in the whole cluster.",
    labelNames: ['state'],
    registers,
    collect() {
      const all = [...states.values()].flat();
      for (const state of STATES) this.set({ state }, all.filter((other) => other === state).length);
    },
  });
}

function gaugePools({ nodes, scope }: Engine, registers: Registry[]): void {
  // The gauges of one scrape share one listing of the nodes.
  let listing: Promise<NodeInfo[]> | undefined;
  const listNodes = (): Promise<NodeInfo[]> =>
    (listing ??= nodes
      .list({ timeoutMs: COLLECT_MS })
      .catch(() => [])
      .finally(() => (listing = undefined)));
  const gauge = (name: string, help: string, read: (pool: NodeInfo['pools'][number]) => number): Gauge =>
    new Gauge({
      name,
      help,
      // `node` is commonly a label of the scraped pod.
      labelNames: ['pool', 'storage_node'],
      registers,
      async collect() {
        const fresh = (await listNodes()).filter(({ stale }) => stale === undefined);
        this.reset();
        for (const { name: node, pools } of fresh) {
          for (const pool of pools)
            this.set({ pool: pool.name, storage_node: scope === 'node' ? node : '' }, read(pool));
        }
      },
    });
  gauge('hawser_pool_size_bytes', "A pool's size.", ({ size }) => size);
  gauge('hawser_pool_free_bytes', 'What new volumes can still take from a pool.', ({ free }) => free);
  gauge(
    'hawser_pool_freeing_volumes',
    'Deleted volumes and snapshots whose space has not come back yet.',
    ({ freeing }) => freeing?.count ?? 0,
  );
  gauge(
    'hawser_pool_freeing_bytes',
    'The sum of their sizes, as far as it is known.',
    ({ freeing }) => freeing?.bytes ?? 0,
  );
  gauge('hawser_pool_healthy', 'Whether a pool is neither degraded nor failed.', ({ health }) =>
    Number(health === 'healthy'),
  );
}
