import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { type Driver, startDriver } from '../driver.js';
import { flexDriver } from '../flex-calls.js';
import { installCrds } from '../kube-access.js';
import { type CephLab, HAWSER, type KubeLab, LAB_START_MS, eventually, startCeph, startKube } from '../labs.js';

const FLEX_DIR = '/usr/libexec/kubernetes/kubelet-plugins/volume/exec';
const KUBELET_DIR = '/var/lib/kubelet';

let kube: KubeLab, ceph: CephLab;
const drivers: Record<string, Driver> = {};

const flagsOf = (backend: string, node: string) => [
  ...[
    '--backend',
    backend,
    '--store',
    'kubernetes',
    '--node-id',
    node,
    '--flex-dir',
    FLEX_DIR,
    '--kubelet-dir',
    KUBELET_DIR,
  ],
  ...(backend === 'ceph' ? ['--set', `configFile=${ceph.configFile}`] : []),
];
async function serve(backend: string, node: string) {
  drivers[`${backend} ${node}`] = await startDriver(
    `/var/lib/hawser-${backend}`,
    flagsOf(backend, node),
    kube.prefix(node),
  );
}

const kubeletLog = () => readFileSync(join(kube.dir, 'node1/log/kubelet.log'), 'utf8');

/** Waits for `check`, and adds to its failure what the drivers and Kubernetes had to say. */
function soon<T>(check: () => T | Promise<T>) {
  return eventually(check, 75_000, 1000).catch(async (error) => {
    const logs = Object.entries(drivers).map(([name, { output }]) => `${name}: ${output.stderr.slice(-1500)}`);
    const events = await kube.kubectl('get', 'events', '--field-selector=type=Warning');
    throw new Error([error.message, ...logs, events, kubeletLog().slice(-1500)].join('\n'));
  });
}

async function create(backend: string, name: string, ...flags: string[]) {
  const pool = backend === 'ceph' ? ['--parameter', 'pool=rbd'] : [];
  return (await drivers[`${backend} node1`].json('volume', 'create', name, '--size', '300Mi', ...pool, ...flags))
    .handle;
}

const flex = (backend: string, options: object, more = {}) => ({
  flexVolume: { driver: `hawser.dev/${backend}`, options, ...more },
});

function claim(name: string, source: object) {
  const shared = { accessModes: ['ReadWriteOnce', 'ReadOnlyMany'], storageClassName: '' };
  const storage = { storage: '300Mi' };
  const object = (kind: string, spec: object) => ({
    apiVersion: 'v1',
    kind,
    metadata: { name },
    spec: { ...shared, ...spec },
  });
  return kube.apply(
    object('PersistentVolume', { capacity: storage, claimRef: { namespace: 'default', name }, ...source }),
    object('PersistentVolumeClaim', { volumeName: name, resources: { requests: storage } }),
  );
}

const from = (claimName: string, readOnly = false) => ({ persistentVolumeClaim: { claimName, readOnly } });

function addPod(name: string, nodeName: string, volume: object) {
  const containers = [{ name, image: 'localhost/busybox:lab', volumeMounts: [{ name: 'data', mountPath: '/data' }] }];
  const spec = { nodeName, terminationGracePeriodSeconds: 1, containers, volumes: [{ name: 'data', ...volume }] };
  return kube.apply({ apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec });
}

const inPod = (pod: string, script: string) => soon(() => kube.kubectl('exec', pod, '--', 'sh', '-ec', script));
const removePods = (...pods: string[]) => kube.kubectl('delete', 'pod', ...pods, '--wait=false');
const expectEvent = (pod: string, pattern: RegExp) =>
  soon(async () =>
    expect(await kube.kubectl('get', 'events', `--field-selector=involvedObject.name=${pod}`)).toMatch(pattern),
  );

beforeAll(async () => {
  kube = await startKube();
  const csiDriver = { metadata: { name: 'ceph.hawser.dev' }, spec: { attachRequired: false, podInfoOnMount: true } };
  [ceph] = await Promise.all([
    startCeph({ prefix: kube.prefix('cp'), address: '10.77.0.1', env: { CEPH_LAB_FS: '0' } }),
    installCrds(kube),
    kube.apply({ apiVersion: 'storage.k8s.io/v1', kind: 'CSIDriver', ...csiDriver }),
  ]);
  await Promise.all([serve('local', 'node1'), serve('ceph', 'node1'), serve('ceph', 'node2')]);
  // A local volume can be made only once its node is published.
  await eventually(async () => expect(await drivers['local node1'].json('node', 'list')).toHaveLength(1));
}, LAB_START_MS);

afterAll(async () => {
  await Promise.all(Object.values(drivers).map((driver) => driver.stop('KILL')));
  await kube?.stop();
});

it.concurrent('gives a pod a local volume, and grows it under the pod', async () => {
  const volumeId = await create('local', 'notes', '--parameter', 'fstype=xfs');
  await claim('notes', flex('local', { volumeId }));
  await addPod('notes', 'node1', from('notes'));
  expect(await inPod('notes', 'echo kept >/data/file; grep " /data " /proc/mounts')).toMatch(
    /^\/dev\/loop\d+ \/data xfs/,
  );

  const size = `${600 * 2 ** 20}`;
  const driver = flexDriver((command, options) => kube.on('node1', command, options), 'local', FLEX_DIR, KUBELET_DIR);
  expect(await driver.call('expandvolume', { volumeId }, '', size, '1')).toEqual({ status: 'Success' });
  await kube.kubectl('patch', 'pv', 'notes', '-p', JSON.stringify({ spec: { capacity: { storage: '600Mi' } } }));
  // kubelet looks at a pod's volumes once a minute, or when the pod changes.
  await kube.kubectl('annotate', 'pod', 'notes', 'grown=yes');
  await inPod('notes', '[ $(df -Pm /data | awk "END { print \\$2 }") -gt 500 ]');
  await expectEvent('notes', /FileSystemResizeSuccessful/);
});

