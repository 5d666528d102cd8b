import { LEASES, NODES } from '@hawser/kube';
import { abortable } from '@hawser/sdk/util';
import { afterEach } from '@jest/globals';
import { fakeCluster } from '../../../../test/fake-cluster.js';
import { GIB, OLD } from '../../../sdk/test/rig/memory-backend.js';
import { World, pass, settled, useVirtualClock } from '../../../sdk/test/rig/world.js';
import { startVolumeControllers } from '../../src/index.js';
import { CLAIMS, CLASSES, SECRETS, SNAPSHOTS, SNAPSHOT_CONTENTS, VOLUMES } from '../../src/kinds.js';

export const STANDARD = 'external-provisioner.volume.kubernetes.io/finalizer';
export const ATTACHER = 'external-attacher/old-example';
export const PROTECTION = 'snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection';
export const DELETED = { deletionTimestamp: '2026-01-01T00:00:00Z' };
export const [PV, CLAIM, CONTENT] = [{ name: 'pv' }, { name: 'data', namespace: 'app' }, { name: 'content' }];
const NODE_LABEL = 'old.example/node';

/** A fake cluster whose watches report each change within a tenth of a second. */
export function watchedCluster() {
  const cluster = fakeCluster();
  const select = (resource, { fieldSelector = '', labelSelector = '' } = {}) =>
    cluster.all(resource).filter(({ metadata: { name, labels = {} } }) => {
      const terms = labelSelector.split(',').filter(Boolean);
      const hasLabels = terms.map((term) => term.split('=')).every(([key, value = '']) => labels[key] === value);
      return hasLabels && ['', `metadata.name=${name}`].includes(fieldSelector);
    });
  const listings = [];
  Object.assign(cluster.client, {
    namespace: 'work',
    list: async (resource, selector, _signal, filter = () => true) => select(resource, selector).filter(filter),
    async *pages(resource, selector) {
      const items = select(resource, selector);
      yield { items, metadata: { resourceVersion: String(listings.push(items) - 1) } };
    },
    async stream(resource, selector, { resourceVersion }, onEvent, signal) {
      for (let seen = listings[resourceVersion]; ;) {
        await abortable(new Promise((resolve) => setTimeout(resolve, 100)), signal);
        const now = select(resource, selector);
        const isGone = ({ metadata }) => !now.some((object) => object.metadata.uid === metadata.uid);
        for (const object of seen.filter(isGone)) onEvent({ type: 'DELETED', object });
        for (const object of now.filter((one) => !seen.includes(one))) onEvent({ type: 'MODIFIED', object });
        seen = now;
      }
    },
  });
  return cluster;
}

/** Real engines and controllers under a virtual clock, with a volume, a snapshot and a class that the old driver left. */
export function useTakeover() {
  const running = [];
  afterEach(() => settled(Promise.all(running.splice(0).map((controllers) => controllers.stop()))));
  useVirtualClock();

  return async (scope = 'cluster') => {
    const cluster = watchedCluster();
    const { put, all, client } = cluster;
    const world = new World({ scope, takeOver: [OLD] });
    const nodes = { a: await world.start('a', 'node'), b: await world.start('b', 'node') };
    const engine = await world.start('hq', 'controller');
    const { storage } = world.host('b');
    storage.plant('image', { fs: 'ext4' });
    const frozen = { ref: 'frozen', kind: 'block', size: GIB, fs: 'ext4', createdAt: new Date(), labels: {} };
    storage.snapshots.set('frozen', frozen);
    storage.foreign.set('old-1', { ref: 'image', name: 'pv', parameters: {} });
    storage.foreign.set('old-snap', { ref: 'frozen', name: 'snapshot-1', volume: 'old-1' });

    for (const name of ['a', 'b'])
      put(NODES, { metadata: { name, labels: { [NODE_LABEL]: `id-${name}`, rack: name } } });
    put(SECRETS, { metadata: { name: 'login', namespace: 'old' }, data: { key: btoa('abc') } });
    const parameters = {
      'csi.storage.k8s.io/provisioner-secret-name': 'login',
      'csi.storage.k8s.io/provisioner-secret-namespace': 'old',
    };
    put(CLASSES, { metadata: { name: 'old' }, provisioner: OLD, parameters });
    const size = { storage: '1Gi' };
    const claim = put(CLAIMS, {
      metadata: CLAIM,
      spec: { volumeName: 'pv', resources: { requests: size } },
      status: { phase: 'Bound', capacity: size },
    });
    const matchExpressions = [{ key: NODE_LABEL, operator: 'In', values: ['id-b'] }];
    put(VOLUMES, {
      metadata: { ...PV, annotations: { 'pv.kubernetes.io/provisioned-by': OLD } },
      spec: {
        csi: { driver: OLD, volumeHandle: 'old-1' },
        capacity: size,
        accessModes: ['ReadWriteOnce'],
        storageClassName: 'old',
        persistentVolumeReclaimPolicy: 'Delete',
        claimRef: { ...CLAIM, uid: claim.metadata.uid },
        nodeAffinity: scope === 'node' ? { required: { nodeSelectorTerms: [{ matchExpressions }] } } : undefined,
      },
      status: { phase: 'Bound' },
    });
    const snapshot = put(SNAPSHOTS, {
      metadata: { name: 'nightly', namespace: 'app' },
      status: { readyToUse: true, boundVolumeSnapshotContentName: CONTENT.name },
    });
    put(SNAPSHOT_CONTENTS, {
      metadata: { ...CONTENT, finalizers: [PROTECTION] },
      spec: {
        driver: OLD,
        deletionPolicy: 'Delete',
        source: { volumeHandle: 'old-1' },
        volumeSnapshotRef: snapshot.metadata,
      },
      status: { snapshotHandle: 'old-snap', readyToUse: true },
    });

    return {
      ...cluster,
      engine,
      storage,
      /** The process that calls the storage system. */
      owner: scope === 'node' ? nodes.b : engine,
      async start() {
        running.push(await startVolumeControllers(engine, { client }));
        await pass(3000);
      },
      events: (reason) =>
        all({ kind: 'Event' })
          .filter((event) => event.reason === reason)
          .map(({ message }) => message),
      renewLease: (name, renewTime = new Date().toISOString()) =>
        put(LEASES, {
          metadata: { name, namespace: 'old', uid: name },
          spec: { holderIdentity: 'sidecar', leaseDurationSeconds: 15, renewTime },
        }),
      async release() {
        await client.delete(CLAIMS, CLAIM);
        cluster.change(VOLUMES, PV, { status: { phase: 'Released' } });
      },
      /** A claim as the binder leaves it. Its PV gets the name `pvc-NAME`. */
      ask: (name, { metadata: { name: storageClassName }, provisioner }, dataSource) =>
        put(CLAIMS, {
          metadata: {
            name,
            namespace: 'app',
            uid: name,
            annotations: { 'volume.kubernetes.io/storage-provisioner': provisioner },
          },
          spec: { storageClassName, accessModes: ['ReadWriteOnce'], resources: { requests: size }, dataSource },
        }),
    };
  };
}
