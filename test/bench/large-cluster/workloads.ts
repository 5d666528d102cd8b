// A StatefulSet's pod with its claim, PV, hold and VolumeAttachment. The first is written through the API, each part by
// the manager that owns it in a real cluster, and its PV by Hawser. The others are copies of that, under other names.
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import type { Store } from '@hawser/sdk/store';
import { RecordMapper } from '../../../packages/kube/src/store/record-mapper.js';
import { handleTag, nodeTag } from '../../../packages/sdk/src/store/records.js';
import { eventually } from '../../lab/labs.js';
import type { ApiServer } from './api-server.js';
import { forEach, nodeName, sha256 } from './nodes.js';
import { STEP_MS } from './size.js';

const DRIVER = 'ceph.hawser.dev';
const MANAGER = 'kube-controller-manager';
const NAMESPACES = 200;
const SIZES = ['1Gi', '8Gi', '20Gi', '100Gi'];

// With this machine's boot id, a real agent leaves the holds that it has no record of alone.
const bootId = readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();
const mapper = new RecordMapper('ceph', 'hawser');

const namespaceOf = (n: number) => `team-${String(n % NAMESPACES).padStart(3, '0')}-production`;
const appOf = (n: number) => `database-${String(n).padStart(5, '0')}`;

export async function createNamespaces(api: ApiServer) {
  await forEach(NAMESPACES, (n) => api.send('POST', '/api/v1/namespaces', { metadata: { name: namespaceOf(n) } }));
  await api.send('POST', `/api/v1/namespaces/${namespaceOf(0)}/serviceaccounts`, { metadata: { name: 'default' } });
  await api.send('POST', '/apis/storage.k8s.io/v1/storageclasses', {
    metadata: { name: 'ceph' },
    provisioner: DRIVER,
    allowVolumeExpansion: true,
    parameters: { pool: 'rbd', failover: 'auto' },
  });
}

/** Makes a claim as Kubernetes's binder leaves it, and waits for its PV, which comes bound to it. */
export async function provision(api: ApiServer, app: string) {
  const annotations = {
    'volume.beta.kubernetes.io/storage-provisioner': DRIVER,
    'volume.kubernetes.io/storage-provisioner': DRIVER,
  };
  const claims = `/api/v1/namespaces/${namespaceOf(0)}/persistentvolumeclaims`;
  const metadata = { name: `data-${app}-0`, annotations, labels: { 'app.kubernetes.io/name': app } };
  const spec = {
    storageClassName: 'ceph',
    accessModes: ['ReadWriteOnce'],
    resources: { requests: { storage: '1Gi' } },
  };
  const { uid } = (await api.json('POST', claims, { metadata, spec }, MANAGER)).metadata;
  const volume = await eventually(() => api.json('GET', `/api/v1/persistentvolumes/pvc-${uid}`), STEP_MS, 100);
  return { path: `${claims}/${metadata.name}`, uid, volume };
}

/** Creates a pod, and gives it the status of one that runs. */
export async function runPod(api: ApiServer, namespace: string, pod: { metadata: object; spec: object }) {
  const pods = `/api/v1/namespaces/${namespace}/pods`;
  const { metadata, spec } = await api.json('POST', pods, pod, MANAGER);
  const now = new Date().toISOString();
  const types = ['PodReadyToStartContainers', 'Initialized', 'Ready', 'ContainersReady', 'PodScheduled'];
  const [{ name, image }] = spec.containers;
  const ids = { imageID: `${image}@sha256:${sha256(image)}`, containerID: `containerd://${sha256(metadata.uid)}` };
  const container = { name, image, ...ids, ready: true, started: true, restartCount: 0 };
  const status = {
    phase: 'Running',
    conditions: types.map((type) => ({ type, status: 'True', lastTransitionTime: now })),
    hostIP: '127.0.0.1',
    podIP: '127.0.0.1',
    startTime: now,
    containerStatuses: [{ ...container, state: { running: { startedAt: now } } }],
  };
  return api.json('PATCH', `${pods}/${metadata.name}/status`, { status }, 'kubelet');
}

/** Returns a function that writes the object as JSON, with each of the words in `from` replaced by its match. */
export function copierOf(object: { metadata: { uid: string } }, from: Record<string, string>) {
  const text = JSON.stringify({ ...object, metadata: { ...object.metadata, resourceVersion: undefined } });
  const names = new Map([
    [object.metadata.uid, 'ownUid'],
    ...Object.entries(from).map(([name, word]) => [word, name] as const),
  ]);
  const words = [...names.keys()].sort((a, b) => b.length - a.length);
  const pattern = new RegExp(words.map((word) => word.replaceAll('.', '\\.')).join('|'), 'g');
  return (to: Record<string, string>) => text.replace(pattern, (word) => to[names.get(word)!] ?? randomUUID());
}