it.concurrent('refuses an inline volume, and the doctor finds that no PersistentVolume refers to it', async () => {
  const volumeId = await create('local', 'private');
  await addPod('inline', 'node1', flex('local', { volumeId }));
  await expectEvent('inline', /inline volumes are not allowed/);
  await removePods('inline');

  const { endpoint } = drivers['local node1'];
  const doctor = [
    HAWSER,
    'doctor',
    ...flagsOf('local', 'node1'),
    '--endpoint',
    endpoint,
    '--data-dir',
    '/var/lib/hawser-local/data',
  ];
  const { stdout } = await kube.on('node1', [process.execPath, ...doctor]);
  expect(stdout).toMatch(/^warning +volumes: No PersistentVolume refers to private/m);
  for (const check of ['mount propagation', 'registration with kubelet', 'Flex driver', 'store', 'holds']) {
    expect(stdout).toMatch(new RegExp(`^ok +${check}:`, 'm'));
  }
});

it.concurrent('lets one pod write to a Ceph volume, and then pods on both nodes read it', async () => {
  await claim('shared', flex('ceph', { volumeId: await create('ceph', 'shared') }));
  await addPod('first', 'node1', from('shared'));
  await inPod('first', 'echo first >/data/log');
  await addPod('second', 'node2', from('shared'));
  await expectEvent('second', /held by node node1 .*pod default\/first/);
  await removePods('first');
  expect(await inPod('second', 'cat /data/log; echo second >>/data/log')).toBe('first');

  await removePods('second');
  await soon(async () => expect((await drivers['ceph node1'].json('volume', 'show', 'shared')).holders).toEqual([]));
  await Promise.all(['node1', 'node2'].map((node) => addPod(`reader-${node}`, node, from('shared', true))));
  for (const pod of ['reader-node1', 'reader-node2']) {
    expect(await inPod(pod, 'cat /data/log; touch /data/new 2>&1 || true')).toMatch(/^first\nsecond\n.*Read-only/);
  }
});

it.concurrent('shares data and holds with CSI, both ways', async () => {
  const volumeId = await create('ceph', 'moved');
  await claim('by-flex', flex('ceph', { volumeId }));
  await claim('by-csi', { csi: { driver: 'ceph.hawser.dev', volumeHandle: volumeId } });
  await addPod('old', 'node1', from('by-flex'));
  await inPod('old', 'echo flex >/data/log');
  await addPod('new', 'node2', from('by-csi'));
  await expectEvent('new', /held by node node1 .*pod default\/old/);
  await removePods('old');
  expect(await inPod('new', 'cat /data/log')).toBe('flex');
  await addPod('late', 'node1', from('by-flex'));
  await expectEvent('late', /held by node node2 .*pod default\/new/);
  await removePods('late');
});

it.concurrent("mounts an image that Rook's options name, with the key in a Secret", async () => {
  const image = join(kube.dir, 'rook.img');
  await ceph.run(['mkfs.ext4', '-q', '-L', 'rook', image, '16M']);
  await ceph.run(['rbd', 'import', '--no-progress', image, 'rbd/from-rook']);
  const key = await ceph.run([
    'ceph',
    'auth',
    'get-or-create-key',
    'client.flex',
    'mon',
    'profile rbd',
    'osd',
    'profile rbd',
  ]);
  const stringData = { userID: 'flex', userKey: key.stdout };
  await kube.apply({
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { name: 'key' },
    type: 'hawser.dev/ceph',
    stringData,
  });
  const options = { pool: 'rbd', image: 'from-rook', storageClass: 'rook-block' };
  await claim('rook', flex('ceph', options, { fsType: 'ext4', secretRef: { name: 'key', namespace: 'default' } }));
  await addPod('rook', 'node2', from('rook'));
  expect(await inPod('rook', 'ls /data')).toBe('lost+found');
  expect(drivers['ceph node2'].output.stderr).not.toContain(key.stdout);
});

it('unmounts after a restart, with the PersistentVolume deleted and the API server out of reach', async () => {
  const mounts = async () => (await kube.on('node1', ['cat', '/proc/self/mountinfo'])).stdout;
  await drivers['local node1'].stop('KILL');
  await removePods('notes');
  await soon(() => expect(kubeletLog()).toContain('is not running on this node'));
  await kube.kubectl('delete', 'pv', 'notes', '--wait=false');
  await kube.kubectl('patch', 'pv', 'notes', '-p', '{"metadata":{"finalizers":null}}');
  await kube.on('cp', ['ip', 'link', 'set', 'node1', 'down']);
  expect(await mounts()).toContain('hawser.dev~local/notes');
  await serve('local', 'node1');
  await soon(async () => expect(await mounts()).not.toMatch(/hawser\.dev~local|hawser-local/));
});
