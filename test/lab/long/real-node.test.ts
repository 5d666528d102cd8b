// Hawser on a node as people have them: systemd, cgroup v2, udev, OpenZFS and the kernel's Ceph clients.
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { commandsIn } from '../../code-blocks.js';
import { CHART, IMAGE, type Installed, claim, pod, reporting, startInstalled, storageClass } from '../installed.js';
import { LAB_START_MS, eventually, install, scratch } from '../labs.js';
import { REAL_NODE, type RealNode, addEmptyModules, placedOn, startRealNode } from '../real-node.js';
import { followWriter, writerPreferring } from '../real-node-writer.js';
import { SNAPSHOT_CRDS, deleteSnapshot, requestSnapshot } from '../snapshot-api.js';

const NEXT_IMAGE = 'localhost/hawser:next';
const ON_REAL_NODE = { 'kubernetes.io/hostname': REAL_NODE };
const SECURE = 'ms_mode=secure';
const MIB = 2 ** 20;

const ZFS = { dataset: { poolname: 'tank', fstype: 'zfs' }, zvol: { poolname: 'tank', fstype: 'ext4' } };
const KERNEL = { krbd: { pool: 'rbd', mapOptions: SECURE }, kcephfs: { fsName: 'cephfs', mounter: 'kernel' } };
const FUSE = { qemu: { pool: 'rbd', mounter: 'qemu-storage-daemon' }, fuse: { fsName: 'cephfs', mounter: 'fuse' } };
const ALL = Object.keys({ ...ZFS, ...KERNEL, ...FUSE });

let lab: Installed;
let node: RealNode;

const noted = reporting(() => lab);
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const soon = <T>(check: () => T | Promise<T>, limitMs = 360_000) => eventually(check, limitMs, 2000);
const sh = (name: string, script: string) => kubectl('exec', name, '--', 'sh', '-ec', script);
const running = (name: string) => kubectl('wait', '--for=condition=Ready', `pod/${name}`, '--timeout=240s');
const volumeOf = async (name: string) => lab.kube.get('pv', (await lab.kube.get('pvc', name)).spec.volumeName);
const ready = (backend: string) => soon(() => lab.ready(backend));

/** A pod on the real node, which mounts each claim at /CLAIM and comes back after a reboot. */
function user(name: string, claims: string[], work = '') {
  // Without the trap, systemd waits 90 seconds for it at a reboot.
  const made = pod(name, claims, `trap exit TERM; ${work}\nsleep 86400 & wait`);
  return { ...made, spec: { ...made.spec, restartPolicy: 'Always', ...placedOn() } };
}

function classesAndClaims(backend: string, classes: object, rest = {}) {
  return Object.entries(classes).flatMap(([name, parameters]) => [
    storageClass(name, `${backend}.hawser.dev`, parameters, { allowVolumeExpansion: true, ...rest }),
    claim(name, name, {}, '64Mi'),
  ]);
}

/** Raises the claims to 256Mi, and waits until the pod, which keeps running, has that room. */
async function growUnder(name: string, claims: string[]) {
  const patch = JSON.stringify({ spec: { resources: { requests: { storage: '256Mi' } } } });
  await kubectl('patch', 'pvc', ...claims, '--type=merge', '-p', patch);
  await soon(async () => {
    // kubelet looks for a pending resize when a pod changes, and else only once a minute.
    await kubectl('annotate', '--overwrite', 'pod', name, `lab/looked=${Date.now()}`);
    const claimed = (await lab.kube.get('pvc')).items.filter(({ metadata }) => claims.includes(metadata.name));
    expect(claimed.map(({ status }) => status.capacity.storage)).toEqual(claims.map(() => '256Mi'));
  });
  const totals = await sh(name, `stat -f -c '%b %S' ${claims.map((one) => `/${one}`).join(' ')}`);
  for (const [blocks, size] of totals.split('\n').map((line) => line.split(' ').map(Number)))
    expect(blocks * size).toBeGreaterThan(200 * MIB);
  expect((await lab.kube.get('pod', name)).status.containerStatuses[0].restartCount).toBe(0);
}

