// Simulated nodes. Each has a Node, kubelet's Lease, an agent's record and heartbeat, and a port that answers probes.
// Their renewals go straight into etcd. A watch cannot tell the difference, and two cores could not also serve them as requests.
import { createHash, randomUUID } from 'node:crypto';
import { once, setMaxListeners } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { openKubeStore } from '@hawser/kube';
import { microTime } from '../../../packages/kube/src/election.js';
import { HEARTBEAT_MS } from '../../../packages/sdk/src/cluster/presence.js';
import { log } from '../../lab/shared-stores.js';
import type { ApiServer } from './api-server.js';

export const KUBELET_MS = 10_000;
/** An agent writes its record this often while a pool's free space keeps changing. */
const RECORD_MS = 60_000;
const TICK_MS = 50;
const LEASES = '/apis/coordination.k8s.io/v1/namespaces';
const HEARTBEAT = 'hawser-ceph.node.';

export const nodeName = (n: number) => `worker-${String(n).padStart(4, '0')}.eu-west-1.compute.internal`;
export const sha256 = (text: string) => createHash('sha256').update(text).digest('hex');

/** Runs `work` for each number below `count`, a few at a time. */
export async function forEach(count: number, work: (n: number) => Promise<unknown>) {
  let next = 0;
  const worker = async () => {
    while (next < count) await work(next++);
  };
  await Promise.all(Array.from({ length: 16 }, worker));
}

function nodeOf(name: string, port: number) {
  const now = new Date().toISOString();
  const capacity = { cpu: '16', memory: '65024Mi', 'ephemeral-storage': '100Gi', pods: '110' };
  const labels = {
    'kubernetes.io/arch': 'amd64',
    'kubernetes.io/os': 'linux',
    'kubernetes.io/hostname': name,
    'node.kubernetes.io/instance-type': 'large',
    'topology.kubernetes.io/region': 'eu-west-1',
    'topology.kubernetes.io/zone': 'eu-west-1a',
    'hawser.dev/node': name,
  };
  const conditions = ['MemoryPressure', 'DiskPressure', 'PIDPressure', 'Ready'].map((type) => ({
    type,
    status: type === 'Ready' ? 'True' : 'False',
    reason: `Kubelet${type}`,
    message: `kubelet has reported on ${type}`,
    lastHeartbeatTime: now,
    lastTransitionTime: now,
  }));
  const images = Array.from({ length: 30 }, (_, n) => ({
    names: [`registry.example/team/image-${n}@sha256:${sha256(`${n}`)}`, `registry.example/team/image-${n}:1.2.3`],
    sizeBytes: 123_456_789,
  }));
  const addresses = [
    { type: 'InternalIP', address: '127.0.0.1' },
    { type: 'Hostname', address: name },
  ];
  const nodeInfo = { machineID: randomUUID(), bootID: randomUUID(), kubeletVersion: 'v1.34.3' };
  const daemonEndpoints = { kubeletEndpoint: { Port: port } };
  return {
    metadata: { name, labels, annotations: { 'csi.volume.kubernetes.io/nodeid': `{"ceph.hawser.dev":"${name}"}` } },
    status: { capacity, allocatable: capacity, conditions, images, addresses, nodeInfo, daemonEndpoints },
  };
}

export async function createNodes(api: ApiServer, count: number) {
  const listener = createServer((socket) => socket.destroy()).listen({ host: '127.0.0.1', port: 0, backlog: 4096 });
  await once(listener, 'listening');
  const { port } = listener.address() as AddressInfo;
  await forEach(count, (n) => api.send('POST', '/api/v1/nodes', nodeOf(nodeName(n), port), 'kubelet'));

  const store = await openKubeStore({ backend: 'ceph', kubeconfig: api.kubeconfigOf('admin'), log });
  const ending = new AbortController();
  const { signal } = ending;
  setMaxListeners(0, signal);
  const written = { leases: 0, heartbeats: 0, records: 0 };

  const silent = new Set<string>();

  /** Gives each item its turn once in each period, evenly spread. */
  const rotate = async <T>(
    kind: keyof typeof written,
    periodMs: number,
    items: T[],
    write: (due: T[]) => Promise<unknown>,
  ) => {
    const began = performance.now();
    for (let done = 0; !signal.aborted; await sleep(TICK_MS)) {
      const turns = Math.floor(((performance.now() - began) / periodMs) * items.length);
      const due = Array.from(
        { length: Math.min(turns - done, items.length) },
        (_, n) => items[(done + n) % items.length],
      );
      done = turns;
      await write(due).then(
        () => (written[kind] += due.length),
        (error) => signal.aborted || console.error(`Writing ${kind} failed: ${error.message}`),
      );
    }
  };
  const renew = (leases: { metadata: { namespace: string; name: string }; spec: object }[]) =>
    api.plant(
      leases
        .filter(({ metadata }) => !silent.has(metadata.name.replace(HEARTBEAT, '')))
        .map(({ metadata, spec, ...type }) => [
          `leases/${metadata.namespace}/${metadata.name}`,
          JSON.stringify({
            ...type,
            metadata: { ...metadata, resourceVersion: undefined },
            spec: { ...spec, renewTime: microTime() },
          }),
        ]),
    );

  return {
    store,
    written,
    /** The first `real` nodes have real agents, whose `record` the others copy. */
    async animate(real: number, record: { version: number; pools: { free: number }[] }) {
      const revisions = new Map<string, string | undefined>();
      const publish = async (name: string) => {
        if (silent.has(name)) return;
        const pools = record.pools.map((pool) => ({ ...pool, free: pool.free - written.records }));
        const value = { ...record, name, topology: { 'hawser.dev/node': name }, pools, probe: { port, key: 'none' } };
        const revision = await store.put(
          'nodes',
          { key: name, value, tags: [], expected: revisions.get(name) },
          signal,
        );
        revisions.set(name, revision ?? (await store.get('nodes', name, signal))?.revision);
      };
      const [leases, heartbeats] = [[], []];
      await forEach(count, async (n) => {
        const name = nodeName(n);
        const lease = {
          metadata: { name },
          spec: { holderIdentity: name, leaseDurationSeconds: 40, renewTime: microTime() },
        };
        leases[n] = await api.json('POST', `${LEASES}/kube-node-lease/leases`, lease, 'kubelet');
        if (n < real) return;
        await publish(name);
        const beat = { version: 1, beat: 1 };
        await store.put('heartbeats', { key: name, value: beat, tags: [], expected: undefined }, signal);
        heartbeats[n - real] = await api.json('GET', `${LEASES}/hawser/leases/${HEARTBEAT}${name}`);
      });
      void rotate('leases', KUBELET_MS, leases, renew);
      void rotate('heartbeats', HEARTBEAT_MS, heartbeats, renew);
      void rotate('records', RECORD_MS, [...revisions.keys()], (due) => forEach(due.length, (n) => publish(due[n])));
    },
    /** It renews nothing from now on. All nodes have one port, so it still answers probes. */
    silence: (name: string) => silent.add(name),
    /** As Kubernetes's node controller would. */
    async markUnreachable(name: string) {
      const conditions = [{ type: 'Ready', status: 'Unknown', reason: 'NodeStatusUnknown' }];
      const taints = ['NoSchedule', 'NoExecute'].map((effect) => ({ key: 'node.kubernetes.io/unreachable', effect }));
      await api.send('PATCH', `/api/v1/nodes/${name}/status`, { status: { conditions } });
      await api.send('PATCH', `/api/v1/nodes/${name}`, { spec: { taints } });
    },
    async stop() {
      ending.abort();
      listener.close();
      await store.close();
    },
  };
}
