import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createConnection, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import local from '@hawser/backend-local';
import { WorkQueue } from '@hawser/kube';
import { tcpProber } from '@hawser/kube-controllers/internal';
import { Unavailable, createLogger } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import { parse } from 'yaml';
import { checkKubelet } from '../src/monitoring/cluster-checks.js';
import { serveMonitoring } from '../src/monitoring/server.js';

let dataDir, engine, server, cluster;
beforeEach(async () => {
  dataDir = mkdtempSync(join(tmpdir(), 'hawser-metrics-'));
  engine = await startEngine({ backend: local, dataDir, node: 'n1', log: createLogger('silent') });
  cluster = { controllerNodes: jest.fn(async () => ['n1', 'n2']) };
  server = await serveMonitoring(engine, '127.0.0.1:0', cluster, 'probe key');
});
afterEach(async () => {
  jest.restoreAllMocks();
  await server.stop();
  await engine.stop();
  rmSync(dataDir, { recursive: true });
});

const get = (path) => fetch(`http://127.0.0.1:${server.port}${path}`);
const create = (name) =>
  engine.controller.createVolume({ name, parameters: { type: 'directory' }, usages: [{ mode: 'ReadWriteOnce' }] });
const repoFile = (path) => readFileSync(new URL(`../../../${path}`, import.meta.url), 'utf8');

/** Each series's value, by its name and labels. The back end's label is on all, and is left out. */
async function scrape() {
  const lines = (await (await get('/metrics')).text()).split('\n').filter((line) => /^\w/.test(line));
  const series = lines.map((line) =>
    /^(.+) (\S+)$/.exec(line.replace(/,?backend="local",?(?=})|backend="local",/, '').replace('{}', '')),
  );
  return Object.fromEntries(series.map(([, name, value]) => [name, Number(value)]));
}

it('counts operations, fences and failovers, and reports pools', async () => {
  await create('a');
  await engine.controller.getVolume({ handle: 'none' }).catch(() => undefined);
  engine.events.emit('hold', { step: 'fence-failed', handle: 'h', node: 'n2', message: '' });
  engine.events.emit('failover', { node: 'n2', durationMs: 12_000 });
  const series = await scrape();
  expect(series).toMatchObject({
    'hawser_operations_total{operation="createVolume",outcome="OK"}': 1,
    'hawser_operations_total{operation="getVolume",outcome="NotFound"}': 1,
    'hawser_operation_duration_seconds_count{operation="createVolume"}': 1,
    'hawser_fences_total{outcome="failed"}': 1,
    'hawser_fences_total{outcome="fenced"}': 0,
    hawser_failover_duration_seconds_sum: 12,
    hawser_operations_in_flight: 0,
    hawser_store_up: 1,
  });
  expect(series['hawser_pool_free_bytes{pool="local",storage_node="n1"}']).toBeGreaterThan(0);
});

it('shows a stuck operation, its hold, and the one that waits behind it', async () => {
  const volume = await create('a');
  const stuck = new Promise((resolve) =>
    jest.spyOn(engine.resolve(local.volumes), 'delete').mockImplementation(() => new Promise(resolve)),
  );
  const deleting = engine.controller.deleteVolume(volume);
  const finish = await stuck;
  const growing = engine.controller.expandVolume({ ...volume, size: { required: volume.size } });
  const during = await scrape();
  finish();
  await Promise.all([deleting, growing]);
  expect(during).toMatchObject({
    hawser_operations_in_flight: 2,
    hawser_queue_depth: 1,
    'hawser_holds{state="held"}': 1,
  });
  expect(during.hawser_oldest_operation_age_seconds).toBeGreaterThan(0);
  expect(await scrape()).toMatchObject({ hawser_queue_depth: 0, 'hawser_holds{state="held"}': 0 });
});

