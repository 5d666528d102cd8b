// How long pods with a new claim each take until all have written to it, with the classes in deploy/examples.
//
// A pod of the baseline writes to an emptyDir. It has a new claim too, of a class with the same binding mode, which binds
// to a PersistentVolume that exists already. No container mounts that claim, so the scheduler waits for it and kubelet
// ignores it. Each batch starts on nodes that have no other such pods.
//
// PODS_COUNT (100) is the size of a batch, and PODS_BACKENDS (local,ceph) chooses the back ends.
import { setMaxListeners } from 'node:events';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { EVENTS, type KubeClient, Watch, connectKube } from '@hawser/kube';
import { PODS, VOLUMES } from '@hawser/kube-controllers/internal';
import { createLogger } from '@hawser/sdk';
import { type Installed, claim, pod, startInstalled, storageClass } from '../lab/installed.js';
import { reachKube } from '../lab/kube-access.js';
import { eventually } from '../lab/labs.js';
import { median, repeat, rounded } from './csi-load.js';
import { WORKERS, linesOf, operationsOf } from './pod-logs.js';
import { countProcessorTime } from './processor-time.js';

const COUNT = Number(process.env.PODS_COUNT ?? 100);
const BACKENDS = (process.env.PODS_BACKENDS ?? 'local,ceph').split(',');
/** kubelet allows 110 pods, and Hawser's own need a few. A node's pod network has more addresses than that. */
const MAX_COUNT = 100 * WORKERS.length;
const [SINGLE_ROUNDS, IN_FLIGHT, LIMIT_MS, TARGET] = [5, 8, 300_000, 1.3];

const CLAIMS = { apiVersion: 'v1', kind: 'PersistentVolumeClaim', plural: 'persistentvolumeclaims' };
const WRITE = 'dd if=/dev/zero of=/data/first bs=4k count=1 conv=fsync && echo written && exec sleep 3600';
const namespace = 'default';

type Bench = Awaited<ReturnType<typeof follow>>;
/** A batch uses a back end's class, or is that back end's baseline. */
type Side = { backend: string; isBaseline: boolean };

const classOf = ({ backend, isBaseline }: Side) => (isBaseline ? `${backend}-baseline` : backend);
const availableMiB = () => Number(/MemAvailable:\s+(\d+)/.exec(readFileSync('/proc/meminfo', 'utf8'))?.[1]) / 1024;

/** Counts messages as one if they differ only in names and numbers. */
function tally(messages: string[]) {
  const counts: Record<string, number> = {};
  for (const kind of messages.map((message) => message.replace(/[^\s(]*\d[^\s)]*/g, 'N')))
    counts[kind] = (counts[kind] ?? 0) + 1;
  return counts;
}

/** Watches the cluster, and notes when each claim and its pod, which have one name, first reach each stage. */
async function follow(lab: Installed, client: KubeClient, signal: AbortSignal) {
  const reached = new Map<string, number>();
  const note = (name: string | undefined, stages: Record<string, unknown>) => {
    for (const [stage, now] of Object.entries(stages))
      if (now && !reached.has(`${stage} ${name}`)) reached.set(`${stage} ${name}`, Date.now());
  };
  const log = createLogger('error');
  const volumes = new Watch(client, VOLUMES, { log }).onChange((_key, volume) =>
    note(volume?.spec?.claimRef?.name, { provisioned: volume?.spec?.csi }),
  );
  const claims = new Watch(client, CLAIMS, { namespace, log }).onChange((_key, seen) =>
    note(seen?.metadata.name, { bound: seen?.status?.phase === 'Bound' }),
  );
  const pods = new Watch(client, PODS, { namespace, log }).onChange((_key, seen) =>
    note(seen?.metadata.name, {
      created: true,
      scheduled: seen?.spec?.nodeName,
      running: seen?.status?.phase === 'Running',
    }),
  );
  await Promise.all([volumes, claims, pods].map((watch) => watch.start(signal)));
  return { kube: lab.kube, client, signal, volumes, pods, reached };
}