beforeAll(
  noted(async () => {
    await install('node');
    lab = await startInstalled({ controllerFlags: '--pvclaimbinder-sync-period=1s', cephFs: true, bare: true });
    await addEmptyModules(lab.kube);
    await lab.kube.apply(...SNAPSHOT_CRDS);
    node = await startRealNode(lab.kube);
    const values = {
      image: IMAGE,
      backends: { ceph: { secretName: 'ceph' }, zfs: { placement: { node: { nodeSelector: ON_REAL_NODE } } } },
      secrets: { ceph: { userID: 'hawser', userKey: lab.userKey } },
      cephClusters: [{ clusterID: 'main', monitors: ['10.77.0.1:3300'], cephFS: { kernelMountOptions: SECURE } }],
    };
    const helm = ['helm', 'install', 'hawser', CHART, '-n', 'hawser', '--create-namespace', '-f', '-'];
    await lab.kube.on('cp', helm, { input: JSON.stringify(values) });
    await Promise.all([ready('zfs'), ready('ceph')]);
  }),
  LAB_START_MS,
);

afterAll(async () => {
  await lab?.stop();
}, 120_000);

describe('ZFS', () => {
  it(
    'makes a mirror of two blank disks for a StoragePool',
    noted(async () => {
      expect(await node.sh('cat /proc/1/comm; stat -fc %T /sys/fs/cgroup')).toBe('systemd\ncgroup2fs');
      const devices = ['blank1', 'blank2'].map((name) => `/dev/disk/by-id/virtio-${name}`);
      await lab.kube.apply({
        apiVersion: 'hawser.dev/v1alpha1',
        kind: 'StoragePool',
        metadata: { name: 'tank' },
        spec: { backend: 'zfs', node: REAL_NODE, devices, parameters: { layout: 'mirror' } },
      });
      await soon(async () => expect(await lab.condition('storagepools', 'tank')).toMatchObject({ status: 'True' }));
      expect(await node.sh('zpool status tank')).toMatch(/mirror-0 +ONLINE/);
    }),
  );

  it(
    'serves a dataset and a zvol, which name their claims, and whose PVs name them',
    noted(async () => {
      const waiting = { volumeBindingMode: 'WaitForFirstConsumer' };
      await lab.kube.apply(...classesAndClaims('zfs', ZFS, waiting), user('zfs', Object.keys(ZFS)));
      await running('zfs');
      await sh('zfs', 'for dir in /dataset /zvol; do echo first >$dir/file; sync $dir/file; done');

      const listed = await node.sh('zfs list -Ho dev.hawser:claim,name,type');
      for (const [name, type] of Object.entries({ dataset: 'filesystem', zvol: 'volume' })) {
        const { poolname, dataset } = (await volumeOf(name)).spec.csi.volumeAttributes;
        expect(poolname).toBe('tank');
        expect(listed.split('\n')).toContain(`default/${name}\t${dataset}\t${type}`);
      }
    }),
  );

  it(
    'restores their snapshots and clones them, and frees the copies',
    noted(async () => {
      const names = Object.keys(ZFS);
      for (const name of names) await requestSnapshot(lab.kube, name, (await volumeOf(name)).spec.csi);
      const contents = names.map((name) => `volumesnapshotcontent/${name}`);
      await kubectl('wait', '--for=jsonpath={.status.readyToUse}=true', ...contents, '--timeout=120s');
      await sh('zfs', 'for dir in /dataset /zvol; do echo second >$dir/file; sync $dir/file; done');

      const sources = {
        restored: { apiGroup: 'snapshot.storage.k8s.io', kind: 'VolumeSnapshot' },
        clone: { kind: 'PersistentVolumeClaim' },
      };
      const copies = Object.entries(sources).flatMap(([how, source]) =>
        names.map((name) => claim(`${name}-${how}`, name, { dataSource: { ...source, name } }, '64Mi')),
      );
      const copied = copies.map(({ metadata }) => metadata.name);
      await lab.kube.apply(...copies, user('copies', copied));
      await running('copies');
      const read = await sh('copies', `cat ${copied.map((name) => `/${name}/file`).join(' ')}`);
      expect(read.split('\n')).toEqual(['first', 'first', 'second', 'second']);

      await kubectl('delete', 'pod/copies', ...copied.map((name) => `pvc/${name}`), '--timeout=120s');
      await soon(async () => expect((await lab.kube.get('pv')).items).toHaveLength(2));
      for (const name of names) await deleteSnapshot(lab.kube, name);
      expect((await node.sh('zfs list -Ht all -o name')).split('\n')).toHaveLength(3);
    }),
  );

  it(
    'grows the dataset and a mounted ext4',
    noted(() => growUnder('zfs', Object.keys(ZFS))),
  );
});

