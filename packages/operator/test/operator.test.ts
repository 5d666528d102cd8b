import { NODES } from '@hawser/kube';
import { CONFIG_MAPS, PODS, VOLUMES } from '@hawser/kube-controllers/internal';
import { PermissionDenied } from '@hawser/sdk';
import { describe, expect, it, jest } from '@jest/globals';
import { fakeCluster } from '../../../test/fake-cluster.js';
import { Deployer } from '../src/deployer.js';
import { BACKENDS, CSI_DRIVERS, DAEMON_SETS, DEPLOYMENTS, DISRUPTION_BUDGETS, SERVICE_ACCOUNTS } from '../src/kinds.js';
import { checkVersion, runOperator } from '../src/operator.js';
import { readSettings } from '../src/settings.js';

const { signal } = new AbortController();
const environment = { HAWSER_IMAGE: 'hawser:1' };

describe('settings', () => {
  it('come from the ConfigMap, then the environment, then the defaults', () => {
    const given = { HAWSER_KUBELET_DIR: '/env', HAWSER_CONTROLLER_REPLICAS: '3', ...environment };
    expect(readSettings({ kubeletdir: '/map', nodeTolerations: '[{key: a}]' }, given)).toMatchObject({
      kubeletDir: '/map',
      controllerReplicas: 3,
      logLevel: 'info',
      nodeTolerations: [{ key: 'a' }],
    });
  });

  it.each([
    [{ kubeletDirs: '/a' }, 'nearest known one is "kubeletDir"'],
    [{ dataDir: '/a/../..' }, 'absolute path'],
    [{ nodeResources: '{requests: {cpu: lots}}' }, 'not a quantity'],
    [{ failoverGrace: '5' }, '"failoverGrace" is wrong'],
    [{ nodeTolerations: '[{' }, '"nodeTolerations" is wrong'],
    [{ recyclerTemplate: 'spec: {containers: [{name: idle}]}' }, 'mounts the volume'],
  ])('refuse %j', (configMap, message) => expect(() => readSettings(configMap, environment)).toThrow(message));
});

it('needs Kubernetes 1.29', () => {
  expect(() => checkVersion('v1.28.9-eks-1')).toThrow('1.29 or later');
  expect(() => checkVersion('v1.29.0+k3s1')).not.toThrow();
});

it('does not start without its rights, so that an older operator stays', async () => {
  const list = async ({ plural }) => {
    if (plural === 'poddisruptionbudgets') throw new PermissionDenied(`It may not list ${plural}.`);
    return [];
  };
  const onStarted = jest.fn();
  const options = { client: { version: async () => 'v1.34.0', list }, namespace: 'h', onStarted };
  await expect(runOperator(options, signal)).rejects.toThrow('list poddisruptionbudgets. Upgrade the chart');
  expect(onStarted).not.toHaveBeenCalled();
});

