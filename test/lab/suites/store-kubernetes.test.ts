import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { describeStore } from '../../store-contract.js';
import { type ChoresCluster, startChoresCluster } from '../chores-cluster.js';
import { installCrds, restartApiServer, serveOn } from '../kube-access.js';
import { describeKubeClient } from '../kube-client.js';
import { type KubeLab, LAB_START_MS, REPO, eventually, startKube } from '../labs.js';
import { itServesManyNodes } from '../many-nodes.js';
import { describeNodeRights } from '../node-rights.js';
import { serve } from '../serve.js';
import { kubePath, twoClients } from '../shared-stores.js';
import { OUTAGES, missChanges } from '../store-outages.js';

let kube: KubeLab;
const reach = () => kubePath(kube);

beforeAll(async () => {
  kube = await startKube();
  await installCrds(kube);
  // The first path sets up what the others share.
  (await reach()).link.close();
}, LAB_START_MS);
afterAll(() => kube.stop());

describeStore('Kubernetes', async () => twoClients(await reach()));
describeKubeClient(() => kube);

describe('outages', () => {
  it.concurrent.each(OUTAGES)('%s', (_name, play) => play(reach));
});

describe('a cluster on Kubernetes', () => {
  let cluster: ChoresCluster;
  beforeAll(async () => void (cluster = await startChoresCluster(reach)), LAB_START_MS);
  afterAll(() => cluster.stop());

  itServesManyNodes(() => cluster);

  it('shows holds, nodes and placements to kubectl, from any namespace', async () => {
    await kube.kubectl('create', 'namespace', 'elsewhere');
    const served = await serveOn(kube, 'node1', ['--namespace', 'elsewhere']);
    const path = join(served.dir, 'mount');
    try {
      await eventually(() => served.hawser('volume', 'create', 'shown', '--size', '32Mi'), 20_000);
      await served.hawser('volume', 'mount', 'shown', path);
      const table = (kind: string) => kube.kubectl('get', kind, '--selector=hawser.dev/backend=local');
      expect(await table('volumeholds')).toMatch(/ local +\S+ +node1 +ReadWrite\w+ +held /);
      expect(await table('storagenodes')).toMatch(/local\.node1 +local +node1 +\S+ +\d+ +\d+ +healthy /);
      expect(await table('volumeplacements')).toMatch(/ local +node1 +shown /);
      const store = await (await reach()).open('local');
      expect(await store.list({ collection: 'holds' }, AbortSignal.timeout(10_000))).toHaveLength(1);
      await store.close();
      await served.hawser('volume', 'unmount', path);
    } finally {
      await served.stop();
    }
  });

  it('warns of a node whose Leases are in another namespace', async () => {
    const { args, env, link } = await reach();
    const controller = await serve(['--role', 'controller', ...args], { env });
    try {
      await eventually(() => expect(controller.output()).toMatch(/"elsewhere".*the same --namespace/), 20_000);
    } finally {
      await controller.stop();
      link.close();
    }
  });

  it('restores the label by which the leader finds a StorageNode', async () => {
    await kube.kubectl('label', 'storagenode', 'chores.node2', 'hawser.dev/backend-');
    const labels = async () => (await kube.get('storagenode', 'chores.node2')).metadata.labels;
    await eventually(async () => expect(await labels()).toEqual({ 'hawser.dev/backend': 'chores' }), 15_000);
  });

  it("removes a node's records with its Node, even while its agent runs", async () => {
    const records = () =>
      kube.kubectl('get', 'storagenode/chores.node3', 'lease/hawser-chores.node.node3', '--ignore-not-found', '-oname');
    await kube.apply({ apiVersion: 'v1', kind: 'Node', metadata: { name: 'node3' } });
    const agent = await cluster.start('node3');
    await eventually(async () => expect((await records()).split('\n')).toHaveLength(2), 20_000);
    await kube.kubectl('delete', 'node', 'node3');
    await eventually(() => expect(agent.output()).toMatch(/node3 was removed from the cluster.*publishing this node/));
    await eventually(async () => expect(await records()).toBe(''), 20_000);
  });
});

