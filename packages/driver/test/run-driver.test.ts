import { existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import local from '@hawser/backend-local';
import { diagnoseDriver, runDriver } from '@hawser/driver';
import { connect } from '@hawser/frontend-csi/client';
import * as kube from '@hawser/kube';
import { createLogger } from '@hawser/sdk';
import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';

// Stand-ins for Kubernetes, so that these tests reach no cluster. The lab suites run the real controllers.
const client = { close: jest.fn() };
const controller = { stop: jest.fn(async () => undefined) };
const [startFailover, startVolumeControllers] = [jest.fn(async () => controller), jest.fn(async () => controller)];
jest.unstable_mockModule('@hawser/kube', () => ({ ...kube, connectKube: async () => client }));
jest.unstable_mockModule('@hawser/kube-controllers', () => ({ startFailover, startVolumeControllers }));

let dataDir, options;
beforeEach(() => {
  jest.clearAllMocks();
  dataDir = mkdtempSync(join(tmpdir(), 'run-driver-'));
  options = { backend: local, dataDir, endpoint: `unix://${dataDir}/csi.sock`, log: createLogger('silent') };
});
afterEach(() => rmSync(dataDir, { recursive: true }));

it('serves both front ends, is found by the doctor, and leaves the process alone', async () => {
  const listeners = process.listenerCount('SIGTERM');
  const withFlex = { ...options, flexDir: join(dataDir, 'flex') };
  const driver = await runDriver(withFlex);
  const findings = await diagnoseDriver(withFlex);
  expect(readdirSync(withFlex.flexDir)).toContain('hawser.dev~local');
  await Promise.all([driver.stop(), driver.stop()]);
  for (const check of ['driver', 'Flex driver', 'store']) {
    expect(findings).toContainEqual(expect.objectContaining({ check, status: 'ok' }));
  }
  expect(existsSync(join(dataDir, 'csi.sock'))).toBe(false);
  expect(process.listenerCount('SIGTERM')).toBe(listeners);
  expect(startFailover).not.toHaveBeenCalled();
});

it('gives CSI and kubelet its own driver name, and Flex the usual one', async () => {
  const [kubeletDir, flexDir] = [join(dataDir, 'kubelet'), join(dataDir, 'flex')];
  const driver = await runDriver({ ...options, kubeletDir, flexDir, driverName: 'csi.acme.example' });
  const client = connect(options.endpoint);
  try {
    expect((await client.identity.getPluginInfo()).name).toBe('csi.acme.example');
    expect(readdirSync(join(kubeletDir, 'plugins_registry'))).toContain('csi.acme.example-reg.sock');
    expect(readdirSync(flexDir)).toContain('hawser.dev~local');
  } finally {
    client.close();
    await driver.stop();
  }
});

it.each([
  [{ driverName: '../Acme' }, 'cannot name a driver'],
  [{ backend: undefined }, 'option "backend" is wrong: expected a back end'],
  [{ backend: 'local' }, 'option "backend" is wrong'],
  [{ role: 'controler' }, 'option "role" is wrong'],
  [{ nodeId: 'x' }, '"nodeId"'],
  [{ frontEnds: ['cis'] }, 'option "frontEnds.0" is wrong'],
  [{ store: {} }, 'option "store" is wrong'],
  [{ log: 'debug' }, 'createLogger'],
  [{ volumeControllers: { recycler: { img: 'x' } } }, '"img"'],
])('refuses the options %j, and starts nothing', async (wrong, message) => {
  await expect(runDriver({ ...options, ...wrong })).rejects.toThrow(message);
  expect(readdirSync(dataDir)).toEqual([]);
});

it('gives the process back after it has stopped, or failed to start', async () => {
  const counts = () => ['SIGTERM', 'SIGINT', 'uncaughtException'].map((event) => process.listenerCount(event));
  const before = counts();
  const driver = await runDriver({ ...options, manageProcess: true });
  await expect(runDriver({ ...options, manageProcess: true })).rejects.toThrow('Another Hawser');
  expect(counts()).toEqual(before.map((count) => count + 1));
  await driver.stop();
  expect(counts()).toEqual(before);
});

it('uses a store that it is given, and leaves it open', async () => {
  const owner = await runDriver({ ...options, dataDir: join(dataDir, 'owner'), endpoint: `unix://${dataDir}/o.sock` });
  const { store } = owner.engine;
  const close = jest.spyOn(store, 'close');
  const driver = await runDriver({ ...options, store });
  expect(driver.engine.store).toBe(store);
  await driver.stop();
  expect(await diagnoseDriver({ ...options, store })).toContainEqual({
    check: 'store',
    status: 'ok',
    detail: 'It answers.',
  });
  expect(close).not.toHaveBeenCalled();
  await owner.stop();
});

it('gives the Kubernetes controllers their options, and stops them', async () => {
  const templateFile = join(dataDir, 'pod.yaml');
  writeFileSync(templateFile, 'kind: Pod');
  const { engine, stop } = await runDriver({
    ...options,
    kubernetes: true,
    namespace: 'storage',
    frontEnds: ['csi'],
    failover: { graceSeconds: 20 },
    volumeControllers: { storageBackend: 'fast', recycler: { image: 'busybox', templateFile } },
  });
  await stop();
  expect(startFailover.mock.calls[0][0]).toBe(engine);
  expect(startFailover.mock.calls[0][1]).toEqual({ graceSeconds: 20 });
  expect(startVolumeControllers.mock.calls[0][1]).toEqual({
    client,
    namespace: 'storage',
    frontEnds: ['csi'],
    storageBackend: 'fast',
    recycler: { image: 'busybox', template: 'kind: Pod' },
  });
  expect([controller.stop.mock.calls.length, client.close.mock.calls.length]).toEqual([2, 1]);
});

it.each([
  [{ volumeControllers: false }, [1, 0]],
  [{ role: 'node' }, [0, 0]],
])('starts fewer controllers with %j', async (more, counts) => {
  await (await runDriver({ ...options, kubernetes: true, ...more })).stop();
  expect([startFailover, startVolumeControllers].map(({ mock }) => mock.calls.length)).toEqual(counts);
});

it('stops what it has started if the rest fails, so that it can be run again', async () => {
  startVolumeControllers.mockRejectedValueOnce(new Error('No right.'));
  await expect(runDriver({ ...options, kubernetes: true })).rejects.toThrow('No right.');
  expect([controller.stop.mock.calls.length, client.close.mock.calls.length]).toEqual([1, 1]);
  await (await runDriver(options)).stop();
});

it.each([
  [{ store: 'redis' }, /"redis" is not a store/],
  [{ etcdTls: { caFile: 'ca.pem' } }, /the store is not etcd/],
  [{ metricsAddress: '9808' }, /Write HOST:PORT/],
])('refuses %j', async (more, message) => {
  await expect(runDriver({ ...options, ...more })).rejects.toThrow(message);
});
