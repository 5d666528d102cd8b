// What needs the kernel's drivers on two nodes at once, and the connectors that long/appliance-deployed leaves out.
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { imagesIn } from '../appliance.js';
import { CHART, claim, pod, reporting, storageClass } from '../installed.js';
import { type KubeLab, LAB_START_MS, REPO, eventually, install, scratch, startKube } from '../labs.js';
import { type RealNode, placedOn, startRealNode } from '../real-node.js';
import { followWriter, writerPreferring } from '../real-node-writer.js';
import { buildScaffoldImage } from '../scaffold-image.js';
import { volumeMove } from '../volume-moves.js';

const IMAGE = 'localhost/hawser-with-acme:lab';
const ADDRESS = '10.77.0.1';
const NODES = ['node3', 'node4'];
const WAITING = { volumeBindingMode: 'WaitForFirstConsumer' };
/** A node's label that says which driver it runs. With all at once, it would be too slow. */
const SERVED = 'lab/backend';

const folder = scratch();
const [project, applianceDir, archive] = ['acme', 'appliance', 'image.tar'].map((name) => join(folder, name));

let kube: KubeLab;
let first: RealNode;
let second: RealNode;

const say = (text: string) => process.stderr.write(`[${process.uptime().toFixed(0)} s] ${text}\n`);
const soon = <T>(check: () => T | Promise<T>) => eventually(check, 180_000, 2000);
const kubectl = (...args: string[]) => kube.kubectl(...args);
const writesOn = (name: string, { name: node }: RealNode) =>
  soon(async () =>
    expect(await kubectl('logs', `${name}-0`, '--request-timeout=5s')).toContain(`acknowledged ${node}`),
  );

/** Each test has a back end of its own, so each failure is reported. */
const noted = (test: () => Promise<void>) => reporting(() => kube && { report })(test);

async function report() {
  const script = `kubectl get hawser -o wide; kubectl get nodes,pods,pvc,pv,volumeattachments -A -o wide
    kubectl get events -A --field-selector type=Warning | grep -v MissingClusterDNS | tail -30
    for pod in $(kubectl -n hawser get pods -o name); do echo "$pod"; kubectl -n hawser logs --request-timeout=10s --tail=25 "$pod"; done`;
  return (await kube.on('cp', ['sh', '-c', script], { reject: false, all: true, timeout: 90_000 })).all;
}

/** Deploys a back end on these nodes, in place of the last one. */
async function serve(name: string, spec: object, nodes = NODES) {
  await kubectl('label', '--overwrite', 'nodes', ...NODES, `${SERVED}=none`);
  await kubectl('label', '--overwrite', 'nodes', ...nodes, `${SERVED}=${name}`);
  const placement = { node: { nodeSelector: { [SERVED]: name } } };
  await kube.apply({
    apiVersion: 'hawser.dev/v1alpha1',
    kind: 'StorageBackend',
    metadata: { name },
    spec: { ...spec, placement },
  });
  await soon(() => kubectl('wait', '--for=condition=Ready', `storagebackend/${name}`, '--timeout=0'));
  say(`${name} is ready.`);
}

async function clear() {
  await kubectl('delete', 'statefulsets,pods,pvc', '--all', '--wait=false');
  await soon(async () => expect(await kubectl('get', 'pods,pvc,volumeattachments,volumeholds', '-o', 'name')).toBe(''));
}

beforeAll(
  noted(async () => {
    await install('node', 'image', 'tgt');
    const modules = [join(REPO, 'test/lab/fixtures/disks-backend.mjs')];
    [kube] = await Promise.all([
      startKube(),
      buildScaffoldImage(project, IMAGE, archive, ['--template=appliance'], modules),
    ]);
    async function installOperator() {
      await kubectl('cordon', 'node2');
      await kube.on('node1', ['ctr', '-n', 'k8s.io', 'images', 'import', archive]);
      const values = { image: IMAGE, operator: { replicas: 1 }, settings: { controllerReplicas: 1 } };
      const helm = ['helm', 'install', 'hawser', CHART, '-n', 'hawser', '--create-namespace', '-f', '-'];
      await kube.on('cp', helm, { input: JSON.stringify(values) });
    }
    const joining = Promise.all(NODES.map((name) => startRealNode(kube, archive, { name })));
    [[first, second]] = await Promise.all([joining, installOperator()]);
    say('The nodes have joined.');
  }),
  LAB_START_MS,
);

afterAll(() => kube?.stop(), 120_000);

describe('a VolumeMove', () => {
  beforeAll(
    noted(async () => {
      await Promise.all([first, second].map(({ sh }) => sh('zpool create -m none tank /dev/disk/by-id/virtio-blank1')));
      await serve('zfs', {});
    }),
  );

  it.each([
    ['dataset', 'zfs'],
    ['zvol', 'ext4'],
  ])('takes a %s to the other node under its writer', (name, fstype) =>
    noted(async () => {
      const className = storageClass(name, 'zfs.hawser.dev', { poolname: 'tank', fstype }, WAITING);
      await kube.apply(className, claim(name, name, {}, '32Mi'), writerPreferring(first.name, name));
      await writesOn(name, first);
      const expectNothingLost = await followWriter(kube, first, name);

      await kube.apply(volumeMove(name, second.name));
      await kubectl('wait', '--for=condition=Complete', `volumemove/${name}`, '--timeout=300s');
      await writesOn(name, second);
      await expectNothingLost();
      const datasetsOn = ({ sh }: RealNode) => sh('zfs list -Ht all -o name');
      const { volumeName } = (await kube.get('pvc', name)).spec;
      expect([await datasetsOn(first), await datasetsOn(second)]).toEqual(['tank', `tank\ntank/${volumeName}`]);

      await clear();
      await soon(async () => expect(await datasetsOn(second)).toBe('tank'));
    })(),
  );
});

