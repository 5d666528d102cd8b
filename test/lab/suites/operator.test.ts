import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { type Installed, claim, pod, reporting, startInstalled, storageClass } from '../installed.js';
import { LAB_START_MS, REPO, eventually } from '../labs.js';
import {
  SNAPSHOT_CRDS,
  deleteGroupSnapshot,
  deleteSnapshot,
  requestSnapshot,
  takeGroupSnapshot,
} from '../snapshot-api.js';
import { localWriter, moveUnderWriter } from '../volume-moves.js';

const CORE = '/api/v1/namespaces/default';
const WAITING = { volumeBindingMode: 'WaitForFirstConsumer' };

let lab: Installed;

const noted = reporting(() => lab);
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const soon = <T>(check: () => Promise<T>, limitMs = 90_000) => eventually(check, limitMs, 1500);
const patch = (...args: [...string[], object]) =>
  kubectl('patch', ...(args.slice(0, -1) as string[]), '--type=merge', '-p', JSON.stringify(args.at(-1)));
const remove = (...objects: string[]) => kubectl('delete', ...objects, '--timeout=90s');
const sh = (name: string, script: string) => kubectl('exec', name, '--', 'sh', '-c', script);
const claimOf = (name: string) => lab.read(`${CORE}/persistentvolumeclaims/${name}`);
const volumeOf = async (name: string) => lab.read(`/api/v1/persistentvolumes/${(await claimOf(name)).spec.volumeName}`);
const running = (name: string) => kubectl('wait', '--for=condition=Ready', `pod/${name}`, '--timeout=100s');
const gone = (volume: string) => kubectl('wait', '--for=delete', `pv/${volume}`, '--timeout=90s');
const eventsOf = async (name: string) =>
  JSON.stringify((await lab.read(`${CORE}/events?fieldSelector=involvedObject.name=${name}`)).items);
const images = async (pool: string) => JSON.parse((await lab.ceph.run(['rbd', 'ls', pool, '--format=json'])).stdout);
const podsOf = async (selector: string) =>
  (await lab.read(`/api/v1/namespaces/hawser/pods?labelSelector=${selector}`)).items;
const nodePods = async () => (await podsOf('app.kubernetes.io/component=node')).map(({ metadata }) => metadata.uid);

beforeAll(async () => {
  await noted(async () => {
    lab = await startInstalled({
      controllerFlags: '--kube-api-qps=200 --kube-api-burst=400 --pvclaimbinder-sync-period=5s',
    });
    await lab.kube.apply(...SNAPSHOT_CRDS);
    await Promise.all([lab.example('local'), lab.example('ceph')]);
    const files = [{ configMap: 'local-notes', key: 'motd', initialContent: 'hello' }];
    await patch('storagebackend', 'local', { spec: { flex: true, files } });
    await Promise.all([lab.ready('local'), lab.ready('ceph')]);
  })();
}, LAB_START_MS);

afterAll(async () => {
  await lab?.stop();
}, 120_000);

