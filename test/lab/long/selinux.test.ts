// Confined pods on the emulated node, with SELinux enforcing Debian's policy for them.
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { parse } from 'yaml';
import { codeBlocks } from '../../code-blocks.js';
import { CHART, IMAGE, type Installed, claim, pod, reporting, startInstalled, storageClass } from '../installed.js';
import { LAB_START_MS, eventually, install } from '../labs.js';
import { REAL_NODE, type RealNode, addEmptyModules, placedOn, startRealNode } from '../real-node.js';

const SHARED = parse(codeBlocks('security.md', 'yaml').find((text) => text.includes('context='))!);

/** Those whose files the runtime labels for each pod. */
const LABELLED = {
  image: ['local', {}],
  directory: ['local', { type: 'directory' }],
  dataset: ['zfs', { poolname: 'tank', fstype: 'zfs' }],
  zvol: ['zfs', { poolname: 'tank', fstype: 'ext4' }],
  krbd: ['ceph', { pool: 'rbd', mapOptions: 'ms_mode=crc' }],
  qemu: ['ceph', { pool: 'rbd', mounter: 'qemu-storage-daemon' }],
};
const CEPHFS = {
  kernel: ['ceph', { fsName: 'cephfs', mounter: 'kernel', kernelMountOptions: 'ms_mode=crc' }],
  fuse: ['ceph', { fsName: 'cephfs', mounter: 'fuse' }],
};

let lab: Installed;
let node: RealNode;

const denials = () => node?.sh('dmesg | grep permissive=0 | tail -30').catch(String);
const noted = reporting(() => ({ report: async () => `${await lab.report()}\n${await denials()}` }));
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const soon = <T>(check: () => T | Promise<T>) => eventually(check, 240_000, 2000);
const sh = (name: string, script: string) => kubectl('exec', name, '--', 'sh', '-c', script);

function classesAndClaims(classes: object, { prefix = '', spec = {}, ...rest } = {}) {
  return Object.entries(classes).flatMap(([name, [backend, parameters]]) => [
    storageClass(prefix + name, `${backend}.hawser.dev`, parameters, {
      volumeBindingMode: 'WaitForFirstConsumer',
      ...rest,
    }),
    claim(prefix + name, prefix + name, spec, '64Mi'),
  ]);
}

function confined(name: string, level: string, claims: string[]) {
  const made = pod(name, claims);
  Object.assign(made.spec, placedOn(), { securityContext: { seLinuxOptions: { level } } });
  return made;
}

async function start(made, ...others: object[]) {
  await lab.kube.apply(...others, made);
  await kubectl('wait', '--for=condition=Ready', `pod/${made.metadata.name}`, '--timeout=300s');
}

/** Which of the folders the pod can add its name to a file in. */
async function writable(name: string, folders: string[]) {
  const script = `for at in ${folders.join(' ')}; do (echo ${name} >>/$at/file) 2>/dev/null && echo $at; done; true`;
  return (await sh(name, script)).split('\n').filter(Boolean);
}

beforeAll(
  noted(async () => {
    await install('selinux');
    lab = await startInstalled({ controllerFlags: '--pvclaimbinder-sync-period=1s', cephFs: true, bare: true });
    await addEmptyModules(lab.kube);
    node = await startRealNode(lab.kube, undefined, { disk: 'selinux' });
    await node.sh('zpool create -m none tank /dev/disk/by-id/virtio-blank1');
    const placement = { node: placedOn() };
    const values = {
      image: IMAGE,
      settings: { controllerReplicas: 1 },
      backends: { local: { placement }, zfs: { placement }, ceph: { secretName: 'ceph', placement } },
      secrets: { ceph: { userID: 'hawser', userKey: lab.userKey } },
      cephClusters: [{ clusterID: 'main', monitors: ['10.77.0.1:3300'] }],
    };
    const helm = ['helm', 'install', 'hawser', CHART, '-n', 'hawser', '--create-namespace', '-f', '-'];
    await lab.kube.on('cp', helm, { input: JSON.stringify(values) });
    await Promise.all(Object.keys(values.backends).map((backend) => soon(() => lab.ready(backend))));
  }),
  LAB_START_MS,
);

afterAll(async () => {
  await lab?.stop();
}, 120_000);