function writer(name: string, { isBaseline }: Side) {
  const { spec, ...rest } = pod(name, [name], WRITE);
  const volumeMounts = [{ name: isBaseline ? 'empty' : name, mountPath: '/data' }];
  const volumes = [...spec.volumes, ...(isBaseline ? [{ name: 'empty', emptyDir: {} }] : [])];
  const containers = [{ ...spec.containers[0], volumeMounts }];
  return { ...rest, metadata: { name, namespace }, spec: { ...spec, containers, volumes } };
}

async function addExistingVolumes({ client, signal, volumes }: Bench, names: string[], storageClassName: string) {
  const spec = {
    storageClassName,
    capacity: { storage: '320Mi' },
    accessModes: ['ReadWriteOnce'],
    hostPath: { path: '/unused' },
  };
  await repeat(names.length, IN_FLIGHT, (n) => client.create(VOLUMES, { metadata: { name: names[n] }, spec }, signal));
  await eventually(() => {
    if (names.some((name) => volumes.get(name)?.status?.phase !== 'Available'))
      throw new Error("The baseline's volumes are not Available.");
  }, LIMIT_MS);
  // The controller manager's allowance for a burst of requests must be full again.
  await sleep(Math.min(2000, 100 * names.length));
}

/**
 * The seconds at which the first, the middle and the last pod reached each stage, and those that the shortest, the middle
 * and the longest operation took. Kubernetes has no attach step for these back ends: a node attaches as it stages.
 */
function timelineOf({ kube, reached }: Bench, side: Side, names: string[], start: number, writes: number[]) {
  const spread = (values: number[]) =>
    [Math.min(...values), median(values), Math.max(...values)].map((ms) => (ms / 1000).toFixed(2)).join(', ');
  const seen = (stage: string) => names.flatMap((name) => reached.get(`${stage} ${name}`) ?? []);
  const logged = operationsOf(kube, side.backend).filter(({ at }) => at >= start);
  const done = (wanted: string) => logged.filter(({ operation, outcome }) => operation === wanted && outcome === 'OK');
  const stages = {
    created: seen('created'),
    provisioned: seen('provisioned'),
    bound: seen('bound'),
    scheduled: seen('scheduled'),
    attached: done('stage').map(({ at }) => at),
    mounted: done('publish').map(({ at }) => at),
    written: writes,
    running: seen('running'),
  };
  const table = (rows: [string, number[]][]) =>
    Object.fromEntries(rows.filter(([, values]) => values.length > 0).map(([name, values]) => [name, spread(values)]));
  return {
    reachedAt: table(Object.entries(stages).map(([stage, times]) => [stage, times.map((at) => at - start)])),
    operations: table(
      ['createVolume', 'stage', 'publish'].map((name) => [name, done(name).map(({ durationMs }) => durationMs)]),
    ),
    failedOperations: tally(
      logged.filter(({ outcome }) => outcome !== 'OK').map(({ operation, message }) => `${operation}: ${message}`),
    ),
  };
}

/** The time runs from the first claim's creation to the last pod's write. */
async function runBatch(bench: Bench, side: Side, batch: string, count: number) {
  const { kube, client, signal, reached } = bench;
  const prefix = `${classOf(side)}-${batch}`;
  const names = Array.from({ length: count }, (_, n) => `${prefix}-${n}`);
  if (side.isBaseline) await addExistingVolumes(bench, names, classOf(side));
  const [memory, processorTime, start] = [availableMiB(), countProcessorTime(), Date.now()];
  console.error(`${new Date(start).toISOString()}: starting ${prefix}`);
  await repeat(count, IN_FLIGHT, async (n) => {
    await client.create(CLAIMS, claim(names[n], classOf(side)), signal);
    await client.create(PODS, writer(names[n], side), signal);
  });
  const writes = await eventually(() => {
    const running = names.filter((name) => reached.has(`running ${name}`)).length;
    if (running < count) throw new Error(`Only ${running} of the ${count} pods of ${prefix} are running.`);
    const lines = linesOf(kube, new RegExp(`^${namespace}_${prefix}-`), 'app').filter(({ text }) => text === 'written');
    if (lines.length < count) throw new Error(`Only ${lines.length} of the ${count} pods of ${prefix} have written.`);
    return lines.map(({ at }) => at);
  }, LIMIT_MS);
  const figures = {
    seconds: rounded((Math.max(...writes) - start) / 1000),
    processorSeconds: processorTime(),
    memoryMiB: Math.round(memory - availableMiB()),
    ...timelineOf(bench, side, names, start, writes),
  };
  // A later batch may fail, and this one took long.
  console.error(JSON.stringify(count === 1 ? { seconds: figures.seconds, ...figures.reachedAt } : figures));
  return figures;
}