describe('the chart', () => {
  it(
    'lets a node neither read Secrets nor write PVs or placements',
    noted(async () => {
      const as = '--as=system:serviceaccount:hawser:hawser-node';
      const ask = (right: string) =>
        lab.kube.on('cp', ['kubectl', 'auth', 'can-i', ...right.split(' '), '-n', 'hawser', as], { reject: false });
      const rights = ['update volumeholds', 'list secrets', 'get secrets', 'patch pv', 'update volumeplacements'];
      const answers = await Promise.all(rights.map(ask));
      expect(answers.map(({ stdout }) => stdout)).toEqual(['yes', 'no', 'no', 'no', 'no']);
    }),
  );

  it(
    'lets nodes and controllers send each other tasks, and keep labels',
    noted(async () => {
      for (const role of ['node', 'controller']) {
        const rights = await kubectl('auth', 'can-i', '--list', `--as=system:serviceaccount:hawser:hawser-${role}`);
        expect(rights).toMatch(/^nodetasks\.hawser\.dev .*\[get list watch create update delete\]/m);
        expect(rights).toMatch(/^volumelabelsets\.hawser\.dev .*\[get list create update delete\]/m);
      }
    }),
  );

  it(
    'renders to the plain manifest, and its ZFS example fits the schemas',
    noted(async () => {
      const { scripts } = JSON.parse(readFileSync(join(REPO, 'package.json'), 'utf8'));
      const [command, file] = scripts.manifest.split(' >');
      const { stdout } = await execa('sh', ['-c', command], { cwd: REPO, stripFinalNewline: false });
      expect(readFileSync(join(REPO, file), 'utf8')).toBe(stdout);
      expect(await kubectl('apply', '--dry-run=server', '-f', join(REPO, 'deploy/examples/zfs.yaml'))).toContain(
        'tank-worker-1 created',
      );
    }),
  );
});

