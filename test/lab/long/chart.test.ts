// The example of docs/chart.md, from `helm install` through day two.
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { codeBlocks } from '../../code-blocks.js';
import { render } from '../chart.js';
import { CHART, IMAGE, type Installed, claim, pod, reporting, startInstalled } from '../installed.js';
import { LAB_START_MS, eventually } from '../labs.js';
import { startPrometheus } from '../prometheus.js';
import { RELEASE, buildRelease } from '../release.js';

let lab: Installed;
let example: string;

const noted = reporting(() => lab);
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const soon = <T>(check: () => Promise<T>, limitMs = 60_000) => eventually(check, limitMs, 1500);
const helm = async (...args: string[]) => (await lab.kube.on('cp', ['helm', ...args], { input: example })).stdout;
// The lab's machines have no kernel modules.
const withExample = (verb: string, ...flags: string[]) =>
  helm(verb, 'hawser', CHART, '-n', 'hawser', '-f', '-', '--set=settings.modulesDir=none', ...flags);
const ready = () => Promise.all(['local', 'ceph'].map(lab.ready));

/** Starts a pod on a new claim of each class, which writes the pod's name to each. */
async function startWriter(name: string, classes: string[]) {
  const claims = classes.map((kind) => claim(`${name}-${kind}`, kind, {}, '32Mi'));
  const names = claims.map(({ metadata }) => metadata.name);
  await lab.kube.apply(...claims, pod(name, names));
  await kubectl('wait', '--for=condition=Ready', `pod/${name}`, '--timeout=100s');
  await kubectl(
    'exec',
    name,
    '--',
    'sh',
    '-ec',
    `for at in ${names.join(' ')}; do echo ${name} >/$at/name; sync /$at/name; done`,
  );
}

beforeAll(
  noted(async () => {
    lab = await startInstalled({ bare: true, cephFs: true });
    example = lab
      .withKeys(codeBlocks('chart.md', 'yaml')[0])
      .replace(/^image: .*/, `image: ${IMAGE}`)
      .replace('192.0.2.1', '10.77.0.1');
    const notes = await withExample('install', '--create-namespace');
    expect(notes).toContain('storagebackend ceph local');
    expect(notes).not.toContain('kubectl label');
    await ready();
    await startWriter('first', ['local', 'ceph']);
  }),
  LAB_START_MS,
);

afterAll(async () => {
  await lab?.stop();
}, 120_000);

it(
  'labels both namespaces for Pod Security',
  noted(async () => {
    const { items } = await lab.kube.get('namespaces', 'hawser', 'hawser-work');
    const levels = items.map(({ metadata }) => metadata.labels['pod-security.kubernetes.io/enforce']);
    expect(levels).toEqual(['privileged', 'baseline']);
  }),
);

describe('Prometheus', () => {
  let prometheus: Awaited<ReturnType<typeof startPrometheus>>;
  let rules;

  beforeAll(async () => {
    const { find } = await render(codeBlocks('monitoring.md', 'yaml')[0]);
    [{ rules }] = find('PrometheusRule').spec.groups;
    // suites/alerts.test.ts checks how long each alert waits.
    const groups = [{ name: 'hawser', rules: rules.map((rule) => ({ ...rule, for: undefined })) }];
    prometheus = await startPrometheus(lab.kube, find('PodMonitor'), groups);
  }, LAB_START_MS);

  afterAll(() => prometheus?.stop());

  it(
    'scrapes every driver pod, and knows its node',
    noted(() =>
      soon(async () => {
        const { items } = await lab.kube.get('pods', '-n', 'hawser', '-l', 'hawser.dev/backend');
        const targets = (await prometheus.query('up == 1')).map(({ pod, node }) => `${pod} ${node}`);
        expect(targets.sort()).toEqual(items.map(({ metadata, spec }) => `${metadata.name} ${spec.nodeName}`).sort());
        expect(await prometheus.query('up == 0')).toEqual([]);
      }),
    ),
  );

  it(
    "has each alert's series, with the labels that its text names",
    noted(() =>
      soon(async () => {
        const lacking = [];
        for (const { alert, expr, annotations } of rules) {
          // Every value passes, and any outcome stands for the failures that a healthy driver has not had.
          const always = expr.replace(/(==|<|>) [\d.]+/g, '!= -1').replace(/outcome=~"[^"]*"/, 'outcome=~".+"');
          const named = JSON.stringify(annotations).match(/(?<=\$labels\.)\w+/g);
          const series = await prometheus.query(always);
          if (!series.some((labels) => named.every((label) => label in labels))) lacking.push({ alert, series });
        }
        expect(lacking).toEqual([]);
      }, 30_000),
    ),
  );

  it(
    'alerts while the controllers have only one node',
    noted(async () => {
      const alerts = async () =>
        (await prometheus.alerts()).filter(({ labels }) => labels.alertname === 'HawserControllersNotApart');
      await soon(async () => expect(await alerts()).toEqual([]));
      await kubectl('cordon', 'node2');
      try {
        const controllers = '--selector=hawser.dev/backend=ceph,app.kubernetes.io/component=controller';
        await kubectl('delete', 'pods', '-n', 'hawser', controllers, '--field-selector=spec.nodeName=node2');
        const summary = 'The ceph back end has ready controllers on fewer than two nodes.';
        await soon(async () => expect(await alerts()).toMatchObject([{ state: 'firing', annotations: { summary } }]));
      } finally {
        await kubectl('uncordon', 'node2');
      }
      await soon(async () => expect(await alerts()).toEqual([]));
    }),
  );
});

