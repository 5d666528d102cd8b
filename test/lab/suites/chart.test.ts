// What the chart renders. long/chart.test.ts installs it.
import { cpSync, readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { parse } from 'yaml';
import { SETTING_NAMES, readSettings } from '../../../packages/operator/src/settings.js';
import { codeBlocks } from '../../code-blocks.js';
import { render } from '../chart.js';
import { CHART } from '../installed.js';
import { LAB_START_MS, REPO, install, scratch } from '../labs.js';
import { RELEASED_COMMIT } from '../release.js';

const [EXAMPLE] = codeBlocks('chart.md', 'yaml');
const EVERYTHING = {
  ...parse(EXAMPLE),
  settings: { logLevel: 'debug' },
  operator: { podDisruptionBudget: true },
  cephClusterMapping: [{ clusterIDMapping: { west: 'main' }, RBDPoolIDMapping: [{ 2: '5' }] }],
  snapshotClasses: { ceph: { backend: 'ceph', default: true } },
  groupSnapshotClasses: { ceph: { backend: 'ceph', default: true, parameters: { freeze: 'require' } } },
  attributesClasses: { slow: { backend: 'ceph', parameters: { maxWriteIops: '100' } } },
  keyProviders: { main: { provider: 'vault', vaultAddress: 'https://vault.example:8200' } },
  podMonitor: { enabled: true },
  prometheusRule: { enabled: true },
  extraObjects: [{ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'extra' } }],
};

const readYaml = (...path: string[]) => parse(readFileSync(join(...path), 'utf8'));
const nameOf = ({ kind, metadata }) => [kind, metadata.namespace, metadata.name].filter(Boolean).join(' ');
const operatorPod = ({ find }) => find('Deployment').spec.template.spec;

/** The settings that the rendered operator would run with. */
function settingsOf(chart: Awaited<ReturnType<typeof render>>) {
  const environment = Object.fromEntries(operatorPod(chart).containers[0].env.map(({ name, value }) => [name, value]));
  return readSettings(chart.find('ConfigMap', 'hawser-operator')?.data ?? {}, environment);
}

beforeAll(() => install('kube'), LAB_START_MS);

it('passes helm lint', async () => {
  const { stdout } = await execa('helm', ['lint', '--strict', CHART, '-f', '-'], { input: JSON.stringify(EVERYTHING) });
  expect(stdout).toContain('0 chart(s) failed');
});

it('gives classes their drivers and defaults', async () => {
  const flex = { provisioner: 'hawser.dev/local', allowVolumeExpansion: false, reclaimPolicy: 'Retain' };
  const { find } = await render({ ...EVERYTHING, storageClasses: { ...EVERYTHING.storageClasses, flex } });
  expect(find('StorageClass', 'ceph')).toMatchObject({
    metadata: { annotations: { 'storageclass.kubernetes.io/is-default-class': 'true' } },
    provisioner: 'ceph.hawser.dev',
    volumeBindingMode: 'WaitForFirstConsumer',
    allowVolumeExpansion: true,
    parameters: { clusterID: 'main' },
  });
  expect(find('StorageClass', 'flex')).toMatchObject(flex);
  expect(find('StorageClass', 'flex').metadata).not.toHaveProperty('annotations');
  expect(find('VolumeSnapshotClass')).toMatchObject({
    metadata: { annotations: { 'snapshot.storage.kubernetes.io/is-default-class': 'true' } },
    driver: 'ceph.hawser.dev',
    deletionPolicy: 'Delete',
  });
});

it('makes attributes and group snapshot classes, in the newest version that the cluster serves', async () => {
  const { find } = await render(EVERYTHING);
  expect(find('VolumeAttributesClass', 'slow')).toMatchObject({
    apiVersion: 'storage.k8s.io/v1',
    driverName: 'ceph.hawser.dev',
    parameters: { maxWriteIops: '100' },
  });
  expect(find('VolumeGroupSnapshotClass', 'ceph')).toMatchObject({
    apiVersion: 'groupsnapshot.storage.k8s.io/v1',
    metadata: { annotations: { 'groupsnapshot.storage.kubernetes.io/is-default-class': 'true' } },
    driver: 'ceph.hawser.dev',
    deletionPolicy: 'Delete',
    parameters: { freeze: 'require' },
  });
  const served = [
    'storage.k8s.io/v1beta1/VolumeAttributesClass',
    'groupsnapshot.storage.k8s.io/v1beta1/VolumeGroupSnapshotClass',
    'groupsnapshot.storage.k8s.io/v1beta2/VolumeGroupSnapshotClass',
  ];
  const flags = ['-f', '-', '--api-versions', served.join()];
  const { stdout } = await execa('helm', ['template', CHART, ...flags], { input: JSON.stringify(EVERYTHING) });
  expect(stdout).toContain('apiVersion: storage.k8s.io/v1beta1\nkind: VolumeAttributesClass');
  expect(stdout).toContain('apiVersion: groupsnapshot.storage.k8s.io/v1beta2\nkind: VolumeGroupSnapshotClass');
});

