// The commands of docs/migrating.md, there and back under a writer, and those of docs/ceph.md for rights.
import { uptime } from 'node:os';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { commandsIn } from '../../code-blocks.js';
import { OLD_DRIVER, leftByCephCsi } from '../ceph-csi/kubernetes.js';
import { startStandIn } from '../ceph-csi/stand-in.js';
import { clustersOf } from '../ceph-csi/users.js';
import { BOTH } from '../ceph-users.js';
import { Acknowledgements, judge } from '../failover-history.js';
import { type Installed, reporting, startInstalled } from '../installed.js';
import { LAB_START_MS, eventually, install } from '../labs.js';
import { type Reader, installAsReader } from '../reader.js';
import { SNAPSHOT_CRDS } from '../snapshot-api.js';

const PAGE = 'migrating.md';

let lab: Installed;
let reader: Reader;
let acknowledgements: Acknowledgements;
let stopStandIn: () => Promise<void>;

const noted = reporting(() => lab);
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const step = (title: string, test: () => Promise<void>) => it(title, noted(test));
const follow = (heading: string) => reader.follow(PAGE, heading);
const holders = () => kubectl('get', 'volumeholds', '-o', 'jsonpath={.items[*].spec.holders[*].node}');

async function expectWriterOn(node: string) {
  const since = uptime();
  await eventually(() => acknowledgements.firstOn('db', node, since), 120_000);
  const acknowledged = acknowledgements.of('db');
  const read = (file: string) => eventually(() => kubectl('exec', 'db-0', '--', 'cat', `/data/${file}`));
  expect(await read('greeting')).toBe('db');
  expect(judge(acknowledged, await read('log'), []).lostWrites).toBe(0);
}

beforeAll(
  noted(async () => {
    await install('jq');
    lab = await startInstalled({ controllerFlags: '--pvclaimbinder-sync-period=1s', bare: true });
    acknowledgements = new Acknowledgements(lab.kube.dir);
    await lab.kube.apply(...SNAPSHOT_CRDS);
    const old = await leftByCephCsi({ ...lab, follow: () => undefined });
    stopStandIn = await startStandIn(lab, clustersOf(lab.ceph, [{ clusterID: 'default' }]));
    reader = await installAsReader(lab);
    await kubectl('cordon', 'node2');
    await old.statefulSet('db');
    await expectWriterOn('node1');
    await kubectl('uncordon', 'node2');
  }),
  LAB_START_MS,
);

afterAll(async () => {
  acknowledgements?.stop();
  await stopStandIn?.();
  await lab?.stop();
}, 120_000);

describe('migrating', () => {
  step('installs Hawser beside the old driver, and reports that all is ready', async () => {
    await follow('Name the old driver');
    await follow('1. Install Hawser beside it');
    await reader.follow('ceph.md', 'For RBD alone', '###');
    await reader.follow('ceph.md', 'Give the keys to Hawser', '###');
    const report = await follow('2. Ask for the report');
    expect(report).toMatch(/^StorageClass +csi-rbd-sc +yes /m);
    expect(report).toMatch(/^PersistentVolume +pvc-\S+ +yes /m);
    expect(report).toContain(`Next step: Stop the controller of ${OLD_DRIVER}.`);
  });

  step('swaps the controllers, while the old plugin keeps the volume', async () => {
    await follow('3. Stop the old controller');
    expect(await follow("4. Start Hawser's")).toContain(`Hawser now serves the objects of ${OLD_DRIVER}`);
    await expectWriterOn('node1');
    expect(await holders()).toBe('');
  });

  step('switches the nodes', async () => {
    const [once, ...forEachNode] = commandsIn(PAGE, '5. Switch one node at a time');
    await reader.paste([once]);
    for (const node of ['node2', 'node1']) await reader.paste([`NODE=${node}`, ...forEachNode]);
    await expectWriterOn('node2');
    expect(await holders()).toBe('node2');
  });

  step('has nothing left to do, and lets the volume fail over', async () => {
    expect(await reader.paste(['CLAIM=db', ...commandsIn(PAGE, '6. Afterwards')])).toContain('Next step: None');
    const show = `hawser volume show "$(kubectl get pv "$PV" -o jsonpath='{.spec.csi.volumeHandle}')"`;
    await eventually(async () => expect(await reader.paste([show])).toMatch(/^Failover:? +auto$/m), 30_000, 2000);
    expect((await lab.kube.get('volumesnapshotclass', 'hawser-ceph')).driver).toBe('ceph.hawser.dev');
  });

  step('takes the way back', async () => {
    const [once, ...forEachNode] = commandsIn(PAGE, 'The way back');
    await reader.paste([once]);
    expect(await kubectl('get', 'storagebackends')).toContain('GivingBack');
    for (const node of ['node1', 'node2']) await reader.paste([`NODE=${node}`, ...forEachNode]);
    await expectWriterOn('node1');
    expect(await holders()).toBe('');
    await lab.ready('ceph');
  });
});

describe("Ceph's rights", () => {
  const capsOf = async (user: string) =>
    JSON.parse(await reader.paste([`ceph auth get client.${user} -f json`]))[0].caps;

  step('makes one user for both roles', async () => {
    await reader.follow('ceph.md', 'One user for both roles', '###');
    expect(await capsOf('hawser')).toEqual(BOTH);
  });

  step('adds rights, and keeps the others', async () => {
    await reader.follow('ceph.md', 'Add a right later', '###');
    const journal = 'pool=cephfs.cephfs.meta namespace=csi';
    expect(await capsOf('hawser-controller')).toEqual({
      mon: 'profile rbd, allow command "osd blocklist", allow rw',
      osd: `profile rbd pool=rbd, profile rbd pool=fast, profile rbd, allow rw ${journal}`,
    });
    expect((await capsOf('hawser-node')).osd).toBe(`profile rbd pool=rbd, profile rbd pool=fast, allow r ${journal}`);
  });
});
