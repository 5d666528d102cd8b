import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { type Driver, startDriver } from '../driver.js';
import { type KubeLab, LAB_START_MS, eventually, startKube } from '../labs.js';

const DRIVER = 'local.hawser.dev';

let kube: KubeLab;
let driver: Driver;

const serve = async () => {
  driver = await startDriver('/var/lib/hawser', ['--kubelet-dir', '/var/lib/kubelet'], kube.prefix('node1'));
};
const inPod = (pod: string, script: string) => kube.kubectl('exec', pod, '--', 'sh', '-c', script);
const registrations = () => driver.output.stderr.split('Registered with kubelet').length - 1;

/** Waits for `check`, and adds to its failure what the driver and Kubernetes had to say. */
async function soon(check: () => unknown) {
  await eventually(check, 60_000).catch(async (error) => {
    const events = await kube.kubectl('get', 'events', '--field-selector=type=Warning');
    const kubelet = readFileSync(join(kube.dir, 'node1/log/kubelet.log'), 'utf8').slice(-3000);
    throw new Error([error.message, driver.output.stderr.slice(-4000), events, kubelet].join('\n'));
  });
}

async function claim(name: string, volumeMode: 'Filesystem' | 'Block') {
  const { handle } = await driver.json('volume', 'create', name, '--size', '64Mi');
  const shared = { accessModes: ['ReadWriteOnce'], storageClassName: '', volumeMode };
  const storage = { storage: '64Mi' };
  const csi = { driver: DRIVER, volumeHandle: handle };
  const claimRef = { namespace: 'default', name };
  await kube.apply(
    {
      apiVersion: 'v1',
      kind: 'PersistentVolume',
      metadata: { name },
      spec: { ...shared, capacity: storage, csi, claimRef },
    },
    {
      apiVersion: 'v1',
      kind: 'PersistentVolumeClaim',
      metadata: { name },
      spec: { ...shared, volumeName: name, resources: { requests: storage } },
    },
  );
}

/** A pod with the filesystem volume at /data, and the raw one at /disk. */
async function runPod(name: string) {
  const container = {
    name: 'main',
    image: 'localhost/busybox:lab',
    volumeMounts: [{ name: 'files', mountPath: '/data' }],
    volumeDevices: [{ name: 'raw', devicePath: '/disk' }],
  };
  const volumes = ['files', 'raw'].map((claimName) => ({ name: claimName, persistentVolumeClaim: { claimName } }));
  const spec = { nodeName: 'node1', terminationGracePeriodSeconds: 1, containers: [container], volumes };
  await kube.apply({ apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec });
  await soon(async () => expect((await kube.get('pod', name)).status.phase).toBe('Running'));
}

async function removePod(name: string) {
  await kube.kubectl('delete', 'pod', name, '--wait=false');
  await soon(async () => expect((await driver.json('volume', 'list')).flatMap(({ holders }) => holders)).toEqual([]));
}

beforeAll(async () => {
  kube = await startKube();
  const spec = { attachRequired: false, podInfoOnMount: true };
  await kube.apply({ apiVersion: 'storage.k8s.io/v1', kind: 'CSIDriver', metadata: { name: DRIVER }, spec });
  await serve();
}, LAB_START_MS);

afterAll(async () => {
  await driver?.stop();
  await kube?.stop();
});

it('registers itself with kubelet, topology included', async () => {
  await soon(async () =>
    expect((await kube.get('csinode', 'node1')).spec.drivers).toEqual([
      { name: DRIVER, nodeID: 'node1', topologyKeys: ['hawser.dev/node'] },
    ]),
  );
});

it("keeps a pod's filesystem and raw device working through kill -9, and hands their data to the next pod", async () => {
  await Promise.all([claim('files', 'Filesystem'), claim('raw', 'Block')]);
  await runPod('writer');
  const write = (word: string, block: number) =>
    inPod('writer', `echo ${word} >>/data/log && sync && echo ${word} | dd of=/disk bs=4096 seek=${block} conv=fsync`);
  await write('before', 0);
  expect((await driver.json('volume', 'show', 'files')).holders).toMatchObject([
    { node: 'node1', mode: 'ReadWriteOnce', pods: [{ namespace: 'default', name: 'writer' }] },
  ]);

  await driver.stop('KILL');
  await write('during', 1);
  await serve();
  await soon(() => expect(registrations()).toBeGreaterThan(0));
  await write('after', 2);

  await removePod('writer');
  await runPod('reader');
  expect(await inPod('reader', 'cat /data/log')).toBe('before\nduring\nafter');
  expect(await inPod('reader', "dd if=/disk bs=4096 count=3 | tr -d '\\0'")).toBe('before\nduring\nafter');
});

it('is registered again by a kubelet that restarted, which can then unmount', async () => {
  const before = registrations();
  await kube.restart('node1', 'kubelet');
  await soon(() => expect(registrations()).toBeGreaterThan(before));

  await removePod('reader');
  for (const name of ['files', 'raw']) await driver.json('volume', 'delete', name);
  expect(await driver.json('volume', 'list')).toEqual([]);
});