it("gives classes their back end's own driver name", async () => {
  const backends = { ...EVERYTHING.backends, ceph: { driverName: 'csi.acme.example' } };
  const { find } = await render({ ...EVERYTHING, backends });
  expect(find('StorageClass', 'ceph').provisioner).toBe('csi.acme.example');
  expect(find('VolumeSnapshotClass').driver).toBe('csi.acme.example');
  expect(find('StorageClass', 'local').provisioner).toBe('local.hawser.dev');
});

it('lets controllers be privileged on OpenShift only if a back end needs that', async () => {
  const privileged = async (nfs: object) => {
    const { find } = await render({ distribution: 'openshift', backends: { nfs, zfs: {} } });
    return find('RoleBinding', 'hawser-node-privileged').subjects.map(({ name }) => name);
  };
  expect(await privileged({})).toEqual(['hawser-node']);
  expect(await privileged({ privilegedController: true })).toEqual(['hawser-node', 'hawser-controller']);
});

it('restricts the nodes from Kubernetes 1.30 on, unless it is told not to', async () => {
  const policies = async (...flags: string[]) =>
    (await execa('helm', ['template', CHART, ...flags])).stdout.match(/^kind: ValidatingAdmissionPolicy$/gm) ?? [];
  expect(await policies('--kube-version=1.30.0-gke.1')).toHaveLength(4);
  expect(await policies('--kube-version=1.29.9')).toEqual([]);
  expect(await policies('--set=restrictNodes=false')).toEqual([]);
});

const isNeverPruned = ({ metadata }) => metadata.annotations?.['argocd.argoproj.io/sync-options'] === 'Prune=false';

it("keeps Argo CD from pruning any definition, and the ledger's records with it", () => {
  const definitions = readdirSync(join(CHART, 'crds')).map((file) => readYaml(CHART, `crds/${file}`));
  expect(definitions.filter(isNeverPruned).map(nameOf)).toEqual(definitions.map(nameOf));
});

it('has Helm and Argo CD keep what volumes depend on, and nothing else', async () => {
  const { all } = await render(EVERYTHING);
  const kept = all.filter(({ metadata }) => metadata.annotations?.['helm.sh/resource-policy'] === 'keep');
  expect(all.filter(isNeverPruned)).toEqual(kept);
  expect(kept.map(nameOf).sort()).toEqual([
    'ConfigMap hawser hawser-ceph-cluster-mapping',
    'ConfigMap hawser hawser-ceph-clusters',
    'ConfigMap hawser hawser-key-providers',
    'Namespace hawser',
    'Namespace hawser-work',
    'Role hawser-work hawser-controller',
    'RoleBinding hawser-work hawser-controller',
    'Secret hawser ceph-controller',
    'Secret hawser ceph-node',
    'StorageBackend ceph',
    'StorageBackend local',
  ]);
});

it.each(['gke', 'openshift'])(
  "puts common labels on every object for %s, and never over the selector's",
  async (distribution) => {
    const commonLabels = { team: 'storage', 'app.kubernetes.io/component': 'mine' };
    const { all, find } = await render({ ...EVERYTHING, distribution, commonLabels });
    expect(all.filter(({ metadata }) => metadata.labels?.team !== 'storage').map(nameOf)).toEqual([]);
    const { selector, template } = find('Deployment').spec;
    expect(selector.matchLabels).toEqual({
      'app.kubernetes.io/name': 'hawser',
      'app.kubernetes.io/component': 'operator',
    });
    expect(template.metadata.labels).toEqual({ ...selector.matchLabels, team: 'storage' });
    expect(find('PodDisruptionBudget').spec.selector).toEqual(selector);
  },
);