describe('deploying', () => {
  function setUp() {
    const cluster = fakeCluster();
    const settings = {};
    const deployer = new Deployer({
      client: cluster.client,
      namespace: 'h',
      settings: () => readSettings(settings, environment),
      pods: (_backend, role) => cluster.all(PODS).filter(({ spec }) => spec.serviceAccountName === `hawser-${role}`),
      nodes: () => cluster.all(NODES),
      serviceAccount: (name) => cluster.read(SERVICE_ACCOUNTS, { name }),
      ownPod: () => ({ apiVersion: 'v1', kind: 'Pod', metadata: { name: 'operator', uid: 'operator-uid' } }),
      requeueAfter: () => undefined,
    });
    const run = (name = 'ceph') => deployer.reconcile(name, signal);
    const rollOut = async (name = 'ceph') => {
      await run(name);
      const { metadata } = cluster.read(DEPLOYMENTS, { name: `hawser-${name}-controller`, namespace: 'h' });
      const status = { observedGeneration: metadata.generation, replicas: 2, updatedReplicas: 2, availableReplicas: 2 };
      cluster.change(DEPLOYMENTS, metadata, { status });
      cluster.change(BACKENDS, { name }, { status: { driver: { scope: 'cluster', grants: false } } });
      await run(name);
    };
    cluster.put(BACKENDS, { metadata: { name: 'ceph' }, spec: { csi: true, flex: true } });
    for (const name of ['a', 'b']) cluster.put(NODES, { metadata: { name, labels: { 'kubernetes.io/os': 'linux' } } });
    const edit = (patch) => cluster.change(BACKENDS, { name: 'ceph' }, patch);
    const nodes = () => cluster.all(DAEMON_SETS).map(({ spec }) => spec.template.spec.containers[0]);
    const ready = () => cluster.read(BACKENDS, { name: 'ceph' }).status.conditions[0];
    return { ...cluster, settings, run, rollOut, edit, nodes, ready };
  }

  it('gives nodes a new config only once the controller runs with it, and keeps its text literal', async () => {
    const { run, rollOut, edit, nodes } = setUp();
    await rollOut();
    edit({ spec: { config: { user: '$(HOME)' } } });
    await run();
    expect(JSON.stringify(nodes()[0])).not.toContain('HOME');
    await rollOut();
    expect(nodes()[0].env).toContainEqual({ name: 'HAWSER_SET_user', value: '$$(HOME)' });
  });

  it('explains a wrong setting, and touches nothing', async () => {
    const { run, rollOut, settings, all, ready } = setUp();
    await rollOut();
    const before = [all(DEPLOYMENTS), all(DAEMON_SETS)];
    Object.assign(settings, { logLevel: 'loud', image: 'hawser:2' });
    await expect(run()).rejects.toThrow('logLevel');
    expect(ready()).toMatchObject({ status: 'False', reason: 'Invalid' });
    expect([all(DEPLOYMENTS), all(DAEMON_SETS)]).toEqual(before);
  });

  it('writes no status when nothing has changed, and never resets the Ceph clusters', async () => {
    const { run, rollOut, put, all, read } = setUp();
    const clusters = put(CONFIG_MAPS, { metadata: { name: 'hawser-ceph-clusters', namespace: 'h' }, data: { a: 'b' } });
    await rollOut();
    const before = all(BACKENDS);
    await run();
    expect(all(BACKENDS)).toEqual(before);
    expect(read(CONFIG_MAPS, clusters.metadata)).toEqual(clusters);
  });

  describe('files', () => {
    /** What the controller and node pods of one back end mount under /etc/hawser, and their settings. */
    async function deployed(name, spec) {
      const cluster = setUp();
      cluster.put(BACKENDS, { metadata: { name }, spec: { csi: true, ...spec } });
      await cluster.rollOut(name);
      const [controller, node] = [DEPLOYMENTS, DAEMON_SETS].map((kind) => {
        const { volumes, containers } = cluster.all(kind)[0].spec.template.spec;
        const { volumeMounts = [], env } = containers[0];
        return {
          mounts: volumeMounts
            .filter(({ mountPath }) => mountPath.startsWith('/etc/hawser/'))
            .map(({ name, mountPath }) => [mountPath, volumes.find((volume) => volume.name === name)]),
          settings: env.flatMap(({ name, value }) =>
            /^HAWSER_(SET|KEY)_/.test(name) ? `${name.replace('HAWSER_SET_', '')}=${value}` : [],
          ),
        };
      });
      expect(node).toEqual(controller);
      const created = cluster.all(CONFIG_MAPS).map(({ metadata, data }) => [metadata.name, data]);
      return { ...node, created: Object.fromEntries(created) };
    }

    it('are the two ConfigMaps for Ceph by default', async () => {
      const sources = ['hawser-ceph-clusters', 'hawser-ceph-cluster-mapping'].map((name) => ({ configMap: { name } }));
      expect(await deployed('ceph', { secretName: 'key' })).toEqual({
        mounts: [
          ['/etc/hawser/ceph', { name: 'ceph', projected: { sources } }],
          ['/etc/hawser/secret', { name: 'secret', secret: { secretName: 'key', defaultMode: 0o440 } }],
        ],
        settings: [
          'clustersFile=/etc/hawser/ceph/config.json',
          'clusterMappingFile=/etc/hawser/ceph/cluster-mapping.json',
          'secretDir=/etc/hawser/secret',
        ],
        created: {
          'hawser-ceph-clusters': { 'config.json': '[]' },
          'hawser-ceph-cluster-mapping': { 'cluster-mapping.json': '[]' },
        },
      });
    });

    it.each([
      ['local', {}],
      ['constructor', {}],
      ['ceph', { files: [] }],
    ])('are none for %s with %j', async (name, spec) => {
      expect(await deployed(name, spec)).toEqual({ mounts: [], settings: [], created: {} });
    });

    it.each(['acme', 'ceph'])('are those that %s names, and config overrides their paths', async (name) => {
      const files = [
        { configMap: 'lists', key: 'a.json', setting: 'aFile', initialContent: '{}' },
        { configMap: 'lists', key: 'b.json', setting: 'bFile', initialContent: '' },
        { configMap: 'theirs', key: 'ca.crt' },
        { secret: 'login', key: 'token', setting: 'tokenFile' },
      ];
      const sources = [
        { configMap: { name: 'lists' } },
        { configMap: { name: 'theirs' } },
        { secret: { name: 'login' } },
      ];
      expect(await deployed(name, { files, config: { BFILE: '/elsewhere' } })).toEqual({
        mounts: [['/etc/hawser/files', { name: 'files', projected: { sources, defaultMode: 0o440 } }]],
        settings: ['aFile=/etc/hawser/files/a.json', 'tokenFile=/etc/hawser/files/token', 'BFILE=/elsewhere'],
        created: { lists: { 'a.json': '{}', 'b.json': '' } },
      });
    });

    it("include the key providers' file and Secret, beside the back end's default ones", async () => {
      const { mounts, settings } = await deployed('ceph', { keyProviders: { secret: 'vault' } });
      const sources = [{ configMap: { name: 'hawser-key-providers' } }, { secret: { name: 'vault' } }];
      expect(mounts).toEqual([
        ['/etc/hawser/ceph', expect.anything()],
        ['/etc/hawser/keys', { name: 'keys', projected: { sources, defaultMode: 0o440 } }],
      ]);
      expect(settings).toContain('HAWSER_KEY_PROVIDERS=/etc/hawser/keys/config.json');
      expect(await deployed('local', { keyProviders: { configMap: 'own', key: 'kms.yaml' } })).toEqual({
        mounts: [['/etc/hawser/keys', { name: 'keys', projected: { sources: [{ configMap: { name: 'own' } }] } }]],
        settings: ['HAWSER_KEY_PROVIDERS=/etc/hawser/keys/kms.yaml'],
        created: {},
      });
    });

    it('are refused if two have one setting, before anything is created', async () => {
      const { run, edit, all, ready } = setUp();
      const file = { configMap: 'c', initialContent: '' };
      edit({
        spec: {
          files: [
            { ...file, key: 'a', setting: 'file' },
            { ...file, key: 'b', setting: 'File' },
          ],
        },
      });
      await expect(run()).rejects.toThrow('Two entries of spec.files');
      expect([ready().reason, all(DEPLOYMENTS), all(CONFIG_MAPS)]).toEqual(['Invalid', [], []]);
    });
  });

  it('gives node pods a Secret of their own, or none', async () => {
    const { rollOut, edit, all } = setUp();
    const secrets = () =>
      [DEPLOYMENTS, DAEMON_SETS].map((kind) => {
        const { volumes, containers } = all(kind)[0].spec.template.spec;
        const hasSetting = containers[0].env.some(({ name }) => name === 'HAWSER_SET_secretDir');
        return hasSetting && volumes.find(({ secret }) => secret).secret.secretName;
      });
    edit({ spec: { nodeSecretName: 'mounter' } });
    await rollOut();
    expect(secrets()).toEqual([false, 'mounter']);
    edit({ spec: { secretName: 'admin' } });
    await rollOut();
    expect(secrets()).toEqual(['admin', 'mounter']);
    edit({ spec: { secretName: null, nodeSecretName: null, controllerSecretName: 'admin' } });
    await rollOut();
    expect(secrets()).toEqual(['admin', false]);
    expect(JSON.stringify(all(DAEMON_SETS))).not.toContain('admin');
  });

  describe("a driver's own name", () => {
    const driverName = 'csi.acme.example';
    const named = (name, metadata = {}) => ({ metadata: { name, ...metadata }, spec: { csi: true, driverName } });
    const deleting = { metadata: { deletionTimestamp: 'now' } };
    const namesOf = (objects) => objects.map(({ metadata }) => metadata.name);

    it('goes to the CSIDriver, the socket and the pods, which get no such flag otherwise', async () => {
      const { rollOut, put, all, nodes } = setUp();
      put(BACKENDS, named('acme'));
      await rollOut();
      await rollOut('acme');
      expect(namesOf(all(CSI_DRIVERS))).toEqual(['ceph.hawser.dev', driverName]);
      const controllers = all(DEPLOYMENTS).map(({ spec }) => spec.template.spec.containers[0]);
      for (const containers of [controllers, nodes()])
        expect(containers.map(({ args }) => args)).toEqual([['serve'], ['serve', `--driver-name=${driverName}`]]);
      expect(nodes()[1].env).toContainEqual({
        name: 'HAWSER_ENDPOINT',
        value: `unix:///var/lib/kubelet/plugins/${driverName}/csi.sock`,
      });
    });

    it('decides which volumes keep a deleted back end', async () => {
      const { run, rollOut, put, change, client, all } = setUp();
      put(BACKENDS, named('acme'));
      await rollOut('acme');
      put(VOLUMES, { metadata: { name: 'own' }, spec: { csi: { driver: driverName } } });
      put(VOLUMES, { metadata: { name: 'other' }, spec: { csi: { driver: 'acme.hawser.dev' } } });
      change(BACKENDS, { name: 'acme' }, deleting);
      await run('acme');
      expect(all(BACKENDS)[1].status.conditions[0].message).toMatch(/1 left: own$/);
      await client.delete(VOLUMES, { name: 'own' });
      await run('acme');
      expect([DEPLOYMENTS, DAEMON_SETS, CSI_DRIVERS].flatMap(all)).toEqual([]);
    });

    it('stays with the back end that got it first, even before that one runs', async () => {
      const { run, rollOut, put, change, all, read } = setUp();
      put(BACKENDS, named('first'));
      // As if copied from the other one's YAML.
      put(BACKENDS, named('copy', { finalizers: ['hawser.dev/volumes'] }));
      await run('first');
      await expect(run('copy')).rejects.toThrow('taken by the back end first');
      await rollOut('first');
      put(VOLUMES, { metadata: { name: 'pv' }, spec: { csi: { driver: driverName } } });
      change(BACKENDS, { name: 'copy' }, deleting);
      await run('copy');
      expect(read(BACKENDS, { name: 'copy' }).metadata.finalizers).toEqual([]);
      expect(namesOf([DEPLOYMENTS, CSI_DRIVERS].flatMap(all))).toEqual(['hawser-first-controller', driverName]);
    });

    it.each([undefined, { 'hawser.dev/backend': 'other' }])(
      'is refused if a CSIDriver with the labels %j has it, which is never touched',
      async (labels) => {
        const { run, put, change, all } = setUp();
        const theirs = put(CSI_DRIVERS, { metadata: { name: driverName, labels }, spec: { attachRequired: true } });
        put(BACKENDS, named('acme', { finalizers: ['hawser.dev/volumes'] }));
        await expect(run('acme')).rejects.toThrow('was not made for this back end');
        expect(all(DEPLOYMENTS)).toEqual([]);
        change(BACKENDS, { name: 'acme' }, deleting);
        await run('acme');
        expect([all(CSI_DRIVERS), all(BACKENDS)[1].metadata.finalizers]).toEqual([[theirs], []]);
      },
    );
  });

  describe('a driver that is taken over', () => {
    const driver = 'rbd.csi.ceph.com';
    async function takenOver() {
      const cluster = setUp();
      cluster.edit({ spec: { takeOver: [driver] } });
      await cluster.rollOut();
      return cluster;
    }

    it('is given to controllers and nodes, and to one back end only', async () => {
      const { all, put, read, run } = await takenOver();
      put(BACKENDS, { metadata: { name: 'other' }, spec: { csi: true, takeOver: [driver] } });
      await expect(run('other')).rejects.toThrow(`The back end ceph serves ${driver} already`);
      const args = [DEPLOYMENTS, DAEMON_SETS].flatMap(all).map(({ spec }) => spec.template.spec.containers[0].args);
      expect(args).toEqual([1, 2].map(() => ['serve', `--take-over=${driver}`]));
      expect(read(CSI_DRIVERS, { name: driver })).toBeUndefined();
    });

    it('is given back by each node only when its pod is deleted', async () => {
      const { all, client, edit, put, read, ready, rollOut, run } = await takenOver();
      const pod = put(PODS, {
        metadata: { name: 'node', namespace: 'h' },
        spec: all(DAEMON_SETS)[0].spec.template.spec,
      });
      const state = () => [
        all(DAEMON_SETS)[0].spec.updateStrategy.type,
        read(BACKENDS, { name: 'ceph' }).status.takeOver,
      ];
      edit({ spec: { takeOver: null } });
      await rollOut();
      expect([state(), ready().reason]).toEqual([['OnDelete', [driver]], 'GivingBack']);
      await client.delete(PODS, pod.metadata, signal);
      await run();
      expect(state()).toEqual(['RollingUpdate', undefined]);
    });

    it('keeps a deleted back end while it has volumes', async () => {
      const { edit, put, ready, run } = await takenOver();
      put(VOLUMES, { metadata: { name: 'old' }, spec: { csi: { driver } } });
      edit({ metadata: { deletionTimestamp: 'now' } });
      await run();
      expect(ready().reason).toBe('VolumesRemain');
    });
  });

  it('takes over a CSIDriver that was made by hand under the default name', async () => {
    const { rollOut, put, all } = setUp();
    put(CSI_DRIVERS, { metadata: { name: 'ceph.hawser.dev' }, spec: { attachRequired: false } });
    await rollOut();
    expect(all(CSI_DRIVERS)).toMatchObject([{ metadata: { labels: { 'hawser.dev/backend': 'ceph' } } }]);
  });

  it("can leave the controller's user to the cluster", async () => {
    const { run, settings, all } = setUp();
    const context = () => all(DEPLOYMENTS)[0].spec.template.spec.securityContext;
    Object.assign(settings, { controllerUser: '1000' });
    await run();
    expect(context()).toEqual({ runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000 });
    Object.assign(settings, { controllerUser: 'none' });
    await run();
    expect(context()).toEqual({ runAsNonRoot: true });
  });

  it('lets a controller mount only if asked to, and gives it nothing of the host', async () => {
    const { run, edit, all } = setUp();
    const pod = () => all(DEPLOYMENTS)[0].spec.template.spec;
    await run();
    expect(pod().containers[0].securityContext).not.toHaveProperty('privileged');
    edit({ spec: { privilegedController: true } });
    await run();
    expect(pod().containers[0].securityContext).toEqual({ privileged: true, readOnlyRootFilesystem: true });
    expect(pod().securityContext).toEqual({ runAsUser: 0 });
    expect(JSON.stringify(pod())).not.toMatch(/host(Path|PID|Network)/);
  });

  it('replaces the pods that are older than their service account', async () => {
    const { run, put, all } = setUp();
    const at = (minute) => `2026-01-01T00:0${minute}:00Z`;
    put(SERVICE_ACCOUNTS, { metadata: { name: 'hawser-node', creationTimestamp: at(2) } });
    for (const [name, minute, role] of [
      ['older', 1, 'node'],
      ['as-old', 2, 'node'],
      ['no-account', 1, 'controller'],
    ])
      put(PODS, { metadata: { name, creationTimestamp: at(minute) }, spec: { serviceAccountName: `hawser-${role}` } });
    await run();
    expect(all(PODS).map(({ metadata }) => metadata.name)).toEqual(['as-old', 'no-account']);
  });

  it('says whether failover would outlast a node, if the back end has it, and stays Ready either way', async () => {
    const { run, rollOut, edit, put, all } = setUp();
    const controllerOn = (name, nodeName) =>
      put(PODS, {
        metadata: { name },
        spec: { serviceAccountName: 'hawser-controller', nodeName },
        status: { conditions: [{ type: 'Ready', status: 'True' }] },
      });
    const condition = (wanted) => all(BACKENDS)[0].status.conditions.find(({ type }) => type === wanted);
    controllerOn('first', 'a');
    controllerOn('second', 'a');
    await rollOut();
    expect(condition('FailoverReady')).toMatchObject({
      status: 'False',
      message: expect.stringMatching(/^Only node a/),
    });
    expect(condition('ControllerReady').status).toBe('True');
    controllerOn('second', 'b');
    await run();
    expect(condition('FailoverReady').status).toBe('True');
    edit({ status: { driver: { failover: false } } });
    await run();
    expect(condition('FailoverReady')).toBeUndefined();
  });

  it("has a budget that goes with the operator's pod, and is lifted while a controller has no node", async () => {
    const { run, put, all } = setUp();
    await run();
    expect(all(DISRUPTION_BUDGETS)).toMatchObject([
      { metadata: { ownerReferences: [{ uid: 'operator-uid' }] }, spec: { maxUnavailable: 1 } },
    ]);
    const status = { conditions: [{ reason: 'Unschedulable', message: 'No node.' }] };
    put(PODS, { metadata: { name: 'spare' }, spec: { serviceAccountName: 'hawser-controller' }, status });
    await run();
    expect(all(DISRUPTION_BUDGETS)[0].spec.maxUnavailable).toBe('100%');
  });

  it('takes the owner off node pods that it cannot update yet', async () => {
    const { run, put, all } = setUp();
    const metadata = { name: 'hawser-ceph-node', namespace: 'h', ownerReferences: [{ kind: 'StorageBackend' }] };
    put(DAEMON_SETS, { metadata, spec: 'released' });
    await run();
    expect(all(DAEMON_SETS).map(({ metadata, spec }) => [metadata.ownerReferences, spec])).toEqual([
      [undefined, 'released'],
    ]);
  });

  it('gives each back end its own port', async () => {
    const { rollOut, put, nodes } = setUp();
    put(BACKENDS, { metadata: { name: 'local' }, spec: { csi: true } });
    await rollOut();
    await rollOut('local');
    expect(nodes().map(({ ports }) => ports[0].containerPort)).toEqual([9810, 9811]);
  });

  it('removes a front end that is switched off', async () => {
    const { rollOut, edit, all, nodes } = setUp();
    await rollOut();
    edit({ spec: { flex: false } });
    await rollOut();
    expect(nodes()[0].lifecycle.postStart.exec.command.at(-1)).toMatch(/exec\/hawser.dev~ceph$/);
    expect(all(CSI_DRIVERS)).toHaveLength(1);
    edit({ spec: { flex: true, csi: false } });
    await rollOut();
    expect(all(CSI_DRIVERS)).toEqual([]);
  });

  it('keeps a deleted back end running until its volumes are gone', async () => {
    const { run, rollOut, edit, put, client, all, ready } = setUp();
    await rollOut();
    put(VOLUMES, { metadata: { name: 'pv' }, spec: { flexVolume: { driver: 'hawser.dev/ceph' } } });
    edit({ metadata: { deletionTimestamp: 'now' } });
    await client.delete(DAEMON_SETS, all(DAEMON_SETS)[0].metadata);
    await run();
    const deployed = () => [DEPLOYMENTS, DAEMON_SETS, CSI_DRIVERS].flatMap(all);
    expect(deployed().map(({ metadata }) => metadata.ownerReferences)).toEqual([undefined, undefined, undefined]);
    expect([ready().reason, all(BACKENDS)[0].metadata.finalizers.length]).toEqual(['VolumesRemain', 1]);
    await client.delete(VOLUMES, { name: 'pv' });
    await run();
    expect(all(BACKENDS)[0].metadata.finalizers).toEqual([]);
    await run();
    expect([...deployed(), ...all(DISRUPTION_BUDGETS)]).toEqual([]);
  });
});