it(
  "has a volume's files labelled for its pod, which keeps other pods out",
  noted(async () => {
    const names = Object.keys(LABELLED);
    await start(confined('first', 's0:c1,c2', names), ...classesAndClaims(LABELLED));
    expect(await sh('first', 'cat /proc/self/attr/current')).toContain(':container_t:s0:c1,c2');
    expect(await writable('first', names)).toEqual(names);

    const { uid } = (await lab.kube.get('pod', 'first')).metadata;
    const folders = `/var/lib/kubelet/pods/${uid}/volumes/kubernetes.io~csi`;
    const stranger = confined('stranger', 's0:c3,c4', names);
    const volumes = names.map(async (name) => {
      const { volumeName } = (await lab.kube.get('pvc', name)).spec;
      return { name, hostPath: { path: `${folders}/${volumeName}/mount`, type: 'Directory' } };
    });
    await start({ ...stranger, spec: { ...stranger.spec, volumes: await Promise.all(volumes) } });
    expect(await writable('stranger', names)).toEqual([]);
    await kubectl('delete', 'pods', 'stranger');
  }),
);

it(
  'hands the volumes on to a pod of another level',
  noted(async () => {
    const names = Object.keys(LABELLED);
    await kubectl('delete', 'pods', 'first');
    await start(confined('second', 's0:c5,c6', names));
    expect(await writable('second', names)).toEqual(names);
    expect(await sh('second', `cat ${names.map((name) => `/${name}/file`).join(' ')}`)).toBe(
      names.map(() => 'first\nsecond').join('\n'),
    );
  }),
);

it(
  'gives a confined pod a raw device',
  noted(async () => {
    const user = confined('raw', 's0:c1,c2', ['raw']);
    Object.assign(user.spec.containers[0], { volumeMounts: [], volumeDevices: [{ name: 'raw', devicePath: '/raw' }] });
    await start(user, ...classesAndClaims({ raw: LABELLED.image }, { spec: { volumeMode: 'Block' } }));
    expect(await sh('raw', 'echo written | dd of=/raw conv=fsync && head -n 1 /raw')).toBe('written');
  }),
);

it(
  "shares CephFS between pods of different levels, with the manual's mount option",
  noted(async () => {
    const names = Object.keys(CEPHFS);
    const spec = { accessModes: ['ReadWriteMany'] };
    await start(confined('left', 's0:c1,c2', names), ...classesAndClaims(CEPHFS, { spec, ...SHARED }));
    await start(confined('right', 's0:c3,c4', names));
    for (const name of ['left', 'right']) expect(await writable(name, names)).toEqual(names);
  }),
);

it(
  'takes a context that has commas in it',
  noted(async () => {
    const classes = { ...CEPHFS, image: LABELLED.image };
    const names = Object.keys(classes).map((name) => `own-${name}`);
    const mountOptions = ['context="system_u:object_r:container_file_t:s0:c7,c8"'];
    await start(confined('owner', 's0:c7,c8', names), ...classesAndClaims(classes, { prefix: 'own-', mountOptions }));
    await start(confined('other', 's0:c7,c9', names));
    expect(await writable('owner', names)).toEqual(names);
    expect(await writable('other', names)).toEqual([]);
  }),
);

it(
  'deletes every volume, with a controller that is confined too',
  noted(async () => {
    await kubectl('delete', 'pods', '--all', '--timeout=240s');
    const patch = JSON.stringify({ spec: { placement: { controller: placedOn() } } });
    await kubectl('patch', 'storagebackend', 'local', '--type=merge', '-p', patch);
    const controllers = '--selector=hawser.dev/backend=local,app.kubernetes.io/component=controller';
    await soon(async () => {
      const { items } = await lab.kube.get('pods', '-n', 'hawser', controllers);
      expect(items.map(({ spec }) => spec.nodeName)).toEqual([REAL_NODE]);
    });
    const context = ['cat', '/proc/self/attr/current'];
    expect(await kubectl('-n', 'hawser', 'exec', 'deploy/hawser-local-controller', '--', ...context)).toContain(
      ':container_t:',
    );

    await kubectl('delete', 'pvc', '--all', '--timeout=240s');
    await soon(async () => expect((await lab.kube.get('pv')).items).toEqual([]));
    expect(await node.sh('findmnt -rno TARGET | grep -e hawser.dev -e /var/lib/hawser/ || :')).toBe('');
  }),
);