describe('Ceph', () => {
  it(
    "serves RBD and CephFS through the kernel's clients, and grows them while they are mounted",
    noted(async () => {
      await lab.kube.apply(...classesAndClaims('ceph', KERNEL), user('kernel', Object.keys(KERNEL)));
      await running('kernel');
      const mounts = await sh('kernel', 'cat /proc/mounts');
      expect(mounts).toMatch(/^\/dev\/rbd\d+ \/krbd ext4 /m);
      expect(mounts).toMatch(new RegExp(` /kcephfs ceph .*${SECURE}`));
      expect(await node.sh('cat /sys/bus/rbd/devices/*/config_info')).toContain(SECURE);
      await growUnder('kernel', Object.keys(KERNEL));
    }),
  );

  it(
    'is upgraded under a writer on FUSE, which sees no error',
    noted(async () => {
      const write = 'for dir in /qemu /fuse; do echo $n | dd of=$dir/log oflag=append conv=notrunc,fsync || exit; done';
      const writer = `n=0; while [ ! -e /fuse/stop ]; do n=$((n + 1)); ${write} 2>/dev/null; sleep 2; done`;
      await lab.kube.apply(...classesAndClaims('ceph', FUSE), user('fuse', Object.keys(FUSE), writer));
      await running('fuse');
      const helpers = () => node.sh('cat /sys/fs/cgroup/hawser-helpers/cgroup.procs');
      const before = await helpers();
      expect(before.split('\n')).toHaveLength(2);

      const tag = ['ctr', '-n', 'k8s.io', 'images', 'tag', IMAGE, NEXT_IMAGE];
      await Promise.all([node.sh(tag.join(' ')), lab.kube.on('node1', tag), lab.kube.on('node2', tag)]);
      const upgrade = ['helm', 'upgrade', 'hawser', CHART, '-n', 'hawser', '--reuse-values'];
      await lab.kube.on('cp', [...upgrade, '--set', `image=${NEXT_IMAGE}`]);
      await soon(async () => {
        const pods = (await lab.kube.get('pods', '-n', 'hawser')).items;
        expect(new Set(pods.map(({ spec }) => spec.containers[0].image))).toEqual(new Set([NEXT_IMAGE]));
      });
      await Promise.all([ready('zfs'), ready('ceph')]);

      const lines = async () => (await sh('fuse', 'cat /qemu/log')).split('\n');
      const written = (await lines()).length;
      await soon(async () => expect((await lines()).length).toBeGreaterThan(written));
      await sh('fuse', 'touch /fuse/stop');
      expect((await lab.kube.get('pod', 'fuse')).status.containerStatuses[0].restartCount).toBe(0);
      expect(await helpers()).toBe(before);
    }),
  );
});

