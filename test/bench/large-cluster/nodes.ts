// Simulated nodes. Each has a Node, kubelet's Lease, an agent's record and heartbeat, and a port that answers probes.
import { createHash, randomUUID } from 'node:crypto';
import { once, setMaxListeners } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { openKubeStore } from '@hawser/kube';
import type { Collection } from '@hawser/sdk/store';
import { microTime } from '../../../packages/kube/src/election.js';
import { HEARTBEAT_MS } from '../../../packages/sdk/src/cluster/presence.js';
import { log } from '../../lab/shared-stores.js';
import type { ApiServer } from './api-server.js';

export const KUBELET_MS = 10_000;
/** An agent writes its record this often while a pool's free space keeps changing. */
const RECORD_MS = 60_000;
const LEASES = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';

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
  const written = { leases: 0, heartbeats: 0, nodes: 0, failures: 0 };

  /** Writes once, resolves, and goes on writing at the node's own moment in each period. */
  const repeat = async (kind: keyof typeof written, n: number, periodMs: number, write: () => Promise<unknown>) => {
    await write();
    void (async () => {
      for (await going; ;) {
        await sleep(periodMs - ((performance.now() + (n / count) * periodMs) % periodMs) + 2, 0, { ref: false });
        if (signal.aborted) return;
        await write().then(
          () => written[kind]++,
          () => written.failures++,
        );
      }
    })();
  };
  let go = () => {};
  const going = new Promise<void>((resolve) => (go = resolve));

  const recordWriter = (collection: Collection, key: string, valueOf: (round: number) => object) => {
    let expected: string | undefined;
    let round = 0;
    return async () => {
      const value = { ...valueOf(++round), version: 1 };
      expected = await store.put(collection, { key, value, tags: [], expected }, signal);
      expected ??= (await store.get(collection, key, signal))?.revision;
    };
  };
  const leaseWriter = (name: string) => {
    let metadata: object | undefined;
    return async () => {
      const spec = { holderIdentity: name, leaseDurationSeconds: 40, renewTime: microTime() };
      const [method, path] = metadata ? ['PUT', `${LEASES}/${name}`] : ['POST', LEASES];
      ({ metadata } = await api.json(method, path, { metadata: metadata ?? { name }, spec }, 'kubelet'));
    };
  };

  return {
    store,
    written,
    /** The first `real` nodes have real agents, whose `record` the others copy. */
    async animate(real: number, record: { pools: { free: number }[] }) {
      await forEach(count, async (n) => {
        const name = nodeName(n);
        await repeat('leases', n, KUBELET_MS, leaseWriter(name));
        if (n < real) return;
        const recordOf = (round: number) => {
          const pools = record.pools.map((pool) => ({ ...pool, free: pool.free - round }));
          return { ...record, name, topology: { 'hawser.dev/node': name }, pools, probe: { port, key: 'none' } };
        };
        await repeat('nodes', n, RECORD_MS, recordWriter('nodes', name, recordOf));
        await repeat(
          'heartbeats',
          n,
          HEARTBEAT_MS,
          recordWriter('heartbeats', name, (beat) => ({ beat })),
        );
      });
      go();
    },
    async stop() {
      ending.abort();
      listener.close();
      await store.close();
    },
  };
}
