// Ceph's controllers in a cluster of 1,000 nodes and 20,000 claims, each with its pod and its hold: their memory, their
// time to take over and to fail a node over, and the requests at rest.
// The API server, the controllers, the operator and three agents are real.
// NODES, CLAIMS and REST_SECONDS change the size. NODE_BIN is a folder with another `node` for Hawser's processes.
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually, startCeph } from '../lab/labs.js';
import { type ApiServer, startApiServer } from './large-cluster/api-server.js';
import { KUBELET_MS, createNodes, nodeName } from './large-cluster/nodes.js';
import { deployment, nodeVersion, usageOf } from './large-cluster/processes.js';
import { CLAIMS, NODES, REST_SECONDS, STEP_MS } from './large-cluster/size.js';
import { createFirstWorkload, createNamespaces, provision } from './large-cluster/workloads.js';

const AGENTS = [0, 1, 2];
const CONTROLLERS = ['seed', 'first', 'second', 'third', 'granting'];
/** Kubernetes waits for 50 s. This is enough for the heartbeats to count as silent. */
const UNREACHABLE_MS = 20_000;

const round = (value: number, digits = 1) => Number(value.toFixed(digits));
const say = (text: string) => console.error(`${Math.round(performance.now() / 1000)} s: ${text}`);

async function secondsOf(work: () => Promise<unknown>) {
  const began = performance.now();
  await work();
  return round((performance.now() - began) / 1000);
}

/** What any controller must do before it can serve a claim. */
async function listClaimsAndVolumes(api: ApiServer) {
  for (const plural of ['persistentvolumes', 'persistentvolumeclaims']) {
    let next = '';
    do next = (await api.json('GET', `/api/v1/${plural}?limit=500&continue=${next}`)).metadata.continue;
    while (next);
  }
}

/** Watches the processes for a while, in which nothing happens in the cluster. */
async function rest(api: ApiServer, processes: Record<string, { pid: number }>, written: Record<string, number>) {
  const usages = () => Object.values(processes).map(({ pid }) => usageOf(pid));
  const [from, writtenBefore, samples] = [new Date(), { ...written }, [usages()]];
  const to = new Date(from.getTime() + REST_SECONDS * 1000);
  while (new Date() < to) samples.push(await sleep(500).then(usages));
  const simulated = Object.entries(written).map(([kind, now]) => [
    kind,
    round((now - writtenBefore[kind]) / REST_SECONDS),
  ]);
  await sleep(1000);
  const requests = api.requests(from, to);
  const figures = Object.keys(processes).map((name, at) => {
    const own = requests.filter(({ process }) => process === name).map(({ what }) => what);
    const usage = samples.map((all) => all[at]);
    const counts = [...new Set(own)].sort().map((what) => `${own.filter((one) => one === what).length} ${what}`);
    const figure = {
      residentMiB: Math.max(...usage.map(({ residentMiB }) => residentMiB)),
      milliCpu: Math.round(((usage.at(-1)!.cpuSeconds - usage[0].cpuSeconds) / REST_SECONDS) * 1000),
      requestsPerSecond: round(own.length / REST_SECONDS, 3),
      requests: counts.join(', '),
    };
    return [name, figure] as const;
  });
  return { processes: Object.fromEntries(figures), simulatedWritesPerSecond: Object.fromEntries(simulated) };
}

/** Times a node's failover from when Kubernetes gives it up, until its pods are deleted. */
async function loseNode(api: ApiServer, nodes: Awaited<ReturnType<typeof createNodes>>, name: string) {
  const path = `/api/v1/pods?fieldSelector=spec.nodeName=${name}&labelSelector=statefulset.kubernetes.io/pod-name`;
  const countPods = async () => (await api.json('GET', `${path}&resourceVersion=0`)).items.length;
  nodes.silence(name);
  await sleep(UNREACHABLE_MS);
  const pods = await countPods();
  const seconds = await secondsOf(async () => {
    await nodes.markUnreachable(name);
    await eventually(async () => (await countPods()) === 0 || Promise.reject(new Error('It has pods.')), STEP_MS);
  });
  return { pods, seconds };
}

