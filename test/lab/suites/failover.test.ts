import { uptime } from 'node:os';
import { setTimeout as wait } from 'node:timers/promises';
import { beforeAll, describe, expect, it } from '@jest/globals';
import { TAINT, otherThan } from '../failover-cluster.js';
import { OLD_DRIVER, leftByCephCsi } from '../ceph-csi/kubernetes.js';
import { SOUND, useCluster } from './failover/rig.js';

const { cluster, allWriteOn, holdersOf, blocklist, deployOn } = useCluster(`--take-over=${OLD_DRIVER}`);
const reasons = async () => (await cluster.kube.get('events')).items.map(({ reason }) => reason);

describe("a StatefulSet with a PV of ceph-csi's", () => {
  it("starts with its data, and its deletion leaves none of ceph-csi's records", async () => {
    const old = await leftByCephCsi(cluster);
    const { name } = await old.statefulSet('inherited');
    await cluster.soon(async () => expect(await old.greetingOf('inherited')).toBe('inherited'));
    await cluster.retire('inherited');
    await cluster.kube.kubectl('delete', 'pvc', 'inherited');
    await cluster.kube.kubectl('wait', '--for=delete', `pv/${name}`, '--timeout=60s');
    expect(await old.leftovers()).toEqual([]);
  });
});

describe('a lost node', () => {
  beforeAll(() => deployOn('node1', { csi: {}, flex: { flex: true }, manual: { failover: 'manual' } }));

  it('whose link is cut loses what opted in, then a force-deleted pod, and cleans up when it is back', async () => {
    const { kube, soon } = cluster;
    const mend = await cluster.cutLink('node1');
    await allWriteOn('node2', 'csi', 'flex');
    expect(await holdersOf('manual')).toMatchObject([{ node: 'node1', state: 'held' }]);
    expect((await kube.get('node', 'node1')).spec.taints).toContainEqual({ key: TAINT, effect: 'NoSchedule' });
    expect(await cluster.drivers.cp.hawser('volume', 'show', 'csi')).toMatch(
      /node1 is silent[^]*Fenced client[^]*Deleted pod/,
    );

    await kube.kubectl('delete', 'pod', 'manual-0', '--force', '--wait=false');
    await allWriteOn('node2', 'manual');
    const clients = (await cluster.holders()).filter(({ node }) => node === 'node1').map(({ client }) => client);
    const isListed = (list: string) => clients.map((client) => list.includes(client));
    expect(isListed(await blocklist())).toEqual([true, true, true]);

    await mend();
    await cluster.recovered('node1');
    expect(isListed(await blocklist())).toEqual([false, false, false]);
    const steps = [
      'FailoverStarted',
      'Fencing',
      'Fenced',
      'FailedOver',
      'FailoverSkipped',
      'Unfenced',
      'NodeRecovered',
    ];
    await soon(async () => expect(await reasons()).toEqual(expect.arrayContaining(steps)), 10_000);
  });

  it('that writes on, cut off from the API server, is replaced only once the monitor is back to fence it', async () => {
    const { kube, soon } = cluster;
    const [lost, cutAt] = [cluster.nodeOf('csi'), uptime()];
    const mend = await cluster.cutFromApi(lost);
    const wakeMonitor = await cluster.freeze('cp', 'ceph-mon');
    await kube.kubectl('taint', 'node', lost, 'node.kubernetes.io/out-of-service=nodeshutdown:NoExecute');
    await soon(async () => expect(await holdersOf('manual')).toMatchObject([{ state: 'revoking' }]));
    const restartController = await cluster.kill('cp');
    await kube.kubectl('delete', 'pod', 'csi-0', '--force', '--wait=false');
    await restartController();
    await wait(5000);
    await allWriteOn(lost, 'csi', 'flex', 'manual');
    expect(cluster.acknowledged('csi').filter(({ node, began }) => began > cutAt && node !== lost)).toEqual([]);

    await wakeMonitor();
    await allWriteOn(otherThan(lost), 'csi', 'flex', 'manual');
    await kube.kubectl('taint', 'node', lost, 'node.kubernetes.io/out-of-service-');
    await mend();
    await cluster.recovered(lost);
  });

  it('has lost no acknowledged write, landed none after a fence, and left clean filesystems', async () => {
    const verdicts = await Promise.all(['csi', 'flex', 'manual'].map(cluster.retire));
    expect(verdicts).toEqual(Array(3).fill({ ...SOUND, fences: 2 }));
  });
});

describe('a node that loses its power', () => {
  it('recovers its own holds after a reboot, and loses them all when its Node is deleted', async () => {
    await deployOn('node1', { moving: {}, staying: { failover: 'manual' } });
    const reboot = await cluster.halt('node1');
    await allWriteOn('node2', 'moving');
    await reboot();
    await cluster.recovered('node1');
    await allWriteOn('node1', 'staying');

    const rejoin = await cluster.halt('node1');
    await cluster.kube.kubectl('delete', 'node', 'node1');
    await allWriteOn('node2', 'staying');
    await rejoin();
    await cluster.recovered('node1');
    expect(await blocklist()).not.toContain('10.77.0.11');
    expect(await Promise.all(['moving', 'staying'].map(cluster.retire))).toEqual(
      Array(2).fill({ ...SOUND, fences: 1 }),
    );
  });
});

describe('the checker', () => {
  it('fails when the fence is taken away from a client that lives', async () => {
    await deployOn('node1', { unfenced: {} });
    const mendLink = await cluster.cutLink('node1');
    const mendApi = await cluster.cutFromApi('node1');
    await cluster.kube.kubectl('taint', 'node', 'node1', 'node.kubernetes.io/out-of-service=nodeshutdown:NoExecute');
    await allWriteOn('node2', 'unfenced');
    await cluster.ceph.run(['ceph', 'osd', 'blocklist', 'clear']);
    await mendLink();
    await allWriteOn('node1', 'unfenced');
    await cluster.kube.kubectl('taint', 'node', 'node1', 'node.kubernetes.io/out-of-service-');
    await mendApi();
    const { lostWrites, writesAfterFence } = await cluster.retire('unfenced');
    expect([lostWrites > 0, writesAfterFence > 0]).toEqual([true, true]);
  });
});