it(
  'takes over a ConfigMap that the operator made, but only when told to',
  noted(async () => {
    const mapping = [{ clusterIDMapping: { west: 'main' } }];
    const flag = `--set-json=cephClusterMapping=${JSON.stringify(mapping)}`;
    await expect(withExample('upgrade', flag)).rejects.toThrow(
      'exists and cannot be imported into the current release',
    );
    await withExample('upgrade', flag, '--take-ownership', '--force-conflicts');
    const { data } = await lab.kube.get('configmap', '-n', 'hawser', 'hawser-ceph-cluster-mapping');
    expect(JSON.parse(data['cluster-mapping.json'])).toEqual(mapping);
  }),
);

it(
  'comes through an uninstall and an install under a pod',
  noted(async () => {
    const identities = async () => {
      const kept = [
        'storagebackend/local',
        'storagebackend/ceph',
        'secret/ceph-node',
        'configmap/hawser-ceph-clusters',
      ];
      const { items } = await lab.kube.get('-n', 'hawser', ...kept, 'namespace/hawser', 'namespace/hawser-work');
      return items.map(({ metadata: { uid, deletionTimestamp } }) => ({ uid, deletionTimestamp }));
    };
    const before = await identities();
    await helm('uninstall', 'hawser', '-n', 'hawser');
    await kubectl('exec', 'first', '--', 'sh', '-ec', 'echo uninstalled >>/first-ceph/name; sync /first-ceph/name');
    await lab.reinstalling(() => withExample('install', '--create-namespace'));
    expect(await identities()).toEqual(before);
    await startWriter('second', ['local', 'ceph']);
    expect(await kubectl('exec', 'first', '--', 'cat', '/first-local/name', '/first-ceph/name')).toBe(
      'first\nfirst\nuninstalled',
    );
  }),
);

it(
  'provisions from another work namespace, which somebody else made',
  noted(async () => {
    await kubectl('create', 'namespace', 'elsewhere');
    await withExample('upgrade', '--set=settings.workNamespace=elsewhere');
    await soon(async () => {
      const controllers = '--selector=hawser.dev/backend=local,app.kubernetes.io/component=controller';
      const { items } = await lab.kube.get('pods', '-n', 'hawser', controllers);
      const variables = items.flatMap(({ spec }) => spec.containers[0].env);
      const namespaces = variables.filter(({ name }) => name === 'HAWSER_WORK_NAMESPACE').map(({ value }) => value);
      expect(new Set(namespaces)).toEqual(new Set(['elsewhere']));
    }, 90_000);
    await startWriter('third', ['local']);
  }),
);

it(
  'upgrades from the released chart with --reuse-values',
  noted(async () => {
    await buildRelease();
    // A cluster takes one installation. With no replica, this one leaves the drivers of the last alone.
    await helm('uninstall', 'hawser', '-n', 'hawser');
    const values = [`--set=image=${IMAGE},operator.replicas=0,settings.logLevel=debug`];
    await helm('install', 'hawser', join(RELEASE, 'deploy/chart'), '-n', 'old', '--create-namespace', ...values);
    expect(await helm('upgrade', 'hawser', CHART, '-n', 'old', '--reuse-values')).toContain('kubectl label');
    const { spec } = (await lab.kube.get('deployment', '-n', 'old', 'hawser-operator')).spec.template;
    expect(spec).toMatchObject({ priorityClassName: 'system-cluster-critical', containers: [{ image: IMAGE }] });
    expect((await lab.kube.get('configmap', '-n', 'old', 'hawser-operator')).data).toEqual({ logLevel: 'debug' });
    expect(await helm('uninstall', 'hawser', '-n', 'old')).toContain('[Namespace] old-work');
  }),
);
