import { CONFIG_MAPS, VOLUMES } from '@hawser/kube-controllers/internal';
import { describe, expect, it } from '@jest/globals';
import { fakeCluster } from '../../../test/fake-cluster.js';
import { Deployer } from '../src/deployer.js';
import { BACKENDS, CSI_DRIVERS, DAEMON_SETS, DEPLOYMENTS } from '../src/kinds.js';
import { checkVersion } from '../src/operator.js';
import { readSettings } from '../src/settings.js';

const { signal } = new AbortController();
const environment = { HAWSER_IMAGE: 'hawser:1' };

describe('settings', () => {
  it('come from the ConfigMap, then the environment, then the defaults', () => {
    const given = { HAWSER_KUBELET_DIR: '/env', HAWSER_CONTROLLER_REPLICAS: '3', ...environment };
    expect(readSettings({ kubeletdir: '/map', nodeTolerations: '[{key: a}]' }, given)).toMatchObject({
      kubeletDir: '/map',
      controllerReplicas: 3,
      logLevel: 'info',
      nodeTolerations: [{ key: 'a' }],
    });
  });

  it.each([
    [{ kubeletDirs: '/a' }, 'nearest known one is "kubeletDir"'],
    [{ dataDir: '/a/../..' }, 'absolute path'],
    [{ nodeResources: '{requests: {cpu: lots}}' }, 'not a quantity'],
    [{ nodeTolerations: '[{' }, '"nodeTolerations" is wrong'],
    [{ recyclerTemplate: 'spec: {containers: [{name: idle}]}' }, 'mounts the volume'],
  ])('refuse %j', (configMap, message) => expect(() => readSettings(configMap, environment)).toThrow(message));
});

it('needs Kubernetes 1.29', () => {
  expect(() => checkVersion('v1.28.9-eks-1')).toThrow('1.29 or later');
  expect(() => checkVersion('v1.29.0+k3s1')).not.toThrow();
});

describe('deploying', () => {
  function rig() {
    const cluster = fakeCluster();
    const settings = {};
    const deployer = new Deployer({
      client: cluster.client,
      namespace: 'h',
      settings: () => readSettings(settings, environment),
      pods: () => [],
      checkAgain: () => undefined,
    });
    const run = (name = 'ceph') => deployer.reconcile(name, signal);
    const rollOut = async (name = 'ceph') => {
      await run(name);
      const { metadata } = cluster.read(DEPLOYMENTS, { name: `hawser-${name}-controller`, namespace: 'h' });
      const status = { observedGeneration: metadata.generation, replicas: 2, updatedReplicas: 2, availableReplicas: 2 };
      cluster.change(DEPLOYMENTS, metadata, { status });
      cluster.change(BACKENDS, { name }, { status: { driver: { scope: 'cluster', grants: false } } });
      await run(name);
    };
    cluster.put(BACKENDS, { metadata: { name: 'ceph' }, spec: { csi: true, flex: true } });
    const edit = (patch) => cluster.change(BACKENDS, { name: 'ceph' }, patch);
    const nodes = () => cluster.all(DAEMON_SETS).map(({ spec }) => spec.template.spec.containers[0]);
    const ready = () => cluster.read(BACKENDS, { name: 'ceph' }).status.conditions[0];
    return { ...cluster, settings, run, rollOut, edit, nodes, ready };
  }

  it('gives nodes a new config only once the controller runs with it, and keeps its text literal', async () => {
    const { run, rollOut, edit, nodes } = rig();
    await rollOut();
    edit({ spec: { config: { user: '$(HOME)' } } });
    await run();
    expect(JSON.stringify(nodes()[0])).not.toContain('HOME');
    await rollOut();
    expect(nodes()[0].env).toContainEqual({ name: 'HAWSER_SET_user', value: '$$(HOME)' });
  });

  it('explains a wrong setting, and touches nothing', async () => {
    const { run, rollOut, settings, all, ready } = rig();
    await rollOut();
    const before = [all(DEPLOYMENTS), all(DAEMON_SETS)];
    Object.assign(settings, { logLevel: 'loud', image: 'hawser:2' });
    await expect(run()).rejects.toThrow('logLevel');
    expect(ready()).toMatchObject({ status: 'False', reason: 'Invalid' });
    expect([all(DEPLOYMENTS), all(DAEMON_SETS)]).toEqual(before);
  });

  it('writes no status when nothing has changed, and never resets the Ceph clusters', async () => {
    const { run, rollOut, put, all, read } = rig();
    const clusters = put(CONFIG_MAPS, { metadata: { name: 'hawser-ceph-clusters', namespace: 'h' }, data: { a: 'b' } });
    await rollOut();
    const before = all(BACKENDS);
    await run();
    expect(all(BACKENDS)).toEqual(before);
    expect(read(CONFIG_MAPS, clusters.metadata)).toEqual(clusters);
  });

  it('gives each back end its own port', async () => {
    const { rollOut, put, nodes } = rig();
    put(BACKENDS, { metadata: { name: 'local' }, spec: { csi: true } });
    await rollOut();
    await rollOut('local');
    expect(nodes().map(({ ports }) => ports[0].containerPort)).toEqual([9810, 9811]);
  });

  it('removes a front end that is switched off', async () => {
    const { rollOut, edit, all, nodes } = rig();
    await rollOut();
    edit({ spec: { flex: false } });
    await rollOut();
    expect(nodes()[0].lifecycle.postStart.exec.command.at(-1)).toMatch(/exec\/hawser.dev~ceph$/);
    expect(all(CSI_DRIVERS)).toHaveLength(1);
    edit({ spec: { flex: true, csi: false } });
    await rollOut();
    expect(all(CSI_DRIVERS)).toEqual([]);
  });

  it('keeps a deleted back end until its volumes are gone', async () => {
    const { run, rollOut, edit, put, client, all, ready } = rig();
    await rollOut();
    put(VOLUMES, { metadata: { name: 'pv' }, spec: { flexVolume: { driver: 'hawser.dev/ceph' } } });
    edit({ metadata: { deletionTimestamp: 'now' } });
    await run();
    expect([ready().reason, all(BACKENDS)[0].metadata.finalizers.length]).toEqual(['VolumesRemain', 1]);
    await client.delete(VOLUMES, { name: 'pv' });
    await run();
    expect(all(BACKENDS)[0].metadata.finalizers).toEqual([]);
  });
});