/** Needs a controller that runs. Returns functions that plant the copies. */
export async function createFirstWorkload(api: ApiServer, store: Store, nodes: number) {
  const [app, namespace, node] = [appOf(0), namespaceOf(0), nodeName(0)];
  const { path, uid: firstUid, volume: made } = await provision(api, app);
  const { name: volumeName } = made.metadata;
  const { accessModes, capacity, csi } = made.spec;
  const annotations = { 'pv.kubernetes.io/bind-completed': 'yes', 'pv.kubernetes.io/bound-by-controller': 'yes' };
  await api.send('PATCH', path, { metadata: { annotations }, spec: { volumeName } }, MANAGER);
  const claim = await api.json(
    'PATCH',
    `${path}/status`,
    { status: { phase: 'Bound', accessModes, capacity } },
    MANAGER,
  );
  const volume = await api.json(
    'PATCH',
    `/api/v1/persistentvolumes/${volumeName}/status`,
    { status: { phase: 'Bound' } },
    MANAGER,
  );

  const name = `${app}-0`;
  const container = {
    name: 'database',
    image: 'registry.example/database:17.2',
    env: ['HOST', 'PORT', 'USER', 'MODE', 'REGION'].map((word) => ({ name: `DATABASE_${word}`, value: word })),
    ports: [{ name: 'sql', containerPort: 5432 }],
    resources: { requests: { cpu: '250m', memory: '1Gi' }, limits: { memory: '1Gi' } },
    readinessProbe: { tcpSocket: { port: 'sql' } },
    volumeMounts: [{ name: 'data', mountPath: '/data' }],
  };
  const owner = { apiVersion: 'apps/v1', kind: 'StatefulSet', name: app, uid: randomUUID(), controller: true };
  const labels = { 'app.kubernetes.io/name': app, 'statefulset.kubernetes.io/pod-name': name };
  const volumes = [{ name: 'data', persistentVolumeClaim: { claimName: claim.metadata.name } }];
  const pod = await runPod(api, namespace, {
    metadata: { name, labels, ownerReferences: [owner] },
    spec: { nodeName: node, hostname: name, subdomain: app, containers: [container], volumes },
  });

  const fsid = randomUUID();
  const wordsOf = (n: number, claimUid = randomUUID(), podUid = randomUUID()) => {
    const [node, handle] = [nodeName(n % nodes), csi.volumeHandle.replace(firstUid, claimUid)];
    const key = `${fsid}/rbd/2/${sha256(claimUid).slice(0, 14)}`;
    return {
      ...{ app: appOf(n), namespace: namespaceOf(n), node, claimUid, podUid, key, token: randomUUID() },
      size: `"${SIZES[n % SIZES.length]}"`,
      client: `192.0.2.${n % 250}:0/${4_000_000_000 + n}`,
      holdName: mapper.nameOf('holds', key).name,
      nodeTag: nodeTag(node),
      handleTag: handleTag(handle),
      attachmentName: `csi-${sha256(`${handle}${DRIVER}${node}`)}`,
    };
  };
  const first = wordsOf(0, firstUid, pod.metadata.uid);
  const { key, token, client } = first;
  const tags = [first.nodeTag, first.handleTag];
  const holder = {
    ...{ token, node, bootId, client, tags, handle: csi.volumeHandle, ref: csi.volumeHandle.split(':').at(-1) },
    ...{ mode: 'ReadWriteOnce', failover: 'auto', state: 'held', readLimits: true, since: new Date().toISOString() },
    pods: [{ uid: first.podUid, name, namespace, readOnly: false }],
  };
  const value = { version: 1, key, holders: [holder], history: [] };
  await store.put('holds', { key, value, tags, expected: undefined }, AbortSignal.timeout(20_000));
  const hold = await api.json('GET', `/apis/hawser.dev/v1alpha1/volumeholds/${first.holdName}`);

  type Words = typeof first;
  let copies: Words[] = [];
  /** `root` is the start of the kind's path in the API. It waits until the API server's cache has the last copy. */
  const plant = async (object, root: string, plural: string, nameOf: (words: Words) => string) => {
    const copy = copierOf(object, first);
    const { namespace: isNamespaced } = object.metadata;
    const folder = root.includes('hawser.dev') ? `hawser.dev/${plural}` : plural;
    await api.plant(
      copies.map((words) => [`${folder}/${isNamespaced ? `${words.namespace}/` : ''}${nameOf(words)}`, copy(words)]),
    );
    const last = copies.at(-1)!;
    const path = `${root}${isNamespaced ? `/namespaces/${last.namespace}` : ''}/${plural}/${nameOf(last)}`;
    await eventually(() => api.send('GET', `${path}?resourceVersion=0`), STEP_MS);
  };

  return {
    async multiply(count: number) {
      copies = Array.from({ length: count - 1 }, (_, n) => wordsOf(n + 1));
      await plant(volume, '/api/v1', 'persistentvolumes', ({ claimUid }) => `pvc-${claimUid}`);
      await plant(claim, '/api/v1', 'persistentvolumeclaims', (words) => `data-${words.app}-0`);
      await plant(pod, '/api/v1', 'pods', (words) => `${words.app}-0`);
      await plant(hold, '/apis/hawser.dev/v1alpha1', 'volumeholds', ({ holdName }) => holdName);
    },

    /** Only a back end that grants access has VolumeAttachments. */
    async attach() {
      const root = '/apis/storage.k8s.io/v1';
      const at = `${root}/volumeattachments/${first.attachmentName}`;
      const spec = { attacher: DRIVER, nodeName: node, source: { persistentVolumeName: volumeName } };
      await api.send('POST', `${root}/volumeattachments`, { metadata: { name: first.attachmentName }, spec }, MANAGER);
      const metadata = { finalizers: ['hawser.dev/withdraw'], annotations: { 'hawser.dev/handle': csi.volumeHandle } };
      await api.send('PATCH', at, { metadata }, 'hawser');
      const attachment = await api.json('PATCH', `${at}/status`, { status: { attached: true } }, 'hawser');
      await plant(attachment, root, 'volumeattachments', ({ attachmentName }) => attachmentName);
    },
  };
}