describeNodeRights(() => kube);

describe('the API server', () => {
  it("checks a StorageBackend's files", async () => {
    const apply = (...files: object[]) =>
      kube.apply({
        apiVersion: 'hawser.dev/v1alpha1',
        kind: 'StorageBackend',
        metadata: { name: 'acme' },
        spec: { files },
      });
    const file = { configMap: 'lists', key: 'a.json', setting: 'aFile', initialContent: '{}' };
    await apply(file, { secret: 'login', key: '.token' });
    await expect(apply({ key: 'a' })).rejects.toThrow('either configMap or secret');
    await expect(apply({ ...file, secret: 'login' })).rejects.toThrow('either configMap or secret');
    await expect(apply({ secret: 'login', key: 'a', initialContent: '' })).rejects.toThrow('Only a ConfigMap');
    await expect(apply({ ...file, key: '../a' })).rejects.toThrow('should match');
    await expect(apply(file, { secret: 'login', key: file.key })).rejects.toThrow(/duplicate/i);
    await kube.kubectl('delete', 'storagebackend', 'acme');
  });

  it("checks a StorageBackend's driver name and Secrets", async () => {
    const apply = (name: string, spec: object) =>
      kube.apply({ apiVersion: 'hawser.dev/v1alpha1', kind: 'StorageBackend', metadata: { name }, spec });
    const driverName = 'csi.acme.example';
    await Promise.all([apply('named', { driverName }), apply('plain', {})]);
    await apply('named', { driverName, flex: true });
    const refusals = [
      ['named', { driverName: 'other.example' }, 'cannot be added, changed or removed'],
      ['named', { flex: true }, 'cannot be added, changed or removed'],
      ['plain', { driverName }, 'cannot be added, changed or removed'],
      ['new', { driverName: 'ceph.hawser.dev' }, 'are the defaults'],
      ['new', { driverName: 'a..b' }, 'should match'],
      ['new', { secretName: 'a', controllerSecretName: 'b' }, 'not both'],
    ] as const;
    await Promise.all(refusals.map(([name, spec, message]) => expect(apply(name, spec)).rejects.toThrow(message)));
    await kube.kubectl('delete', 'storagebackend', 'named', 'plain');
  });

  it.each(['deploy/chart/crds', 'deploy/hawser.yaml'])(
    'keeps the labels when %s is removed by the manual',
    async (path) => {
      const removed = await kube.kubectl(
        'delete',
        '-f',
        join(REPO, path),
        '-l',
        '!hawser.dev/keep',
        '--dry-run=client',
      );
      expect(removed).toContain('volumeholds');
      expect(removed).not.toContain('volumelabelsets');
    },
  );

  it('fails every call for labels, and no other, while it lacks their definition', async () => {
    const { open, link } = await reach();
    const store = await open('acme');
    const signal = AbortSignal.timeout(30_000);
    const write = { key: 'a', value: { version: 1 }, tags: ['x'], expected: undefined };
    const revision = await store.labels.put(write, signal);
    await kube.kubectl('delete', '-f', join(REPO, 'deploy/chart/crds/volumelabelsets.yaml'));
    try {
      const calls = [
        () => store.labels.get('a', signal),
        () => store.labels.list('x', signal),
        () => store.labels.put(write, signal),
        () => store.labels.put({ ...write, expected: revision }, signal),
        () => store.labels.delete('a', revision, signal),
      ];
      // The API server takes a moment to stop serving a kind.
      await eventually(() => expect(calls[0]()).rejects.toThrow());
      for (const call of calls) await expect(call()).rejects.toThrow(/volumelabelset.*install its definition/i);
      expect(await store.delete('tasks', 'a', await store.put('tasks', write, signal), signal)).toBe(true);
    } finally {
      await store.close();
      link.close();
      await installCrds(kube);
    }
  });

  it('is followed through a restart', () =>
    missChanges(
      reach,
      () => restartApiServer(kube),
      () => undefined,
    ));
});