export default async function () {
  const accounts = [...CONTROLLERS.map((name) => [name, 'controller']), ...AGENTS.map((n) => [`agent-${n}`, 'node'])];
  const [api, ceph] = await Promise.all([
    startApiServer({ ...Object.fromEntries(accounts), operator: 'operator' }),
    startCeph({ env: { CEPH_LAB_FS: '0' } }),
  ]);
  const hawser = await deployment(api, ceph);
  const nodes = await createNodes(api, NODES);
  try {
    say('Filling the cluster');
    await createNamespaces(api);
    const seed = await hawser.controller('seed');
    const workload = await createFirstWorkload(api, nodes.store, NODES);
    const emptyClusterMiB = usageOf(seed.pid).peakMiB;
    await seed.stop();
    await workload.multiply(CLAIMS);

    say('Starting the nodes');
    const agents = await Promise.all(AGENTS.map(hawser.agent));
    const operator = await hawser.operator(NODES);
    const { spec } = await eventually(() =>
      api.json('GET', `/apis/hawser.dev/v1alpha1/storagenodes/ceph.${nodeName(0)}`),
    );
    await nodes.animate(AGENTS.length, spec);

    /** Returns once it has read the whole ledger. */
    const startController = async (name: string) => {
      const controller = await hawser.controller(name);
      const isLoaded = async () => (await controller.held()) === CLAIMS || Promise.reject(new Error('It lacks holds.'));
      await eventually(isLoaded, STEP_MS, 2000);
      return controller;
    };
    say('Starting the controllers');
    const first = await startController('first');
    const [second] = await Promise.all([startController('second'), provision(api, 'warm')]);
    await sleep(REST_SECONDS * 100);

    say('Resting');
    const named = Object.fromEntries(agents.map((agent, n) => [`agent-${n}`, agent]));
    const atRest = await rest(api, { first, second, operator, ...named }, nodes.written);
    const { processes } = atRest;
    const perAgent = AGENTS.reduce((sum, n) => sum + processes[`agent-${n}`].requestsPerSecond, 0) / AGENTS.length;
    const requestsPerSecond = processes.first.requestsPerSecond + processes.second.requestsPerSecond + perAgent * NODES;
    const kubeletLeasesPerSecond = (NODES * 1000) / KUBELET_MS;
    const peakMiB = { first: usageOf(first.pid).peakMiB, operator: usageOf(operator.pid).peakMiB };

    say('Replacing the leader');
    const claimSeconds = await secondsOf(() => provision(api, 'usual'));
    const bareListingSeconds = await secondsOf(() => listClaimsAndVolumes(api));
    const afterStopSeconds = await secondsOf(() => Promise.all([first.stop(), provision(api, 'stopped')]));
    say(`It took ${afterStopSeconds} s. Killing the next leader`);
    const third = await startController('third');
    Object.assign(peakMiB, { second: usageOf(second.pid).peakMiB });
    const afterKillSeconds = await secondsOf(() => Promise.all([second.stop('SIGKILL'), provision(api, 'killed')]));

    say(`It took ${afterKillSeconds} s. Losing a node`);
    const failover = await loseNode(api, nodes, nodeName(NODES - 1));

    say(`It took ${failover.seconds} s. Adding VolumeAttachments`);
    await workload.attach();
    const granting = await hawser.controller(
      'granting',
      `--backend=${join(import.meta.dirname, 'large-cluster/granting-ceph.js')}`,
    );
    Object.assign(peakMiB, { third: usageOf(third.pid).peakMiB });
    await third.stop();
    await provision(api, 'granted');
    await sleep(REST_SECONDS * 100);
    Object.assign(peakMiB, { withAttachments: usageOf(granting.pid).peakMiB });
    if ((await granting.held()) !== CLAIMS - failover.pods)
      throw new Error("The revoked holds are not the lost node's.");

    return {
      ...{ nodes: NODES, claims: CLAIMS, nodeJs: await nodeVersion(), emptyClusterMiB, peakMiB, atRest },
      traffic: {
        requestsPerSecond: round(requestsPerSecond),
        kubeletLeasesPerSecond,
        ratio: round(requestsPerSecond / kubeletLeasesPerSecond, 2),
      },
      takeover: { claimSeconds, bareListingSeconds, afterStopSeconds, afterKillSeconds },
      failover,
    };
  } finally {
    await hawser.stop();
    await nodes.stop();
    await Promise.all([api.stop(), ceph.stop()]);
  }
}