it.each(['workNamespace', 'worknamespace'])('moves the work namespace and its rights with settings.%s', async (key) => {
  const chart = await render({ settings: { [key]: 'elsewhere' } });
  expect(chart.all.map(nameOf).filter((name) => /elsewhere|-work/.test(name))).toEqual([
    'Namespace elsewhere',
    'Role elsewhere hawser-controller',
    'RoleBinding elsewhere hawser-controller',
  ]);
  expect(settingsOf(chart).workNamespace).toBe('elsewhere');
});

it.each(['hawser', 'kube-system'])(
  'takes %s as the work namespace, and grants nothing there',
  async (workNamespace) => {
    const [chart, plain] = await Promise.all([render({ settings: { workNamespace } }), render({})]);
    const rights = ({ all }) => all.filter(({ kind }) => kind.startsWith('Role'));
    expect(rights(chart)).toEqual(rights(plain));
    expect(settingsOf(chart).workNamespace).toBe(workNamespace);
  },
);

it.each(['no', '007', '{{ .Release.Name }} <no value> $(HOME)', 'a: "b" #c\\\n---\nkind: Pod\n', ' é\t'])(
  'keeps the text %j as it is',
  async (text) => {
    const { find } = await render({
      commonLabels: { text },
      settings: { recyclerTemplate: text },
      backends: { local: { config: { text } } },
      secrets: { no: { text } },
      keyProviders: { no: { provider: 'vault', text } },
      attributesClasses: { no: { driverName: 'a', parameters: { text } } },
      cephClusters: [{ clusterID: 'main', monitors: [text] }],
      storageClasses: { no: { provisioner: text, parameters: { text }, annotations: { text }, mountOptions: [text] } },
      extraObjects: [{ apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'extra' }, data: { text } }],
    });
    const { metadata, provisioner, parameters, mountOptions } = find('StorageClass', 'no');
    expect([
      metadata.labels.text,
      metadata.annotations.text,
      provisioner,
      parameters.text,
      mountOptions[0],
      find('ConfigMap', 'hawser-operator').data.recyclerTemplate,
      find('StorageBackend').spec.config.text,
      Buffer.from(find('Secret', 'no').data.text, 'base64').toString(),
      JSON.parse(find('ConfigMap', 'hawser-ceph-clusters').data['config.json'])[0].monitors[0],
      find('ConfigMap', 'extra').data.text,
      JSON.parse(find('ConfigMap', 'hawser-key-providers').data['config.json']).no.text,
      find('VolumeAttributesClass').parameters.text,
    ]).toEqual(Array(12).fill(text));
  },
);

it("keeps a namespace's name as text", async () => {
  const { find } = await render({}, CHART, '123');
  expect([find('Deployment').metadata.namespace, find('RoleBinding').subjects[0].namespace]).toEqual(['123', '123']);
});

it.each([
  ['storageClass: {}', /storageClass/],
  ['distribution: k8s', /distribution/],
  ['settings: { kubletDir: /x }', /kubletDir/],
  ['backends: { ceph: { secret: ceph } }', /secret/],
  ['backends: { Ceph: {} }', /Ceph/],
  ['secrets: { ceph: { userID: 007 } }', /userID/],
  ['cephClusters: [{ clusterId: main, monitors: [a] }]', /clusterId/],
  ['cephClusters: [{ clusterID: main, monitors: [] }]', /monitors/],
  ['storageClasses: { a: { backend: cpeh } }', /storageClasses.a names the backend "cpeh", which is not in backends/],
  ['storageClasses: { a: {} }', /storageClasses.a needs a backend, or a provisioner/],
  ['storageClasses: { a: { backend: a, provisioner: b } }', /has both a backend and a provisioner/],
  ['storageClasses: { a: { provisioner: b, parameters: { pool: no } } }', /pool/],
  ['snapshotClasses: { a: { driver: b, reclaimPolicy: Retain } }', /reclaimPolicy/],
  ['attributesClasses: { a: { driverName: b, parameters: { maxReadIops: 100 } } }', /maxReadIops/],
  ['attributesClasses: { a: { driverName: b } }', /parameters/],
  ['keyProviders: { a: { vaultRole: b } }', /provider/],
  ['podMonitor: { enable: true }', /enable/],
])('refuses %s', (values, message) =>
  expect(render(values)).rejects.toHaveProperty('stderr', expect.stringMatching(message)),
);

