// What looks like a lost node and is none, on the installed chart with its defaults. TIMES=1 tries each only once.
import { uptime } from 'node:os';
import { setTimeout as wait } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { type InstalledFailover, deployFailover } from '../installed-failover.js';
import { type Installed, reporting, startInstalled } from '../installed.js';
import { LAB_START_MS, eventually } from '../labs.js';
import { saturate } from '../processes.js';
import { startSecondApiServer } from '../second-api-server.js';

const TIMES = Number(process.env.TIMES ?? 10);
const NODES = ['node1', 'node2'];
const CONTROLLERS = 'app.kubernetes.io/component=controller';

/** Longer than the 15 s that a node gets without probes, and than a new controller takes to trust its probes. */
const SILENCE_MS = 17_000;

let lab: Installed;
let cluster: InstalledFailover;
let secondApi: Awaited<ReturnType<typeof startSecondApiServer>>;
let before: Awaited<ReturnType<typeof placement>>;

const noted = reporting(() => lab);
const inHawser = (...args: string[]) => lab.kube.kubectl('-n', 'hawser', ...args);
const placement = async () =>
  (await lab.read('/api/v1/namespaces/default/pods')).items.map(({ metadata, spec }) => [
    spec.nodeName,
    metadata.uid,
    metadata.deletionTimestamp,
  ]);
const lease = async (namespace: string, name: string) =>
  (await lab.read(`/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/${name}`)).spec.renewTime;
const agentOf = (node: string) => lease('hawser', `hawser-ceph.node.${node}`);
const kubeletOf = (node: string) => lease('kube-node-lease', node);
const heartbeatsOf = (node: string) => Promise.all([agentOf(node), kubeletOf(node)]);

async function roll(...workloads: string[]) {
  await inHawser('rollout', 'restart', ...workloads);
  await inHawser('rollout', 'status', ...workloads, '--timeout=150s');
}

/** After each time, the node must be heard again, and every pod must be where it was. */
const movesNothing = (alarm: (time: number) => Promise<string>) =>
  noted(async () => {
    for (let time = 0; time < TIMES; time++) {
      const node = await alarm(time);
      const last = await agentOf(node);
      await eventually(async () => expect(await agentOf(node)).not.toBe(last), 60_000, 500);
      expect(await placement()).toEqual(before);
    }
    await Promise.all(NODES.map((node) => cluster.writesOn(`on-${node}`, node)));
    const { items } = await lab.read('/api/v1/events?fieldSelector=reason=FailoverStarted');
    expect(items).toEqual([]);
  });

beforeAll(
  noted(async () => {
    lab = await startInstalled({
      controllerFlags: '--pvclaimbinder-sync-period=1s',
      settings: { controllerReplicas: undefined },
    });
    secondApi = await startSecondApiServer(lab.kube);
    cluster = await deployFailover(lab);
    for (const node of NODES) await cluster.startWriters(node, [`on-${node}`]);
    before = await placement();
    await wait(SILENCE_MS);
  }),
  LAB_START_MS,
);

afterAll(async () => {
  cluster?.stop();
  await lab?.stop();
}, 120_000);

describe(`no pod is moved, in ${TIMES} times each,`, () => {
  it(
    'when a link drops for 2 s',
    movesNothing(async (time) => {
      const node = NODES[time % 2];
      // The worst case is a drop that begins just before a heartbeat, so they begin at every point between two.
      await wait((time * 3000) / TIMES);
      await lab.kube.on('cp', ['sh', '-ec', `ip link set ${node} down; sleep 2; ip link set ${node} up`]);
      return node;
    }),
  );

  it(
    "when a node's CPU is saturated",
    movesNothing(async () => {
      const repair = saturate(lab.kube, 'node2');
      await wait(SILENCE_MS).finally(repair);
      return 'node2';
    }),
  );

  it.each([
    ['paused', 'pause'],
    ['cut off', 'cutOff'],
  ])('when one of two API servers is %s', (_name, fault) =>
    movesNothing(async () => {
      const repair = await secondApi[fault]();
      const last = await heartbeatsOf('node1');
      await wait(SILENCE_MS);
      expect(await heartbeatsOf('node1').finally(repair)).toEqual(last);
      // Or several outages would add up to one that outlasts Kubernetes's patience with kubelet.
      await eventually(async () => expect(await kubeletOf('node1')).not.toBe(last[1]), 60_000, 500);
      return 'node1';
    })(),
  );

  it(
    'when the driver is rolled',
    movesNothing(async () => {
      await roll('ds/hawser-ceph-node', 'deploy/hawser-ceph-controller');
      return 'node1';
    }),
  );
});

describe('where the probes are firewalled', () => {
  it(
    'the doctor says so, and 15 s of silence decide',
    noted(async () => {
      const { port } = (await lab.kube.get('storagenode', 'ceph.node1')).spec.probe;
      const rule = `INPUT -s 10.77.0.12,10.78.2.0/24 -p tcp -m multiport --dports ${port},10250 -j DROP`;
      await lab.kube.on('node1', ['sh', '-ec', `iptables -w -A ${rule}`]);
      // A controller that has reached the node before takes a minute to learn of the firewall.
      await roll('deploy/hawser-ceph-controller');
      const settled = wait(SILENCE_MS);
      const onNode2 = ['--field-selector=spec.nodeName=node2', '-o', 'name'];
      const findings = await eventually(async () => {
        const controller = await inHawser('get', 'pod', '-l', CONTROLLERS, ...onNode2);
        return JSON.parse(await inHawser('exec', controller, '--', 'hawser', 'doctor', '-o', 'json'));
      });
      expect(findings.filter(({ check }) => check === 'probes')).toMatchObject([
        { status: 'warning', detail: expect.stringMatching(/cannot reach the agent on node1/) },
      ]);
      await settled;

      const cutAt = uptime();
      const repair = await secondApi.pause();
      await cluster.writesOn('on-node1', 'node2', cutAt).finally(repair);
      const lines = await cluster.logged();
      // The node's last heartbeat may have come 3 s before.
      expect(lines.find(({ reason }) => reason === 'FailoverStarted').at - cutAt).toBeGreaterThan(11);
      expect(await cluster.judge('on-node1', lines)).toMatchObject({
        lostWrites: 0,
        writesAfterFence: 0,
        fences: [{}],
      });
    }),
  );
});
