import { uptime } from 'node:os';
import { setTimeout as wait } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { type FailoverCluster, TAINT, otherThan, startFailoverCluster } from '../failover-cluster.js';
import { restartApiServer } from '../kube-access.js';
import { LAB_START_MS } from '../labs.js';

/** Longer than the grace period. */
const SILENCE_MS = 18_000;
const SOUND = { lostWrites: 0, writesAfterFence: 0, clean: true };

let cluster: FailoverCluster;

beforeAll(async () => void (cluster = await startFailoverCluster()), LAB_START_MS);
afterEach(() => cluster?.repairAll());
afterAll(() => cluster?.stop());

const allWriteOn = (node: string, ...names: string[]) => Promise.all(names.map((name) => cluster.writesOn(name, node)));
const reasons = async () => (await cluster.kube.get('events')).items.map(({ reason }) => reason);
const holdersOf = async (name: string, asking?: string) =>
  (await cluster.holders(asking)).filter(({ handle }) => handle === cluster.handleOf(name));
const blocklist = async () => (await cluster.ceph.run(['ceph', 'osd', 'blocklist', 'ls'])).stdout;

function deployOn(node: string, workloads: Record<string, object>) {
  return cluster.onlyOn(node, async () => {
    await Promise.all(Object.entries(workloads).map(([name, options]) => cluster.deploy(name, options)));
    await allWriteOn(node, ...Object.keys(workloads));
  });
}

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

describe('a stalled node', () => {
  it('is failed over while frozen, or between mapping a volume and recording its client, and does no harm later', async () => {
    await deployOn('node1', { frozen: {} });
    const mend = await cluster.cutWhileMapping('node1');
    await cluster.onlyOn('node1', async () => {
      await cluster.deploy('mapping');
      await cluster.soon(
        async () => expect((await cluster.kube.on('node1', ['iptables', '-S', 'OUTPUT'])).stdout).toContain('443'),
        30_000,
        100,
      );
    });
    const thaw = await cluster.freeze('node1');
    await allWriteOn('node2', 'frozen', 'mapping');
    expect(cluster.logged().map(({ msg }) => msg)).toContain('Node node1 never got to write.');
    await thaw();
    await mend();
    await cluster.recovered('node1');
    expect(await Promise.all(['frozen', 'mapping'].map(cluster.retire))).toMatchObject([SOUND, SOUND]);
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

describe('a controller that is killed between any two steps', () => {
  it('is followed by one that takes the next, while the lost node writes on for as long as it can', async () => {
    await deployOn('node1', { stepwise: {} });
    const [{ client }] = await holdersOf('stepwise');
    const restartController = await cluster.kill('cp');
    const mend = await cluster.cutFromApi('node1');
    const step = async (when: 'before' | 'after') => {
      const change = await cluster.takeOneStep(when);
      const states = (await holdersOf('stepwise', 'node2')).map(({ node, state }) => `${node} ${state}`);
      return [change, states[0], (await blocklist()).includes(client) ? 'blocklisted' : 'free to write'];
    };

    expect(await step('after')).toEqual(['after PATCH nodes', 'node1 held', 'free to write']);
    expect(await step('after')).toEqual(['after DELETE pods', 'node1 held', 'free to write']);
    expect(await step('after')).toEqual(['after PUT volumeholds', 'node1 revoking', 'free to write']);
    await allWriteOn('node1', 'stepwise');
    expect(await step('before')).toEqual(['before PUT volumeholds', 'node1 revoking', 'blocklisted']);
    cluster.noteFence('stepwise', 'node1');
    expect(await step('after')).toEqual(['after PUT volumeholds', 'node1 fenced', 'blocklisted']);
    expect(await step('after')).toEqual(['after DELETE pods', 'node1 fenced', 'blocklisted']);
    await allWriteOn('node2', 'stepwise');
    await mend();
    expect(await step('after')).toEqual(['after PATCH nodes', 'node2 held', 'free to write']);

    await restartController();
    await cluster.recovered('node1');
    expect(await cluster.retire('stepwise')).toEqual({ ...SOUND, fences: 1 });
  });
});

describe('a false alarm', () => {
  it('moves nothing: an agent, a kubelet or the controller away, then the API server, with every node cut off', async () => {
    await deployOn('node1', { steady: {} });
    await deployOn('node2', { calm: {} });
    const alarms = () => cluster.logged().filter(({ reason }) => reason === 'FailoverStarted');
    const [before, earlier] = [await cluster.holders(), alarms()];
    await (
      await cluster.kill('cp')
    )();
    await Promise.all([cluster.kill('node1'), cluster.freeze('node2', 'kubelet')]);
    await wait(SILENCE_MS);
    await cluster.repairAll();

    await Promise.all(['node1', 'node2'].map(cluster.cutFromApi));
    await wait(SILENCE_MS);
    await Promise.all([restartApiServer(cluster.kube), cluster.repairAll()]);
    await wait(SILENCE_MS);
    await Promise.all([allWriteOn('node1', 'steady'), allWriteOn('node2', 'calm')]);
    expect(await cluster.holders()).toEqual(before);
    expect(alarms()).toEqual(earlier);
    expect(await Promise.all(['steady', 'calm'].map(cluster.retire))).toEqual(Array(2).fill({ ...SOUND, fences: 0 }));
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