describe('the node', () => {
  it(
    'takes a helper out of a container that has a cgroup namespace of its own, as Docker gives one',
    noted(async () => {
      const program = `
        import local from '@hawser/backend-local';
        import { Helpers, backgroundCall } from '@hawser/sdk';
        import { startEngine } from '@hawser/sdk/engine';
        const engine = await startEngine({ backend: local, dataDir: '/tmp/private' });
        const call = backgroundCall(engine.log, AbortSignal.timeout(60_000));
        console.log('pid', await engine.resolve(Helpers).start('nap', ['sleep', '600'], { ready: () => true }, call));
        await engine.stop();`;
      const script = 'cd /usr/local/lib && unshare --cgroup node --input-type=module -e "$0"';
      const printed = await kubectl('-n', 'hawser', 'exec', 'ds/hawser-zfs-node', '--', 'sh', '-c', script, program);
      const [, pid] = /pid (\d+)/.exec(printed);
      expect(await node.sh(`cat /proc/${pid}/cgroup; kill ${pid}`)).toBe('0::/hawser-helpers');
    }),
  );

  it.each(['clean', 'reset'] as const)('gives each pod its data back after a reboot (%s)', (how) =>
    noted(async () => {
      const users = Object.entries({ zfs: ZFS, kernel: KERNEL, fuse: FUSE });
      const files = (claims: object) => Object.keys(claims).map((name) => `/${name}/${how}`);
      for (const [name, claims] of users)
        await sh(
          name,
          `for file in ${files(claims).join(' ')}; do echo $file >$file; sync $file $(dirname $file); done`,
        );

      await node.reboot(how);
      for (const [name, claims] of users) {
        const read = await soon(() => sh(name, `cat ${files(claims).join(' ')} && touch ${files(claims).join(' ')}`));
        expect(read.split('\n')).toEqual(files(claims));
      }
      await Promise.all([ready('zfs'), ready('ceph')]);
    })(),
  );

  it(
    'is left with no volume, mount or helper once the claims are deleted',
    noted(async () => {
      await kubectl('delete', 'pods', '--all', '--timeout=180s');
      await kubectl('delete', 'pvc', ...ALL, '--timeout=60s');
      await soon(async () => expect((await lab.kube.get('pv')).items).toEqual([]));
      const left = `zfs list -Ht all -o name; findmnt -rno TARGET | grep -e hawser.dev -e /var/lib/hawser/ || :
        ls /sys/bus/rbd/devices; cat /sys/fs/cgroup/hawser-helpers/cgroup.procs`;
      expect(await node.sh(left)).toBe('tank');
    }),
  );
});

describe("a writer on the kernel's RBD client", () => {
  const acknowledgedOn = (where: RegExp) =>
    soon(async () => expect(await kubectl('logs', 'moved-0', '--request-timeout=5s')).toMatch(where));

  beforeAll(
    noted(async () => {
      const writer = writerPreferring(REAL_NODE, 'moved');
      await lab.kube.apply(...classesAndClaims('ceph', { moved: { pool: 'rbd', failover: 'auto' } }), writer);
      await acknowledgedOn(/acknowledged node3/);
    }),
  );

  it(
    'comes through a rotation of the key, by the commands of the manual',
    noted(async () => {
      const [, makeUser, changeSecret, listClients, showUsers, drain, removeUser] = commandsIn(
        'ceph.md',
        'Rotating a key',
      );
      const cwd = scratch();
      const run = async (commands: string) => {
        const script = `OLD=hawser NEW=hawser-2 SECRET=ceph\n${commands.replaceAll('NODE', REAL_NODE)}`;
        return (await lab.ceph.run(['bash', '-eo', 'pipefail', '-c', script], { cwd })).stdout;
      };
      await run(makeUser + changeSecret);
      await soon(async () => {
        const { items } = await lab.kube.get('pods', '-n', 'hawser', '-l', 'hawser.dev/backend=ceph');
        expect(items.map(({ status }) => status.containerStatuses[0].ready)).toEqual(Array(5).fill(true));
      });
      await soon(async () => expect(await run(listClients)).toMatch(/^10\.77\.0\.13:0\/\d+$/));
      expect(await run(showUsers)).toMatch(/^node3\t\S+\tmoved-0$/);

      const [evict, , uncordon] = drain.split('\n');
      await run(evict);
      await acknowledgedOn(/acknowledged node[12]/);
      await run(uncordon);
      await soon(async () => expect(await run(listClients)).toBe(''));
      await run(removeUser);

      await kubectl('delete', 'pod', 'moved-0');
      await acknowledgedOn(/acknowledged node3/);
      expect(await node.sh('cat /sys/bus/rbd/devices/*/config_info')).toContain('name=hawser-2');
    }),
  );

  it(
    'moves to another node when the cable is cut, and loses nothing',
    noted(async () => {
      const expectNothingLost = await followWriter(lab.kube, node, 'moved');
      await node.cable('down');
      await soon(async () => expect((await lab.kube.get('pod', 'moved-0')).spec.nodeName).toMatch(/node[12]/));
      await acknowledgedOn(/acknowledged node[12]/).finally(() => node.cable('up'));
      await soon(async () => expect(await node.sh('ls /sys/bus/rbd/devices')).toBe(''));
      await expectNothingLost();
    }),
  );
});
