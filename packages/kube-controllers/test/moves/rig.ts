import { Conflict } from '@hawser/kube';
import { InvalidArgument, Unavailable } from '@hawser/sdk';
import { jest } from '@jest/globals';
import { fakeCluster, fakeNodes } from '../../../../test/fake-cluster.js';
import { CLAIMS, PODS, VOLUMES } from '../../src/kinds.js';
import { createMoveOrchestrator } from '../../src/moves/orchestrator.js';

export const { signal } = new AbortController();
export const NODES = { apiVersion: 'v1', kind: 'Node' };
export const SELECTED = 'volume.kubernetes.io/selected-node';
export const handleOf = (name) => `hv1:acme::${name}`;
export const inApp = (name) => ({ name, namespace: 'app' });
export const affinity = (node, key = 'hawser.dev/node') => ({
  required: { nodeSelectorTerms: [{ matchExpressions: [{ key, operator: 'In', values: [node] }] }] },
});

/** A cluster with the nodes `a` and `b`, the claim `data` on `a`, and what Kubernetes does with PVs. */
export function setUp() {
  const cluster = fakeCluster();
  const { put, read, all, change } = cluster;
  const plain = { ...cluster.client };
  const topologyOf = (name) => ({ 'hawser.dev/node': name });
  for (const name of ['a', 'b'])
    put(NODES, { metadata: { name, labels: { ...topologyOf(name), 'kubernetes.io/hostname': `${name}.example` } } });

  const addClaim = (name, source = { csi: { driver: 'acme.hawser.dev', volumeHandle: handleOf(name) } }) => {
    const capacity = { storage: '1Gi' };
    put(CLAIMS, {
      metadata: { ...inApp(name), uid: name, annotations: { [SELECTED]: 'a' } },
      spec: { volumeName: `pv-${name}` },
      status: { phase: 'Bound', capacity },
    });
    const finalizers = ['hawser.dev/delete-volume', 'kubernetes.io/pv-protection'];
    const claimRef = { ...inApp(name), uid: name };
    return put(VOLUMES, {
      metadata: { name: `pv-${name}`, labels: { team: 'db' }, annotations: { note: 'mine' }, finalizers },
      spec: { ...source, claimRef, capacity, persistentVolumeReclaimPolicy: 'Delete', nodeAffinity: affinity('a') },
      status: { phase: 'Bound' },
    });
  };
  const addPod = (name, { claims = ['data'], phase = 'Running', spec = {}, metadata = {} } = {}) =>
    put(PODS, {
      metadata: { ...inApp(name), uid: `${name}-uid`, ownerReferences: [{ controller: true }], ...metadata },
      spec: { nodeName: 'a', volumes: claims.map((claimName) => ({ persistentVolumeClaim: { claimName } })), ...spec },
      status: { phase },
    });

  /** A lost claim is bound again only when it changes. */
  const bind = (changed?: string) => {
    for (const { metadata, spec, status } of all(VOLUMES)) {
      const phase = read(CLAIMS, spec.claimRef)?.metadata.uid === spec.claimRef.uid ? 'Bound' : 'Released';
      if (metadata.deletionTimestamp && !metadata.finalizers?.length) void plain.delete(VOLUMES, metadata);
      else if (status?.phase !== phase) change(VOLUMES, metadata, { status: { phase } });
    }
    for (const { metadata, spec } of all(CLAIMS).filter((one) => one.spec.volumeName)) {
      if (!read(VOLUMES, { name: spec.volumeName })) change(CLAIMS, metadata, { status: { phase: 'Lost' } });
      else if (metadata.name === changed) change(CLAIMS, metadata, { status: { phase: 'Bound' } });
    }
  };
  const server = {
    ...plain,
    async patch(resource, name, patch) {
      if (patch.spec?.nodeAffinity && read(resource, name)?.spec.nodeAffinity) throw new InvalidArgument('Immutable.');
      return plain.patch(resource, name, patch);
    },
    async delete(resource, name) {
      const now = read(resource, name)?.metadata;
      if (now && ['uid', 'resourceVersion'].some((key) => (name[key] ?? now[key]) !== now[key])) throw new Conflict('');
      if (!now?.finalizers?.length) return plain.delete(resource, name);
      return Boolean(change(resource, name, { metadata: { deletionTimestamp: 'now' } }));
    },
  };

  /** `afterWrite` gets the write's number, and may throw as if the answer was lost. */
  const faults = { writes: 0, afterWrite: crashAt(0) };
  const client = { ...server, evict: jest.fn(async () => true) };
  for (const verb of ['create', 'apply', 'patch', 'patchStatus', 'delete']) {
    client[verb] = async (resource, name, ...rest) => {
      const answer = await server[verb](resource, name, ...rest);
      bind(resource === CLAIMS ? name.name : undefined);
      await faults.afterWrite(++faults.writes);
      return answer;
    };
  }

  const moves = new Map();
  const controller = {
    getVolume: jest.fn(async () => ({ node: 'a' })),
    getMove: jest.fn(async ({ handle }) => moves.get(handle)),
    moveVolume: jest.fn(async ({ handle, node }) => {
      const id = `move-${controller.moveVolume.mock.calls.length}`;
      return moves.set(handle, { id, handle, from: 'a', to: node, phase: 'copying' }).get(handle);
    }),
    cancelMove: jest.fn(async () => undefined),
  };
  const mounted: string[] = [];
  const engine = {
    ...{ name: 'acme', driverName: 'acme.hawser.dev', scope: 'node', abilities: { classes: true }, controller },
    nodes: fakeNodes(['a', 'b'].map((name) => ({ name, topology: topologyOf(name) }))),
    holds: { list: async () => [{ holders: [{ pods: mounted.map((uid) => ({ uid })) }] }] },
  };
  const context = { client, engine, controller, namespace: 'work', events: { record: jest.fn() } };
  const orchestrator = createMoveOrchestrator({ client, engine: () => engine, namespace: 'work' });
  const arrived = { handle: handleOf('data'), node: 'b', topology: topologyOf('b') };
  const old = addClaim('data');
  return {
    ...cluster,
    ...context,
    context,
    orchestrator,
    arrived,
    old,
    faults,
    moves,
    mounted,
    addClaim,
    addPod,
    bind,
  };
}

export function crashAt(step: number) {
  return (count: number) => {
    if (count === step) throw new Unavailable('Crashed.');
  };
}