it("takes every setting of the operator, and every field of a StorageBackend's spec", () => {
  const { settings, backends } = readYaml(CHART, 'values.schema.json').properties;
  expect(settings.propertyNames.pattern).toBe(`(?i)^(${SETTING_NAMES.join('|')})$`);
  const { spec } = readYaml(CHART, 'crds/storagebackends.yaml').spec.versions[0].schema.openAPIV3Schema.properties;
  expect(Object.keys(backends.additionalProperties.properties).sort()).toEqual(Object.keys(spec.properties).sort());
});

it("renders with the released chart's defaults, as under --reuse-values", async () => {
  const chart = join(scratch(), 'chart');
  cpSync(CHART, chart, { recursive: true });
  const stdout = { file: join(chart, 'values.yaml') };
  await execa('git', ['show', `${RELEASED_COMMIT}:deploy/chart/values.yaml`], { cwd: REPO, stdout });
  for (const values of [{}, EVERYTHING]) {
    const resources = { requests: { memory: '96Mi' } };
    const asReleased = { ...values, operator: { resources, ...values.operator, replicas: 1 } };
    expect((await render(values, chart)).all).toEqual((await render(asReleased)).all);
  }
});

it('has the alerts of deploy/monitoring. If not, run `npm run manifest`', async () => {
  expect((await render(EVERYTHING)).find('PrometheusRule').spec).toEqual(
    readYaml(REPO, 'deploy/monitoring/alerts.yaml'),
  );
});

it("gives the operator the controllers' priority class, unless it has its own", async () => {
  const settings = { controllerPriorityClass: 'high' };
  const charts = [{}, { settings }, { settings, operator: { priorityClassName: 'own' } }].map((values) =>
    render(values),
  );
  const classes = (await Promise.all(charts)).map((chart) => operatorPod(chart).priorityClassName);
  expect(classes).toEqual(['system-cluster-critical', 'high', 'own']);
});

describe('a distribution', () => {
  it.each([
    ['k3s', {}],
    ['k0s', { kubeletDir: '/var/lib/k0s/kubelet', flexDir: '/usr/libexec/k0s/kubelet-plugins/volume/exec' }],
    ['microk8s', { kubeletDir: '/var/snap/microk8s/common/var/lib/kubelet' }],
    ['rke2', { flexDir: '/var/lib/kubelet/volumeplugins' }],
    ['talos', { modulesDir: '/usr/lib/modules' }],
    ['gke', { flexDir: '/home/kubernetes/flexvolume' }],
    ['openshift', { flexDir: '/etc/kubernetes/kubelet-plugins/volume/exec', controllerUser: 'none' }],
  ])('such as %s changes only its own settings', async (distribution, settings) => {
    const [plain, chart] = await Promise.all([render({}), render({ distribution })]);
    expect(settingsOf(chart)).toEqual({ ...settingsOf(plain), ...settings });
  });

  it('gives way to the settings', async () => {
    const chart = await render({ distribution: 'k0s', settings: { kubeletDir: '/data/kubelet' } });
    expect(settingsOf(chart).kubeletDir).toBe('/data/kubelet');
  });

  it('admits every priority class that Hawser uses, on GKE', async () => {
    const chart = await render({ distribution: 'gke' });
    const { nodePriorityClass, controllerPriorityClass } = settingsOf(chart);
    const [{ values }] = chart.find('ResourceQuota').spec.scopeSelector.matchExpressions;
    expect(values).toEqual([nodePriorityClass, controllerPriorityClass]);
  });

  it('fixes no user id, and lets only node pods be privileged, on OpenShift', async () => {
    const chart = await render({ distribution: 'openshift' });
    expect(operatorPod(chart).securityContext).toEqual({ runAsNonRoot: true });
    const privileged = chart.all.filter(({ roleRef }) => roleRef?.name === 'system:openshift:scc:privileged');
    expect(privileged.flatMap(({ subjects }) => subjects.map(({ name }) => name))).toEqual(['hawser-node']);
    expect(chart.find('SecurityContextConstraints').users).toEqual(['system:serviceaccount:hawser-work:default']);
  });
});