describe('claims', () => {
  it.concurrent(
    'move to the other node under a StatefulSet, and lose no acknowledged write',
    noted(async () => {
      await lab.kube.apply(...localWriter('mover'));
      const { metadata } = await moveUnderWriter(lab, 'mover');
      await remove('statefulset/mover', 'pvc/mover', 'volumemove/mover');
      await gone(metadata.name);
    }),
  );

  for (const [backend, parameters, binding] of [
    ['local', {}, WAITING],
    ['ceph', { pool: 'rbd' }, {}],
  ] as const) {
    const driver = `${backend}.hawser.dev`;

    it.concurrent(
      `on ${backend} bind, mount, expand, snapshot, restore, clone and delete`,
      noted(async () => {
        const [a, restored, clone] = ['a', 'restored', 'clone'].map((part) => `${backend}-${part}`);
        // The lab's kernel cannot grow a mounted ext4.
        const xfs = storageClass(
          a,
          driver,
          { ...parameters, fstype: 'xfs' },
          { ...binding, allowVolumeExpansion: true },
        );
        await lab.kube.apply(xfs, claim(a, a), pod(a, [a]));
        await running(a);
        await sh(a, `echo first >/${a}/file && sync /${a}/file`);
        await requestSnapshot(lab.kube, a, (await volumeOf(a)).spec.csi);
        await kubectl(
          'wait',
          '--for=jsonpath={.status.readyToUse}=true',
          `volumesnapshotcontent/${a}`,
          '--timeout=60s',
        );
        await sh(a, `echo second >/${a}/file && sync /${a}/file`);

        const snapshot = { apiGroup: 'snapshot.storage.k8s.io', kind: 'VolumeSnapshot', name: a };
        await lab.kube.apply(
          claim(restored, a, { dataSource: snapshot }),
          claim(clone, a, { dataSource: { kind: 'PersistentVolumeClaim', name: a } }),
          pod(clone, [restored, clone]),
        );
        await running(clone);
        expect(await sh(clone, `cat /${restored}/file /${clone}/file`)).toBe('first\nsecond');

        await patch('pvc', a, { spec: { resources: { requests: { storage: '640Mi' } } } });
        await soon(async () => expect(await eventsOf(a)).toContain('FileSystemResizeRequired'));
        await soon(async () => {
          // kubelet looks at a pod's claims when the pod changes, and otherwise only once a minute.
          await kubectl('annotate', '--overwrite', 'pod', a, `nudge=${Date.now()}`);
          expect((await claimOf(a)).status.capacity.storage).toBe('640Mi');
        });
        expect(Number(await sh(a, `df -m /${a} | awk 'END { print $(NF-4) }'`))).toBeGreaterThan(500);

        const volumes = await Promise.all([a, restored, clone].map(volumeOf));
        // A PV that is deleted before its claim must still take its volume along.
        await kubectl('delete', 'pv', volumes[0].metadata.name, '--wait=false');
        await remove(`pod/${a}`, `pod/${clone}`, `pvc/${a}`, `pvc/${restored}`, `pvc/${clone}`);
        await deleteSnapshot(lab.kube, a);
        for (const { metadata } of volumes) await gone(metadata.name);
      }),
    );

    it.concurrent(
      `on ${backend} are recycled, and the next claim finds the volume empty`,
      noted(async () => {
        const [first, second] = [`${backend}-tenant1`, `${backend}-tenant2`];
        const recycled = storageClass(first, driver, { ...parameters, recycle: 'true' }, { reclaimPolicy: 'Retain' });
        const script = `mkdir -m 700 /${first}/.d && echo private >/${first}/.d/f && chown -R 1000 /${first}/.d`;
        await lab.kube.apply(recycled, claim(first, first), pod(first, [first], script));
        await kubectl('wait', '--for=jsonpath={.status.phase}=Succeeded', `pod/${first}`, '--timeout=100s');
        const { name } = (await volumeOf(first)).metadata;
        await remove(`pod/${first}`, `pvc/${first}`);
        await soon(async () => expect(await eventsOf(name)).toContain('VolumeRecycled'));
        await kubectl('wait', '--for=jsonpath={.status.phase}=Available', `pv/${name}`, '--timeout=60s');

        await lab.kube.apply(claim(second, first), pod(second, [second]));
        await running(second);
        expect((await claimOf(second)).spec.volumeName).toBe(name);
        expect(await sh(second, `ls -A /${second}`)).toBe('');
        await patch('pv', name, { spec: { persistentVolumeReclaimPolicy: 'Delete' } });
        await remove(`pod/${second}`, `pvc/${second}`);
        await gone(name);
      }),
    );
  }

  it.concurrent(
    'get their VolumeAttributesClass, and are told that these nodes, with cgroup v1, cannot enforce it',
    noted(async () => {
      const limits = (name: string, parameters: object) => ({
        ...{ apiVersion: 'storage.k8s.io/v1', kind: 'VolumeAttributesClass', metadata: { name } },
        ...{ driverName: 'local.hawser.dev', parameters },
      });
      const changeTo = async (volumeAttributesClassName: string, status: object) => {
        await patch('pvc', 'limited', { spec: { volumeAttributesClassName } });
        await soon(async () => expect((await claimOf('limited')).status).toMatchObject(status));
      };
      await lab.kube.apply(
        limits('slow', { maxWriteIops: '100' }),
        limits('fast', { maxWriteIops: '2000' }),
        limits('wrong', { maxWriteIops: 'many' }),
        claim('limited', 'local', { volumeAttributesClassName: 'slow' }),
        pod('limited', ['limited']),
      );
      await running('limited');
      expect((await claimOf('limited')).status.currentVolumeAttributesClassName).toBe('slow');
      await soon(async () => expect(await eventsOf('limited')).toMatch(/VolumeConditionAbnormal[^}]*cgroup/));

      await changeTo('wrong', { modifyVolumeStatus: { status: 'Infeasible' } });
      await changeTo('fast', { currentVolumeAttributesClassName: 'fast' });
      await soon(async () => expect(await eventsOf('limited')).toMatch(/VolumeLimitsNotEnforced[^}]*cgroup/));
      const { metadata, spec } = await volumeOf('limited');
      expect(spec.volumeAttributesClassName).toBe('fast');
      await remove('pod/limited', 'pvc/limited');
      await gone(metadata.name);
    }),
  );

  it.concurrent(
    'are restored from a group snapshot, with what a pod had not synced',
    noted(async () => {
      const [members, copies] = [
        ['data', 'log'],
        ['data-copy', 'log-copy'],
      ];
      await lab.kube.apply(...members.map((name) => claim(name, 'local', {}, '16Mi')), pod('grouped', members));
      await running('grouped');
      await sh('grouped', 'echo one >/data/file; echo two >/log/file');
      const [data, log] = await Promise.all(members.map(volumeOf));
      await takeGroupSnapshot(lab.kube, 'group', { data: data.spec.csi, log: log.spec.csi });
      await sh('grouped', 'rm /data/file /log/file; sync /data /log');

      const from = (name: string) => ({
        dataSource: { apiGroup: 'snapshot.storage.k8s.io', kind: 'VolumeSnapshot', name },
      });
      await lab.kube.apply(
        ...members.map((name) => claim(`${name}-copy`, 'local', from(name), '16Mi')),
        pod('copies', copies),
      );
      await running('copies');
      expect(await sh('copies', 'cat /data-copy/file /log-copy/file')).toBe('one\ntwo');
      const volumes = [data, log, ...(await Promise.all(copies.map(volumeOf)))];
      await remove('pod/grouped', 'pod/copies', ...[...members, ...copies].map((name) => `pvc/${name}`));
      await deleteGroupSnapshot(lab.kube, 'group', members);
      for (const { metadata } of volumes) await gone(metadata.name);
    }),
  );

  it.concurrent(
    'that are wrong are told why',
    noted(async () => {
      const secret = {
        'csi.storage.k8s.io/provisioner-secret-name': '${pvc.name}-key',
        'csi.storage.k8s.io/provisioner-secret-namespace': '${pvc.namespace}',
      };
      await lab.kube.apply(
        storageClass('typo', 'ceph.hawser.dev', { pool: 'rbd', imageFeature: 'layering' }),
        storageClass('keyed', 'ceph.hawser.dev', { pool: 'rbd', ...secret }),
        claim('typo', 'typo'),
        claim('keyed', 'keyed'),
      );
      await soon(async () => expect(await eventsOf('typo')).toMatch(/nearest known one is ..imageFeatures/));
      await soon(async () => expect(await eventsOf('keyed')).toContain('The Secret default/keyed-key does not exist'));
      const stringData = { userID: 'admin', userKey: lab.userKey };
      await lab.kube.apply({ apiVersion: 'v1', kind: 'Secret', metadata: { name: 'keyed-key' }, stringData });
      const { metadata } = await soon(() => volumeOf('keyed'));
      await remove('pvc/typo', 'pvc/keyed');
      await gone(metadata.name);
    }),
  );
});