it("shows the depth of a controller's work queue, until it stops", async () => {
  const stop = new AbortController();
  const queue = new WorkQueue(() => once(stop.signal, 'abort'), { name: 'claims', log: engine.log, concurrency: 1 });
  for (const key of ['a', 'b', 'c']) queue.add(key);
  const running = queue.run(stop.signal);
  const during = await scrape();
  stop.abort();
  await running;
  expect([during, await scrape()].map((series) => series['hawser_work_queue_depth{queue="claims"}'])).toEqual([2, 0]);
});

it('stays live, but is not ready, while the store is down', async () => {
  const statuses = () => Promise.all(['/livez', '/readyz?x', '/other'].map(async (path) => (await get(path)).status));
  expect(await statuses()).toEqual([200, 200, 404]);
  jest.spyOn(engine.store, 'get').mockRejectedValue(new Unavailable('Down.'));
  expect(await statuses()).toEqual([200, 503, 404]);
  expect(await scrape()).toMatchObject({ hawser_store_up: 0 });
});

const probes = () =>
  Promise.all(
    ['/livez', '/readyz'].map((path) => get(path).then(async (page) => `${page.status} ${await page.text()}`)),
  );

it('stays live, but is not ready, while a task fails or the state cannot be written, and says why', async () => {
  engine.supervise('counting sheep', () => Promise.reject(new Error('A bug.')));
  expect(await probes()).toEqual([
    expect.stringMatching(/^200 .*counting sheep/),
    expect.stringMatching(/^503 .*A bug/),
  ]);
  expect(await scrape()).toMatchObject({ hawser_failing_tasks: 1, hawser_state_writable: 1 });
  jest.spyOn(engine, 'health').mockReturnValue({ tasks: [], volumes: [], state: 'Read-only.' });
  expect(await probes()).toEqual(['200 Read-only.\n', '503 Read-only.\n']);
  expect(await scrape()).toMatchObject({ hawser_failing_tasks: 0, hawser_state_writable: 0 });
});

it("is not ready while the node's own pool has failed, but is while shared storage has", async () => {
  const pool = { name: 'local', size: 9, free: 1, health: 'failed', problem: 'Gone.', freeing: { count: 2, bytes: 7 } };
  jest.spyOn(engine.resolve(local.inventory), 'describe').mockResolvedValue({ pools: [pool] });
  expect(await probes()).toEqual(['200 ok\n', '503 Pool local has failed: Gone.\n']);
  expect(await scrape()).toMatchObject({
    'hawser_pool_freeing_volumes{pool="local",storage_node="n1"}': 2,
    'hawser_pool_freeing_bytes{pool="local",storage_node="n1"}': 7,
  });
  jest.replaceProperty(engine, 'scope', 'cluster');
  expect(await probes()).toEqual(['200 ok\n', '200 ok\n']);
});

it("is not ready while the back end's set-up fails, and gives the remedy", async () => {
  const finding = { check: 'module', status: 'failure', detail: 'It is missing.', remedy: 'Load it.' };
  const failures = jest.spyOn(engine, 'setupFailures').mockResolvedValue([finding]);
  expect(await probes()).toEqual(['200 ok\n', '503 It is missing. Load it.\n']);
  failures.mockRejectedValue(new Error('A bug.'));
  expect(await probes()).toEqual(['200 ok\n', '503 The set-up cannot be checked: A bug.\n']);
});

