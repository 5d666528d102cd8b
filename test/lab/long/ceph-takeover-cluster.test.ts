import { beforeAll, describe, expect, it } from '@jest/globals';
import { OLD_DRIVER, OLD_FINALIZERS, claimOf, leftByCephCsi, secretKeys } from '../ceph-csi/kubernetes.js';
import { type Made, imageOf } from '../ceph-csi/layouts.js';
import { writerOf } from '../failover-workload.js';
import { serve } from '../serve.js';
import { SNAPSHOT_CRDS, deleteSnapshot, requestSnapshot } from '../snapshot-api.js';
import { SOUND, useCluster } from '../suites/failover/rig.js';

const { cluster, allWriteOn, holdersOf, blocklist } = useCluster(`--take-over=${OLD_DRIVER}`);
const SNAPSHOTTER = secretKeys('snapshot.storage.kubernetes.io/deletion-secret');
const COPIES = ['restored', 'later', 'cloned'];

let old: Awaited<ReturnType<typeof leftByCephCsi>>;
let made: Made;

const kubectl = (...args: string[]) => cluster.kube.kubectl(...args);
const merge = (change: object, ...args: string[]) =>
  kubectl('patch', ...args, '--type=merge', '-p', JSON.stringify(change));
const said = async (reason: string) =>
  JSON.stringify((await cluster.kube.get('events', `--field-selector=reason=${reason}`)).items);
const attachments = async () => (await cluster.kube.get('volumeattachments')).items;
const driversOn = async (node: string) =>
  ((await cluster.kube.get('csinode', node)).spec.drivers ?? []).map(({ name }) => name);

beforeAll(async () => {
  await cluster.kube.apply(...SNAPSHOT_CRDS);
  old = await leftByCephCsi(cluster);
});