/** Their claims stay, since a bound claim causes no work. */
async function removePods({ kube, client, signal, pods }: Bench) {
  const all = pods.list();
  await repeat(all.length, IN_FLIGHT, (n) => client.delete(PODS, { name: all[n].metadata.name, namespace }, signal));
  await eventually(async () => {
    if (pods.list().length > 0) throw new Error(`${pods.list().length} pods have not ended.`);
    for (const node of WORKERS) {
      const { stdout } = await kube.on(node, ['cat', '/proc/mounts']);
      if (stdout.includes('/globalmount ')) throw new Error(`${node} still has a volume staged.`);
    }
  }, LIMIT_MS);
  // Meanwhile kubelet removes the pods' sandboxes and folders.
  await sleep(50 * all.length);
}

async function measure(bench: Bench, backend: string) {
  const { volumeBindingMode } = await bench.kube.get('storageclass', backend);
  const [baseline, hawser] = [true, false].map((isBaseline) => ({ backend, isBaseline }));
  await bench.kube.apply(storageClass(classOf(baseline), 'kubernetes.io/no-provisioner', {}, { volumeBindingMode }));

  // Single pods come first, and so also warm both sides up.
  const singles = { baseline: [] as number[], hawser: [] as number[] };
  for (let round = 0; round < SINGLE_ROUNDS; round++) {
    singles.baseline.push((await runBatch(bench, baseline, `single${round}`, 1)).seconds);
    singles.hawser.push((await runBatch(bench, hawser, `single${round}`, 1)).seconds);
  }
  await removePods(bench);
  const without = await runBatch(bench, baseline, 'many', COUNT);
  await removePods(bench);
  const measured = await runBatch(bench, hawser, 'many', COUNT);
  await removePods(bench);
  return {
    volumeBindingMode,
    onePod: { seconds: median(singles.hawser), baselineSeconds: median(singles.baseline) },
    ratio: rounded(measured.seconds / without.seconds),
    target: TARGET,
    hawser: measured,
    baseline: without,
  };
}

async function warningsOf({ client, signal }: Bench) {
  const events = await client.list(EVENTS, { namespace, fieldSelector: 'type=Warning' }, signal);
  const aboutVolumes = events.filter(({ reason = '' }) => /Volume|Mount|Provision|Evict/.test(reason));
  return tally(aboutVolumes.map(({ reason, message }) => `${reason}: ${message}`));
}

export default async function () {
  if (!Number.isInteger(COUNT) || COUNT < 1 || COUNT > MAX_COUNT)
    throw new Error(`PODS_COUNT must be from 1 to ${MAX_COUNT}, which is what the lab's nodes can run.`);
  const lab = await startInstalled({});
  const access = await reachKube(lab.kube);
  const client = await connectKube(access);
  const ending = new AbortController();
  setMaxListeners(0, ending.signal);
  try {
    for (const backend of BACKENDS) await lab.example(backend);
    for (const backend of BACKENDS) await lab.ready(backend);
    const bench = await follow(lab, client, ending.signal);
    const figures: Record<string, object> = {};
    for (const backend of BACKENDS) figures[backend] = await measure(bench, backend);
    return { pods: COUNT, ...figures, warnings: await warningsOf(bench) };
  } catch (error) {
    console.error(await lab.report());
    throw error;
  } finally {
    ending.abort();
    client.close();
    access.close();
    await lab.stop();
  }
}