describe('the driver', () => {
  it(
    'has the files that its StorageBackend names',
    noted(async () => {
      for (const workload of ['daemonset/hawser-local-node', 'deployment/hawser-local-controller']) {
        const read = () => kubectl('-n', 'hawser', 'exec', workload, '--', 'cat', '/etc/hawser/files/motd');
        await soon(async () => expect(await read()).toBe('hello'));
      }
    }),
  );

  it(
    'is upgraded with no pause in I/O, and a spec that cannot start reaches no node',
    noted(async () => {
      const claims = ['io-local', 'io-flex', 'io-ceph'];
      const writes = claims.map((name) => `dd if=/dev/zero of=/${name}/f bs=4k count=1 conv=fsync 2>/dev/null`);
      await lab.kube.apply(
        storageClass('flex', 'hawser.dev/local', {}, WAITING),
        claim('io-local', 'local'),
        claim('io-flex', 'flex'),
        claim('io-ceph', 'ceph'),
        pod('io', claims, `while ${writes.join(' && ')}; do date +%s >>/tmp/beats; sleep 0.3; done; exit 1`),
      );
      await running('io');
      expect((await volumeOf('io-flex')).spec.flexVolume.driver).toBe('hawser.dev/local');
      const before = await nodePods();

      await patch('storagebackend', 'ceph', { spec: { config: { mountr: 'krbd' } } });
      await soon(async () =>
        expect((await lab.condition('storagebackends', 'ceph')).message).toContain('"mountr" is unknown'),
      );
      expect(await nodePods()).toEqual(before);

      await patch('storagebackend', 'ceph', { spec: { config: null } });
      await patch('-n', 'hawser', 'configmap', 'hawser-operator', { data: { nodeResources: 'requests: {cpu: 20m}' } });
      await soon(async () => expect((await nodePods()).filter((uid) => before.includes(uid))).toEqual([]));
      await Promise.all([lab.ready('local'), lab.ready('ceph')]);

      const beats = (await sh('io', 'sleep 1; cat /tmp/beats; date +%s')).split('\n').map(Number);
      expect(beats.length).toBeGreaterThan(10);
      expect(Math.max(...beats.slice(1).map((time, index) => time - beats[index]))).toBeLessThan(10);
      const volumes = await Promise.all(claims.map(volumeOf));
      await remove('pod/io', ...claims.map((name) => `pvc/${name}`));
      for (const { metadata } of volumes) await gone(metadata.name);
    }),
  );

  it(
    'leaves nothing in the storage',
    noted(async () => {
      await soon(async () => {
        expect(await images('rbd')).toEqual([]);
        expect((await lab.ceph.run(['rbd', 'trash', 'ls', 'rbd'])).stdout).toBe('');
        for (const node of ['node1', 'node2'])
          expect((await lab.kube.on(node, ['find', '/var/lib/hawser/backends/local', '-name', 'data'])).stdout).toBe(
            '',
          );
        expect(await kubectl('get', 'volumeholds', '-o', 'name')).toBe('');
      }, 30_000);
    }),
  );

  it(
    'makes 200 claims into exactly 200 volumes, though killed midway, and none for claims deleted meanwhile',
    noted(async () => {
      const spec = { backend: 'ceph', parameters: { placementGroups: '8' } };
      await lab.kube.apply({
        apiVersion: 'hawser.dev/v1alpha1',
        kind: 'StoragePool',
        metadata: { name: 'many' },
        spec,
      });
      await kubectl('wait', '--for=condition=Ready', 'storagepool/many', '--timeout=60s');
      const [{ spec: where, status }] = await podsOf('hawser.dev/backend=ceph,app.kubernetes.io/component=controller');
      const task = ['ctr', '-n', 'k8s.io', 'tasks', 'kill', '-s'];
      const signal = (name: string) =>
        lab.kube.on(where.nodeName, [...task, name, status.containerStatuses[0].containerID.split('/').at(-1)]);
      const intents = async () =>
        (await lab.read('/api/v1/namespaces/hawser-work/configmaps?labelSelector=hawser.dev/order')).items;
      const many = (from: number, count: number) =>
        Array.from({ length: count }, (_, index) => claim(`many-${from + index}`, 'many'));

      await lab.kube.apply(storageClass('many', 'ceph.hawser.dev', { pool: 'many' }), ...many(0, 60));
      await soon(async () => expect((await images('many')).length).toBeGreaterThan(20));
      // Holding up the OSD makes sure that the kill finds creations under way.
      await lab.ceph.run(['ceph', 'osd', 'pause']);
      await lab.kube.apply(...many(60, 145));
      await soon(async () => expect((await intents()).length).toBeGreaterThanOrEqual(10));
      await signal('SIGKILL');
      const doomed = (await intents()).slice(0, 5).map(({ data }) => `pvc/${JSON.parse(data.order).claim.name}`);
      await remove(...doomed);
      await lab.ceph.run(['ceph', 'osd', 'unpause']);

      await soon(async () => {
        expect(await intents()).toEqual([]);
        const ofClass = async (path: string) =>
          (await lab.read(path)).items.filter(({ spec }) => spec.storageClassName === 'many');
        const claims = await ofClass(`${CORE}/persistentvolumeclaims`);
        expect(claims.filter(({ status }) => status.phase === 'Bound').length).toBe(200);
        const volumes = (await ofClass('/api/v1/persistentvolumes')).map(({ metadata }) => metadata.name);
        expect(volumes.length).toBe(200);
        const listed: string[] = await images('many');
        expect(listed.filter((name) => !volumes.includes(name))).toEqual([]);
        expect(listed.length).toBe(200);
      }, 120_000);
    }),
  );

  it(
    'is repaired, stays while it has volumes, and goes when it has none',
    noted(async () => {
      await remove('csidriver/local.hawser.dev');
      await soon(async () =>
        expect((await lab.kube.get('csidriver/local.hawser.dev')).spec.attachRequired).toBe(false),
      );
      await kubectl('delete', 'storagebackend/ceph', 'storagebackend/local', 'storagepool/many', '--wait=false');
      await soon(async () => expect((await lab.condition('storagebackends', 'ceph')).reason).toBe('VolumesRemain'));
      await soon(async () => {
        const left = await kubectl('-n', 'hawser', 'get', 'daemonsets,csidrivers', '-o', 'name');
        expect(left).toBe('daemonset.apps/hawser-ceph-node\ncsidriver.storage.k8s.io/ceph.hawser.dev');
      });
      expect((await images('many')).length).toBe(200);
    }),
  );
});