describe("a cluster that has ceph-csi's objects", () => {
  it('gets Hawser under the old name on a node only once the old plugin has left it', async () => {
    const { kube, soon } = cluster;
    const restart = await cluster.kill('node2');
    // Any driver of that name registers through the same socket as ceph-csi's registrar.
    const flags = [
      '--backend=local',
      `--driver-name=${OLD_DRIVER}`,
      '--node-id=node2',
      '--kubelet-dir=/var/lib/kubelet',
    ];
    const plugin = await serve(flags, { prefix: kube.prefix('node2') });
    try {
      await restart();
      const output = () => cluster.drivers.node2.output();
      const sockets = async () => (await kube.on('node2', ['ls', '/var/lib/kubelet/plugins_registry'])).stdout;
      await soon(() => expect(output()).toContain(`The old plugin of ${OLD_DRIVER} still listens`));
      await soon(() => expect(plugin.output()).toContain('Registered with kubelet.'));
      expect((await sockets()).split('\n')).toEqual(['ceph.hawser.dev-reg.sock', `${OLD_DRIVER}-reg.sock`]);

      // As after a pod's end, its socket stays behind.
      await plugin.stop('SIGKILL');
      await soon(() => expect(output()).toMatch(/Registered with kubelet.*rbd\.csi|rbd\.csi.*Registered with kubelet/));
      expect(await driversOn('node2')).toContain(OLD_DRIVER);
    } finally {
      await plugin.stop('SIGKILL');
    }
  });

  it('starts a StatefulSet with its data, but not while the old controller renews a Lease', async () => {
    const { kube, soon } = cluster;
    const renew = (leaseDurationSeconds: number) =>
      kube.apply({
        apiVersion: 'coordination.k8s.io/v1',
        kind: 'Lease',
        metadata: { name: 'external-attacher-leader-rbd-csi-ceph-com', namespace: 'kube-system' },
        spec: { holderIdentity: 'old', leaseDurationSeconds, renewTime: new Date().toISOString().replace('Z', '000Z') },
      });
    await renew(600);
    await soon(async () => expect(await said('TakeoverWaiting')).toContain('kube-system/external-attacher-leader'));
    await cluster.onlyOn('node1', async () => {
      made = await old.statefulSet('db', { 'hawser.dev/failover': 'auto' });
      await old.statefulSet('manual');
      await soon(async () => expect(await attachments()).toHaveLength(2));
    });
    expect((await attachments()).map(({ status }) => status.attached)).toEqual([false, false]);
    expect((await cluster.ceph.run(['rbd', 'image-meta', 'list', imageOf(made)])).stdout).not.toContain('hawser');

    await renew(1);
    await allWriteOn('node1', 'db', 'manual');
    expect(await old.greetingOf('db')).toBe('db');
    expect((await attachments()).map(({ metadata }) => metadata.finalizers)).toEqual([undefined, undefined]);
    const { finalizers } = (await kube.get('pv', made.name)).metadata;
    expect(finalizers.sort()).toEqual([...OLD_FINALIZERS, 'kubernetes.io/pv-protection'].sort());
  });

  it("restores an old snapshot and a new one, and clones, into PVs of Hawser's own", async () => {
    const { kube, soon } = cluster;
    const source = { driver: OLD_DRIVER, volumeHandle: made.handle };
    const { handle: snapshotHandle } = await old.cephCsi.createSnapshot(made);
    // The content gets its driver last, or Hawser would take it for a request.
    await requestSnapshot(kube, 'earlier', { driver: 'not.yet.example', volumeHandle: made.handle }, SNAPSHOTTER);
    const content = ['volumesnapshotcontent', 'earlier'];
    await merge({ status: { snapshotHandle, readyToUse: true } }, ...content, '--subresource=status');
    await merge({ spec: { driver: OLD_DRIVER } }, ...content);
    await requestSnapshot(kube, 'later', source, SNAPSHOTTER);
    await soon(async () =>
      expect((await kube.get('volumesnapshotcontent', 'later')).status).toMatchObject({
        readyToUse: true,
        snapshotHandle: expect.stringMatching(/^hs1:/),
      }),
    );

    const snapshot = (name: string) => ({ apiGroup: 'snapshot.storage.k8s.io', kind: 'VolumeSnapshot', name });
    const sources = [snapshot('earlier'), snapshot('later'), { kind: 'PersistentVolumeClaim', name: 'db' }];
    await cluster.onlyOn('node2', async () => {
      await kube.apply(...COPIES.flatMap((name, at) => [claimOf(name, { dataSource: sources[at] }), writerOf(name)]));
      await allWriteOn('node2', ...COPIES);
    });
    for (const name of COPIES) {
      const { spec } = await kube.get('pv', (await kube.get('pvc', name)).spec.volumeName);
      expect([spec.csi.driver, await old.greetingOf(name)]).toEqual(['ceph.hawser.dev', 'db']);
    }
    await kubectl('delete', 'statefulset', ...COPIES);
  });

  it('expands the volume, and fails it over from a lost node if its PV is annotated', async () => {
    const { kube, soon } = cluster;
    await merge({ spec: { resources: { requests: { storage: '96Mi' } } } }, 'pvc', 'db');
    await soon(async () => expect((await kube.get('pv', made.name)).spec.capacity.storage).toBe('96Mi'));

    const [{ client }] = await holdersOf('db');
    const mend = await cluster.cutLink('node1');
    await soon(async () => expect(await said('FailedOver')).toContain('default/db-0'));
    // Kubernetes looks for VolumeAttachments that have gone once a minute.
    await soon(async () => expect(await old.greetingOf('db')).toBe('db'), 180_000, 2000);
    await allWriteOn('node2', 'db');
    expect(await blocklist()).toContain(client);
    expect(await holdersOf('manual')).toMatchObject([{ node: 'node1', state: 'held' }]);
    expect(await said('FailoverSkipped')).toContain('default/manual-0');

    // The lab's kernel cannot grow a mounted ext4, so that has waited for this mount.
    await soon(async () => expect((await kube.get('pvc', 'db')).status.capacity.storage).toBe('96Mi'));
    const size = await kubectl('exec', 'db-0', '--', 'sh', '-c', "df -m /data | awk 'END { print $(NF-4) }'");
    expect(Number(size)).toBeGreaterThan(64);

    await mend();
    await cluster.recovered('node1');
    const verdicts = await Promise.all(['db', 'manual'].map(cluster.retire));
    expect(verdicts).toEqual([1, 0].map((fences) => ({ ...SOUND, fences })));
  });

  it("deletes it all, with ceph-csi's records", async () => {
    const { kube, soon } = cluster;
    await kubectl('delete', 'pvc', '--all', '--timeout=90s');
    await Promise.all(['earlier', 'later'].map((name) => deleteSnapshot(kube, name)));
    await soon(async () => expect(await kubectl('get', 'pv,volumeattachments', '-o', 'name')).toBe(''), 120_000);
    await soon(async () => expect(await old.leftovers()).toEqual([]));
  });
});
