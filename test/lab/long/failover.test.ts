import { setTimeout as wait } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { restartApiServer } from '../kube-access.js';
import { SOUND, useCluster } from '../suites/failover/rig.js';

/** Longer than the grace period. */
const SILENCE_MS = 18_000;

// With a grace period set, silence alone decides, although these nodes answer probes.
const { cluster, allWriteOn, holdersOf, blocklist, deployOn } = useCluster('--failover-grace=15');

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
