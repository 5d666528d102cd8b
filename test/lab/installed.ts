import { join } from 'node:path';
import { execa } from 'execa';
import { BOTH, CAPS, addUser } from './ceph-users.js';
import { REPO, eventually, install, scratch, startCeph, startKube } from './labs.js';

export const CHART = join(REPO, 'deploy/chart');
export const IMAGE = 'localhost/hawser:lab';

export type Installed = Awaited<ReturnType<typeof startInstalled>>;

/**
 * The cluster, with Ceph beside it, and Hawser's image and chart in it. No back end is deployed yet. With `cephFs`,
 * each of Hawser's Ceph users has the least rights for the lab's pool and filesystem. Otherwise it is the administrator.
 * With `bare`, the test installs the chart itself.
 */
export async function startInstalled({ controllerFlags = '', settings = {}, cephFs = false, bare = false }) {
  await install('image', 'kube', 'ceph');
  const rig = join(REPO, 'test/lab/rigs/image-lab.sh');
  const cache = join(process.env.HAWSER_LAB_CACHE!, 'image');
  const archive = join(cache, 'hawser.tar');
  const [kube] = await Promise.all([startKube(controllerFlags), execa(rig, [cache])]);

  const load = (node: string) => kube.on(node, ['ctr', '-n', 'k8s.io', 'images', 'import', archive]);
  // The lab's machines have no kernel modules.
  const values = { image: IMAGE, settings: { modulesDir: 'none', controllerReplicas: 1, ...settings } };
  const helm = ['helm', 'install', 'hawser', CHART, '-n', 'hawser', '--create-namespace', '-f', '-'];
  const [ceph] = await Promise.all([
    startCeph({ prefix: kube.prefix('cp'), address: '10.77.0.1', env: { CEPH_LAB_FS: cephFs ? '1' : '0' } }),
    load('node1'),
    load('node2'),
  ]);
  const userOf = async (name: string, caps: Record<string, string>) =>
    cephFs
      ? (await addUser(ceph, name, caps, scratch())).secrets
      : { userID: 'admin', userKey: (await ceph.run(['ceph', 'auth', 'get-key', 'client.admin'])).stdout };
  const [{ userKey }, controller, node] = await Promise.all([
    userOf('hawser', BOTH),
    userOf('hawser-controller', CAPS.controller),
    userOf('hawser-node', CAPS.node),
  ]);
  const clusters = JSON.stringify([{ clusterID: 'main', monitors: ['10.77.0.1:3300'] }]);
  const inHawser = (name: string) => ({ name, namespace: 'hawser' });
  if (!bare) {
    await kube.on('cp', helm, { input: JSON.stringify(values) });
    await kube.kubectl('label', 'namespace', 'hawser', 'pod-security.kubernetes.io/enforce=privileged');
    await kube.apply(
      {
        apiVersion: 'v1',
        kind: 'ConfigMap',
        metadata: inHawser('hawser-ceph-clusters'),
        data: { 'config.json': clusters },
      },
      { apiVersion: 'v1', kind: 'Secret', metadata: inHawser('ceph-controller'), stringData: controller },
      { apiVersion: 'v1', kind: 'Secret', metadata: inHawser('ceph-node'), stringData: node },
    );
  }

  // kubectl takes longer to start than most requests take.
  const read = async (path: string) => JSON.parse(await kube.kubectl('get', '--raw', path));
  const condition = async (plural: string, name: string, wanted = 'Ready') => {
    const { status, metadata } = await read(`/apis/hawser.dev/v1alpha1/${plural}/${name}`);
    const ready = status?.conditions?.find(({ type }) => type === wanted);
    return ready?.observedGeneration === metadata.generation ? ready : undefined;
  };
  return {
    kube,
    ceph,
    /** That of a user with both roles. */
    userKey,
    /** Fills in the keys of the example in docs/chart.md. */
    withKeys: (example: string) =>
      example.replace('CONTROLLER_KEY', controller.userKey).replace('NODE_KEY', node.userKey),
    read,
    condition,
    example: (name: string) => kube.kubectl('apply', '-f', join(REPO, 'deploy/examples', `${name}.yaml`)),
    ready: (backend: string) =>
      eventually(
        async () => {
          const ready = await condition('storagebackends', backend);
          if (ready?.status !== 'True') throw new Error(`${backend} is not ready: ${ready?.message}`);
        },
        90_000,
        1000,
      ),
    /** Then waits for the drivers' pods to go: the API server takes their old tokens for ten more seconds. */
    async reinstalling(work: () => Promise<unknown>) {
      const pods = await kube.kubectl('-n', 'hawser', 'get', 'pods', '-l', 'hawser.dev/backend', '-o', 'name');
      await work();
      await kube.kubectl('-n', 'hawser', 'wait', '--for=delete', '--timeout=90s', ...pods.split('\n'));
    },
    /** What to read when something failed. */
    async report() {
      const script = `kubectl get hawser -o wide | grep -v -e '^nodetask' -e '^volumeplacement' | head -40; kubectl get pods,pvc,pv -A | grep -v many- | head -70
        kubectl get events -A --field-selector type=Warning | grep -v MissingClusterDNS | tail -40
        for pod in $(kubectl -n hawser get pods -o name); do echo "$pod"; kubectl -n hawser logs "$pod" | grep -v '"info"' | tail -15; done`;
      return (await kube.on('cp', ['sh', '-c', script], { reject: false, all: true })).all;
    },
    async stop() {
      // A FUSE helper that dies with its machine may be the last to hold a filesystem that it serves, and wait for itself.
      const helpers = `ps -eww -o pid=,args= | awk 'index($2, "/var/lib/hawser/") == 1 { print $1 }' | xargs -r kill -KILL`;
      for (const node of ['node1', 'node2']) await kube.on(node, ['sh', '-c', helpers], { reject: false });
      await kube.stop();
    },
  };
}

/** Wraps tests, to print the cluster's state at the first failure, before later tests change it. */
export function reporting(lab: () => Pick<Installed, 'report'> | undefined) {
  let failed = false;
  return (test: () => Promise<void>) => () =>
    test().catch(async (error) => {
      const first = !failed;
      failed = true;
      process.stderr.write(`${error.stack}\n${first ? await lab()?.report() : ''}\n`);
      throw error;
    });
}

export function claim(name: string, storageClassName: string, spec = {}, storage = '320Mi') {
  return {
    apiVersion: 'v1',
    kind: 'PersistentVolumeClaim',
    metadata: { name, namespace: 'default' },
    spec: { storageClassName, accessModes: ['ReadWriteOnce'], resources: { requests: { storage } }, ...spec },
  };
}

export function storageClass(name: string, provisioner: string, parameters = {}, rest = {}) {
  return {
    apiVersion: 'storage.k8s.io/v1',
    kind: 'StorageClass',
    metadata: { name },
    provisioner,
    parameters,
    ...rest,
  };
}

/** Mounts each claim at /CLAIM. */
export function pod(name: string, claims: string[], script = 'sleep 3600') {
  const volumeMounts = claims.map((name) => ({ name, mountPath: `/${name}` }));
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name },
    spec: {
      restartPolicy: 'Never',
      terminationGracePeriodSeconds: 1,
      containers: [{ name: 'app', image: 'localhost/busybox:lab', command: ['sh', '-c', script], volumeMounts }],
      volumes: claims.map((name) => ({ name, persistentVolumeClaim: { claimName: name } })),
    },
  };
}