describe("a vendor's driver", () => {
  const driverName = 'csi.acme.example';
  const code = `import local from '/usr/local/lib/node_modules/@hawser/backend-local/dist/index.js';
    import { defineBackend } from '/usr/local/lib/node_modules/@hawser/sdk/dist/index.js';
    class Grants { async grant() { return {}; } async withdraw() {} }
    export default defineBackend({ ...local, name: 'acme', grants: Grants });`;
  const inPod = (workload: string, script: string) =>
    kubectl('-n', 'hawser', 'exec', workload, '--', 'sh', '-c', script);

  beforeAll(
    noted(async () => {
      const spec = {
        driverName,
        package: '/etc/hawser/files/acme.mjs',
        files: [{ configMap: 'acme', key: 'acme.mjs', initialContent: code }],
        controllerSecretName: 'acme',
        privilegedController: true,
      };
      await lab.kube.apply(
        {
          apiVersion: 'v1',
          kind: 'Secret',
          metadata: { name: 'acme', namespace: 'hawser' },
          stringData: { token: 'abc' },
        },
        { apiVersion: 'hawser.dev/v1alpha1', kind: 'StorageBackend', metadata: { name: 'acme' }, spec },
      );
      await lab.ready('acme');
    }),
  );

  it(
    'serves a claim under its own name, through a VolumeAttachment',
    noted(async () => {
      await lab.kube.apply(storageClass('acme', driverName, {}, WAITING), claim('acme', 'acme'), pod('acme', ['acme']));
      await running('acme');
      expect((await volumeOf('acme')).spec.csi.driver).toBe(driverName);
      expect((await lab.kube.get('volumeattachments')).items).toMatchObject([
        { spec: { attacher: driverName }, status: { attached: true } },
      ]);
    }),
  );

  it(
    'has a controller that has the Secret and can mount',
    noted(async () => {
      const script = 'mount --mkdir -t tmpfs share /dev/shm/share && cat /etc/hawser/secret/token';
      expect(await inPod('deployment/hawser-acme-controller', script)).toBe('abc');
    }),
  );

  it(
    "has nodes that lack the Secret, and can enter their host's namespaces",
    noted(async () => {
      const [{ metadata, spec }] = await podsOf('hawser.dev/backend=acme,app.kubernetes.io/component=node');
      expect(await inPod(metadata.name, 'ls /etc/hawser')).toBe('files');
      const show = ['readlink', '/proc/self/ns/mnt', '/proc/self/ns/net'];
      const entered = await inPod(metadata.name, `nsenter --target 1 --mount --net ${show.join(' ')}`);
      expect(entered).toBe((await lab.kube.on(spec.nodeName, show)).stdout);
    }),
  );
});