it("is not ready until the folder is kubelet's, and kubelet has registered the driver", async () => {
  let registration = { dir: dataDir, registered: false };
  cluster.kubelet = (signal) => checkKubelet(dataDir, { registration: () => registration }, signal);
  expect((await probes())[1]).toMatch(/^503 .* is not kubelet's folder.*--root-dir/);
  mkdirSync(join(dataDir, 'pods'));
  expect((await probes())[1]).toMatch(/^503 kubelet has not looked at the socket.*--root-dir/);
  for (registration of [{ dir: dataDir, registered: true }, undefined]) expect((await probes())[1]).toBe('200 ok\n');
});

it('counts the nodes with a controller, and gives no count when it cannot', async () => {
  expect(await scrape()).toMatchObject({ hawser_controller_nodes: 2 });
  cluster.controllerNodes.mockRejectedValueOnce(new Unavailable('Down.'));
  expect(await scrape()).not.toHaveProperty('hawser_controller_nodes');
  expect(await scrape()).toMatchObject({ hawser_controller_nodes: 2 });
});

it('shows a dead volume for as long as it is attached, and stays ready', async () => {
  const volumes = [{ handle: 'a' }, { handle: 'b', problem: 'Dead.' }];
  const health = jest.spyOn(engine, 'health').mockReturnValue({ tasks: [], volumes });
  expect(await scrape()).toMatchObject({
    'hawser_volume_abnormal{volume="a"}': 0,
    'hawser_volume_abnormal{volume="b"}': 1,
  });
  expect(await probes()).toEqual(['200 ok\n', '200 ok\n']);
  health.mockRestore();
  expect(Object.keys(await scrape()).join()).not.toContain('hawser_volume_abnormal');
});

it('drops a client that never speaks', async () => {
  const [hadError] = await once(createConnection(server.port, '127.0.0.1').resume(), 'close');
  expect(hadError).toBe(false);
}, 60_000);

it('refuses an address that is wrong or taken', async () => {
  for (const address of ['9100', 'localhost', '127.0.0.1:70000']) {
    await expect(serveMonitoring(engine, address)).rejects.toThrow(/Write HOST:PORT/);
  }
  await expect(serveMonitoring(engine, `127.0.0.1:${server.port}`)).rejects.toThrow(/already in use/);
});

it('has every metric and label that the alerts and the dashboard name, and the manual lists each of its own', async () => {
  jest.spyOn(engine, 'health').mockReturnValue({ tasks: [], volumes: [{ handle: 'a' }] });
  await create('a');
  await new WorkQueue(async () => undefined, { name: 'claims', log: engine.log }).run(AbortSignal.abort());
  const series = Object.keys(await scrape());
  const names = new Set(series.map((text) => text.split('{')[0]));
  const labels = new Set(['backend', 'job', 'instance', ...series.join().match(/\w+(?==")/g)]);
  const queries = [
    ...parse(repoFile('deploy/monitoring/alerts.yaml')).groups.flatMap(({ rules }) => rules),
    ...JSON.parse(repoFile('deploy/monitoring/dashboard.json')).panels.flatMap(({ targets }) => targets),
  ].map(({ expr }) => expr);
  expect(queries.length).toBeGreaterThan(20);
  for (const query of queries) {
    expect([...names]).toEqual(expect.arrayContaining(query.match(/\b(hawser|process|nodejs)_\w+/g)));
    const grouped = [...query.matchAll(/\b(?:by|without|on) \(([^)]*)\)/g)].flatMap(([, list]) => list.split(', '));
    expect([...labels]).toEqual(expect.arrayContaining([...grouped, ...(query.match(/\w+(?=(=~|!=|=)")/g) ?? [])]));
  }
  const manual = repoFile('docs/monitoring.md');
  const own = [...names]
    .filter((name) => name.startsWith('hawser_'))
    .map((name) => name.replace(/_(bucket|sum|count)$/, ''));
  expect(own.filter((name) => !manual.includes(`\`${name}\``))).toEqual([]);
});

it('probes for a controller that has its key, and for nobody else', async () => {
  const listener = createServer((socket) => socket.destroy());
  await once(listener.listen(0, '127.0.0.1'), 'listening');
  const { port } = listener.address();
  const targets = ['127.0.0.1', '127.0.0.2'].flatMap((address) => [
    { address, agentPort: port },
    { address, kubeletPort: port },
  ]);
  const ask = (key) =>
    tcpProber.ask({ address: '127.0.0.1', port: server.port, key }, targets, AbortSignal.timeout(30_000));
  try {
    expect(await ask('probe key')).toEqual(['connected', 'connected', 'refused', 'silent']);
    await expect(ask('a guess')).rejects.toThrow('403');
    expect((await get(`/probe?targets=${JSON.stringify(targets)}`)).status).toBe(403);
  } finally {
    listener.close();
  }
});
