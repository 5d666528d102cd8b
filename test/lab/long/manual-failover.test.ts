// The commands of docs/setting-up-failover.md, with the chart's defaults.
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { commandsIn } from '../../code-blocks.js';
import { writerOf } from '../failover-workload.js';
import { cutPower } from '../installed-failover.js';
import { type Installed, claim, reporting, startInstalled, storageClass } from '../installed.js';
import { LAB_START_MS, eventually } from '../labs.js';
import { type Reader, installAsReader } from '../reader.js';
import { addEmptyModules } from '../real-node.js';

const PAGE = 'setting-up-failover.md';
const CLUSTERS = JSON.stringify([{ clusterID: 'main', monitors: ['10.77.0.1:3300'] }]);
const [TAINT, UNTAINT] = commandsIn(PAGE, 'Move a pod that stayed behind');

let lab: Installed;
let reader: Reader;
let lost: string;
let other: string;

const noted = reporting(() => lab);
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const step = (title: string, test: () => Promise<void>) => it(title, noted(test));
const follow = (heading: string) => reader.follow(PAGE, heading);
const soon = (check: () => Promise<void>) => eventually(check, 90_000, 1000);
const runsOn = (pod: string, nodeName: string) =>
  soon(async () =>
    expect(await lab.kube.get('pod', pod)).toMatchObject({ spec: { nodeName }, status: { phase: 'Running' } }),
  );

beforeAll(
  noted(async () => {
    lab = await startInstalled({ controllerFlags: '--pvclaimbinder-sync-period=1s', bare: true });
    reader = await installAsReader(lab);
    const list = `--from-literal=config.json=${CLUSTERS}`;
    await kubectl('-n', 'hawser', 'create', 'configmap', 'hawser-ceph-clusters', list);
    await reader.follow('ceph.md', 'For RBD alone', '###');
    await reader.follow('ceph.md', 'Give the keys to Hawser', '###');
    await lab.ready('ceph');
  }),
  LAB_START_MS,
);

afterAll(async () => {
  await lab?.stop();
}, 120_000);

step('checks the cluster', async () => {
  const printed = await follow('1. Check the cluster');
  expect(printed).toMatch(/^ok +failover: Controllers are ready on the nodes node1, node2\.$/m);
  expect(printed).toMatch(/^ok +probes: They get through to every ready node, of which there are 2\.$/m);
});

step('creates a class and a pod', async () => {
  const [, commands] = commandsIn(PAGE, '2. Create a class and a pod');
  [, lost] = /The pod writes on (node\d)\.$/.exec(await reader.paste(['CLUSTER=main POOL=rbd', commands]));
  other = lost === 'node1' ? 'node2' : 'node1';
  await runsOn('drill-0', lost);
});

step('finds a claim that would stay behind', async () => {
  await kubectl('cordon', other);
  const plain = storageClass('plain', 'ceph.hawser.dev', { pool: 'rbd' });
  await lab.kube.apply(plain, claim('stays', 'plain', {}, '32Mi'), writerOf('stays'));
  await runsOn('stays-0', lost);
  await kubectl('uncordon', other);
  const printed = await follow('Find the claims that would stay behind');
  expect(printed).toMatch(/^default +data-drill-0 +auto$/m);
  expect(printed).toMatch(/^default +stays +<none>$/m);
});

step('finds the pod and its data on the other node after a power cut', async () => {
  await cutPower(lab, lost);
  const printed = await follow("3. Cut the node's power");
  expect(printed).toMatch(new RegExp(`^pod/drill-0\n[\\d:]{8} ${lost}\n[\\d:]{8} ${other}\n`));
  for (const reason of ['FailoverStarted', 'Fencing', 'Fenced']) expect(printed).toContain(` ${reason} `);
});

step('moves the pod that stayed behind', async () => {
  await soon(async () => expect(await kubectl('events', '--for=pod/stays-0')).toContain('FailoverSkipped'));
  await runsOn('stays-0', lost);
  await reader.paste([TAINT]);
  await runsOn('stays-0', other);
});

step('brings the node back', async () => {
  await lab.kube.boot(lost);
  await addEmptyModules(lab.kube, [lost]);
  await reader.paste([UNTAINT]);
  await follow('4. Bring the node back');
  expect(await kubectl('get', 'volumeholds', '-o', 'jsonpath={.items[*].spec.holders[*].node}')).toBe(
    `${other} ${other}`,
  );
  await runsOn('drill-0', other);
});

step('cleans up', async () => {
  await follow('5. Clean up');
  await soon(async () =>
    expect(await kubectl('get', 'pv', '-o', 'jsonpath={.items[*].spec.claimRef.name}')).toBe('stays'),
  );
});
