import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import backend from '@hawser/backend-local';
import { Mode, Status } from '@hawser/frontend-csi/client';
import { JobRunner, backgroundCall, createLogger } from '@hawser/sdk';
import { NODE_KEY, startEngine } from '@hawser/sdk/engine';
import { sleep } from '@hawser/sdk/util';
import { expect, it } from '@jest/globals';
import { overwrite } from '../store-contract.js';
import type { ChoresCluster } from './chores-cluster.js';
import { eventually, scratch } from './labs.js';

const MiB = 2 ** 20;
const volumeCapability = { mount: { fsType: 'ext4' }, accessMode: { mode: Mode.SINGLE_NODE_WRITER } };

/** What a cluster must do on every shared store. */
export function itServesManyNodes(cluster: () => ChoresCluster) {
  const soon = () => AbortSignal.timeout(20_000);
  const holds = () => cluster().store.list({ collection: 'holds' }, soon());
  const record = async (node: string) => (await cluster().store.get('nodes', node, soon()))?.value;
  const filesOf = (name: string) => readdirSync(join(cluster().members[name].dir, 'data'), { recursive: true }).sort();

  const create = async (name: string, node: string, controller = 'first') => {
    const { volume } = await cluster().members[controller].client.controller.createVolume({
      name,
      capacityRange: { requiredBytes: 32 * MiB },
      volumeCapabilities: [volumeCapability],
      accessibilityRequirements: { requisite: [{ segments: { [NODE_KEY]: node } }] },
    });
    const request = { volumeId: volume!.volumeId, stagingTargetPath: scratch(), volumeCapability };
    return {
      ...request,
      topology: volume!.accessibleTopology,
      stage: () => cluster().members[node].client.node.nodeStageVolume(request, { timeoutMs: 20_000 }),
      unstage: () => cluster().members[node].client.node.nodeUnstageVolume(request),
    };
  };

  it('lists the nodes with their pools', async () => {
    const list = async () => JSON.parse(await cluster().members.first.hawser('node', 'list', '-o', 'json'));
    const pools = [expect.objectContaining({ health: 'healthy' })];
    await eventually(async () =>
      expect(await list()).toMatchObject(['node1', 'node2'].map((name) => ({ name, pools }))),
    );
  });

  it("makes, snapshots, expands and deletes a node's volume from controllers elsewhere", async () => {
    const { first, second } = cluster().members;
    const others = () => ['first', 'second', 'node1'].map(filesOf);
    const before = others();
    const { volumeId, topology, stage, unstage } = await create('far', 'node2');
    expect(topology).toEqual([{ segments: { [NODE_KEY]: 'node2' } }]);
    const { snapshot } = await second.client.controller.createSnapshot({ name: 'then', sourceVolumeId: volumeId });
    const capacityRange = { requiredBytes: 64 * MiB };
    const grown = await second.client.controller.controllerExpandVolume({ volumeId, capacityRange });
    expect(grown.capacityBytes).toBe(64 * MiB);
    expect(others()).toEqual(before);

    await stage();
    await expect(first.client.controller.deleteVolume({ volumeId })).rejects.toThrow(/held by node node2/);
    await unstage();
    await first.client.controller.deleteVolume({ volumeId });
    await first.client.controller.deleteSnapshot({ snapshotId: snapshot!.snapshotId });
    expect((await second.client.controller.listVolumes()).entries).toEqual([]);
    expect(await cluster().store.list({ collection: 'tasks' }, soon())).toEqual([]);
  });

  it("lists and cancels another process's job", async () => {
    const { store, members } = cluster();
    const log = createLogger('silent');
    const engine = await startEngine({ backend, store, log, role: 'controller', node: 'third', dataDir: scratch() });
    const list = async () => JSON.parse(await members.first.hawser('job', 'list', '-o', 'json'));
    try {
      const outcome = engine
        .resolve(JobRunner)
        .run({ kind: 'free', subject: 'old' }, backgroundCall(log, AbortSignal.timeout(60_000)), (call) => {
          call.progress!(1, 4);
          return sleep(60_000, call.signal);
        })
        .catch(String);
      await eventually(async () =>
        expect(await list()).toMatchObject([{ node: 'third', doneBytes: 1, totalBytes: 4 }]),
      );
      await members.first.hawser('job', 'cancel', (await list())[0].id);
      expect(await outcome).toContain('was cancelled');
      await eventually(async () => expect(await list()).toEqual([]));
    } finally {
      await engine.stop();
    }
  });

  it.each(['cut', 'silence'] as const)('keeps, and unmounts, its volumes through an outage: %s', async (fault) => {
    const { link } = cluster().members.node1;
    const [mounted, waiting] = [await create(`mounted-${fault}`, 'node1'), await create(`waiting-${fault}`, 'node1')];
    const file = join(mounted.stagingTargetPath, 'file');
    await mounted.stage();
    link[fault]();
    try {
      const refused = expect(waiting.stage()).rejects.toMatchObject({
        code: Status.UNAVAILABLE,
        details: expect.stringMatching(/127\.0\.0\.1:\d+ cannot be reached/),
      });
      writeFileSync(file, 'written in the outage', { flush: true });
      await mounted.unstage();
      await refused;
      expect(readFileSync('/proc/self/mountinfo', 'utf8')).not.toContain(mounted.stagingTargetPath);
      expect(await holds()).toHaveLength(1);
    } finally {
      link.cut();
      link.restore();
    }
    await eventually(async () => expect(await holds()).toEqual([]), 40_000);
    await mounted.stage();
    expect(readFileSync(file, 'utf8')).toBe('written in the outage');
    await mounted.unstage();
  });

  it('refuses a hold from a newer Hawser, and leaves it as it is', async () => {
    const { store, members } = cluster();
    const { volumeId, stage, unstage } = await create('newer', 'node2');
    await stage();
    const [{ key }] = await holds();
    await unstage();
    const revision = await overwrite(store, 'holds', key, { version: 2, leases: {} });
    await expect(stage()).rejects.toThrow(/newer Hawser/);
    await expect(members.first.client.controller.deleteVolume({ volumeId })).rejects.toThrow(/newer Hawser/);
    expect(await store.delete('holds', key, revision, soon())).toBe(true);
  });

  it("restores a node's record that was edited or deleted", async () => {
    const { store } = cluster();
    const restored = () =>
      eventually(async () => expect(await record('node2')).toMatchObject({ pools: [{ health: 'healthy' }] }), 15_000);
    await eventually(async () => {
      expect(
        await overwrite(store, 'nodes', 'node2', { ...((await record('node2')) as object), pools: [] }),
      ).toBeDefined();
    });
    await restored();
    await eventually(async () => {
      const { revision } = (await store.get('nodes', 'node2', soon()))!;
      expect(await store.delete('nodes', 'node2', revision, soon())).toBe(true);
    });
    await restored();
  });

  /** Ends the leader while work is under way, and returns how long its successor took. */
  const replaceLeader = async (signal: NodeJS.Signals, meanwhile?: () => Promise<unknown>) => {
    const { members, leader, ledAt, beginChores } = cluster();
    const old = await leader();
    const finishChores = await beginChores(signal);
    const since = Date.now();
    await members[old].stop(signal);
    const [at] = await Promise.all([ledAt(old === 'first' ? 'second' : 'first', since), meanwhile?.()]);
    await finishChores();
    await cluster().start(old);
    process.stderr.write(`After ${signal}, another controller led in ${at - since} ms.\n`);
    return at - since;
  };

  it('replaces a stopped leader within 2 s, and loses no task', async () => {
    expect(await replaceLeader('SIGTERM')).toBeLessThan(2000);
  });

  it('replaces a killed leader within 20 s, and loses no task, though a node is killed with it', async () => {
    const killNode = async () => {
      await cluster().members.node1.stop('SIGKILL');
      await eventually(async () => expect(await record('node1')).toHaveProperty('stale'), 40_000);
      await cluster().start('node1');
      await eventually(async () => expect(await record('node1')).not.toHaveProperty('stale'), 20_000);
    };
    expect(await replaceLeader('SIGKILL', killNode)).toBeLessThan(20_000);
  });
}