describe('a back end with iSCSI and a driver name of its own', () => {
  const DRIVER = 'csi.acme.example';
  /** Leaves it only the appliance's disks, and ssh. */
  const ISOLATE = `iptables -N lab; iptables -A lab -s 127.0.0.1 -j RETURN; iptables -A lab -p tcp -m multiport --ports 22,3260 -j RETURN
    iptables -A lab -j DROP; iptables -I INPUT -j lab; iptables -I OUTPUT -j lab`;

  beforeAll(
    noted(async () => {
      // It ends with the cluster.
      kube.on('cp', ['node', join(project, 'server/dist/main.js'), applianceDir, ADDRESS], { reject: false });
      await Promise.all([first, second].map(({ sh }) => sh('systemctl start iscsid')));
      for (const key of ['token', 'chap']) {
        const stringData = { [key]: await soon(() => readFileSync(join(applianceDir, key), 'utf8')) };
        await kube.apply({
          apiVersion: 'v1',
          kind: 'Secret',
          metadata: { name: key, namespace: 'hawser' },
          stringData,
        });
      }
      await serve('acme', {
        ...{
          package: 'hawser-backend-acme',
          driverName: DRIVER,
          controllerSecretName: 'token',
          nodeSecretName: 'chap',
        },
        config: { url: `http://${ADDRESS}:8260` },
      });
    }),
  );

  it(
    'fails over from a node that is cut off and still reaches its disk, and takes that node back',
    noted(async () => {
      const className = storageClass('acme', DRIVER, { failover: 'auto' }, WAITING);
      await kube.apply(className, claim('acme', 'acme'), writerPreferring(first.name, 'acme'));
      await writesOn('acme', first);
      const expectNothingLost = await followWriter(kube, first, 'acme');

      await first.sh(ISOLATE);
      say('The node is cut off.');
      try {
        await writesOn('acme', second);
        say('The writer goes on.');
        await first.sh('pgrep -f "acknowledged [$]record"');
        await expectNothingLost();
      } finally {
        await first.sh('iptables -F lab');
      }
      await soon(async () => {
        expect(await first.sh('ls /sys/class/iscsi_session')).toBe('');
        expect((await kube.get('node', first.name)).spec.taints.map(({ key }) => key)).toEqual(['lab/emulated']);
        expect((await kube.get('volumeattachments')).items).toMatchObject([{ spec: { nodeName: second.name } }]);
      });
      await expectNothingLost();

      // Its fence must be gone, or it could not write.
      const expectAllKept = await followWriter(kube, second, 'acme');
      await kubectl('delete', 'pod', 'acme-0', '--timeout=120s');
      await writesOn('acme', first);
      await expectAllKept();

      await clear();
      await soon(() => expect(imagesIn(applianceDir)).toEqual([]));
    }),
  );
});

describe("a node's pod", () => {
  const uuid = randomUUID();
  const nqn = 'nqn.2014-08.com.example:lab';
  const DISKS = {
    nvme: { size: 2 ** 26, disk: { kind: 'nvme', portal: '10.77.0.14', nqn, uuid } },
    plugged: { size: 2 ** 32, disk: { kind: 'disk', serial: 'blank2' } },
  };
  const TARGET = `modprobe nvmet-tcp; mkfs.ext4 -q -b 4096 /root/nvme.img 64M; cd /sys/kernel/config/nvmet
    mkdir -p subsystems/${nqn}/namespaces/1 ports/1; echo 1 >subsystems/${nqn}/attr_allow_any_host
    (cd subsystems/${nqn}/namespaces/1; echo /root/nvme.img >device_path; echo ${uuid} >device_uuid; echo 1 >enable)
    cd ports/1; echo tcp >addr_trtype; echo ipv4 >addr_adrfam; echo 10.77.0.14 >addr_traddr; echo 4420 >addr_trsvcid
    ln -s /sys/kernel/config/nvmet/subsystems/${nqn} subsystems/`;

  function volumeAndClaim([name, described]: [string, object]) {
    const claimed = claim(name, '', { volumeName: name });
    const csi = {
      driver: 'disks.hawser.dev',
      volumeHandle: name,
      volumeAttributes: { disk: JSON.stringify(described) },
    };
    const spec = { accessModes: ['ReadWriteOnce'], capacity: claimed.spec.resources.requests, csi };
    return [{ apiVersion: 'v1', kind: 'PersistentVolume', metadata: { name }, spec }, claimed];
  }

  it(
    'connects an NVMe namespace and finds a plugged disk, and lets both go after a restart',
    noted(async () => {
      await Promise.all([second.sh(TARGET), first.sh('mkfs.ext4 -q /dev/disk/by-id/virtio-blank2')]);
      await serve('disks', { package: '/usr/local/lib/disks-backend.mjs' }, [first.name]);
      const user = pod('disks', Object.keys(DISKS), 'trap exit TERM; sleep 3600 & wait');
      Object.assign(user.spec, placedOn(first.name));
      await kube.apply(...Object.entries(DISKS).flatMap(volumeAndClaim), user);
      await kubectl('wait', '--for=condition=Ready', 'pod/disks', '--timeout=180s');

      await kubectl('-n', 'hawser', 'delete', 'pods', `--field-selector=spec.nodeName=${first.name}`, '--timeout=90s');
      await kubectl('exec', 'disks', '--', 'sh', '-ec', 'for dir in nvme plugged; do echo $dir >/$dir/file; done');
      await clear();
      expect(await first.sh('ls /sys/class/nvme; debugfs -R "cat file" /dev/disk/by-id/virtio-blank2')).toBe('plugged');
      expect(await second.sh('debugfs -R "cat file" /root/nvme.img')).toBe('nvme');
    }),
  );
});
