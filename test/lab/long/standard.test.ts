import { dirname, join, relative } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { bytesOf } from '../../../packages/kube-controllers/src/volumes/quantity.js';
import { commandsIn } from '../../code-blocks.js';
import { type ClaimsCluster, DRIVER, startClaimsCluster } from '../claims-cluster.js';
import { claim, pod, reporting, storageClass } from '../installed.js';
import { LAB_START_MS, eventually, install } from '../labs.js';
import {
  type LabBackend,
  WAIT_MS,
  namingSecret,
  startCephBackend,
  startGranting,
  startNfs,
  startZfs,
} from '../standard-backends.js';
import {
  CSI_SIDECARS,
  installStandardRights,
  logsOf,
  sidecarPods,
  snapshotControllerPod,
  standardCrds,
} from '../standard-programs.js';

const SNAPSHOT = 'snapshot.storage.k8s.io';
const MIB = 2 ** 20;
const RAW = { volumeMode: 'Block' };
const [, HAND_OVER] = commandsIn('claims.md', 'The standard sidecars');

let lab: ClaimsCluster;

const soon = <T>(check: () => Promise<T>) => eventually(check, WAIT_MS, 500);
const becomes = (object, state) => soon(async () => expect(await lab.get(object)).toMatchObject(state));
const gone = (object) => soon(async () => expect(await lab.get(object)).toBeUndefined());
const named = (apiVersion: string, kind: string, name: string, namespace?: string) => ({
  apiVersion,
  kind,
  metadata: { name, namespace },
});
const capacities = (labelSelector: string) =>
  lab.list({ apiVersion: 'storage.k8s.io/v1', kind: 'CSIStorageCapacity' }, { labelSelector });

async function volumeOf(data) {
  await becomes(data, { status: { phase: 'Bound' } });
  return lab.get(named('v1', 'PersistentVolume', (await lab.get(data)).spec.volumeName));
}

/** A back end, its classes, and whoever serves its claims. It starts with its first test. */
class Site {
  backend!: LabBackend;
  sidecars: ReturnType<typeof sidecarPods> = [];
  /** That of the test whose turn it is. */
  className!: string;
  private server?: string;
  private started?: Promise<void>;
  private last: Promise<unknown> = Promise.resolve();
  private readonly noted = reporting(() => this);

  constructor(
    readonly name: string,
    private readonly startBackend: (lab: ClaimsCluster) => Promise<LabBackend>,
  ) {}

  /** Sites run beside each other, and one site's tests take turns. Each must leave the storage system as it found it. */
  inTurn(className: string, test: (site: Site) => Promise<void>) {
    const run = this.noted(async () => {
      this.className = className;
      await (this.started ??= this.start());
      const before = await soon(() => this.backend.contents());
      await test(this);
      await soon(async () => expect(before).toEqual(expect.arrayContaining(await this.backend.contents())));
    });
    const done = this.last.then(run, run);
    this.last = done;
    return done;
  }

  private async start() {
    const { name } = this;
    const driver = `${name}.hawser.dev`;
    this.backend = await this.startBackend(lab);
    const { classes, classOptions, snapshotParameters } = this.backend;
    const options = { allowVolumeExpansion: true, ...classOptions };
    const snapshotClass = named(`${SNAPSHOT}/v1`, 'VolumeSnapshotClass', name);
    await lab.create(
      ...Object.entries(classes).map(([className, parameters]) => storageClass(className, driver, parameters, options)),
      { ...snapshotClass, driver, deletionPolicy: 'Delete', parameters: snapshotParameters },
    );
  }

  /** Restarts the controller with or without its volume controllers, and runs the sidecars in their place. */
  async leaveClaimsTo(who: 'Hawser' | 'the sidecars', beforeSidecars?: () => Promise<unknown>) {
    if (this.server === who) return;
    await lab.remove(...this.sidecars);
    await Promise.all(this.sidecars.map(gone));
    const { endpoint } = await this.backend.restartController(
      `--volume-controllers=${who === 'Hawser' ? 'on' : 'off'}`,
    );
    await beforeSidecars?.();
    // The nodes see the /var/lib of `cp` here.
    const folder = join(lab.kube.dir, 'cp/lib', relative('/var/lib', dirname(new URL(endpoint).pathname)));
    this.sidecars = who === 'Hawser' ? [] : sidecarPods(this.name, folder, this.backend);
    await lab.create(...this.sidecars);
    this.server = who;
  }

  /** To the sidecars, with the manual's commands. */
  handOver() {
    const script = [
      'env',
      `BACKEND=${this.name}`,
      `DRIVER=${this.name}.hawser.dev`,
      'bash',
      '-eo',
      'pipefail',
      '-c',
      HAND_OVER,
    ];
    return this.leaveClaimsTo('the sidecars', () => lab.kube.on('cp', script));
  }

  /** A claim in use. `file` is on its filesystem, or is its device. */
  async startWorkload(name: string, spec = {}, storage?: string) {
    const [raw, { className }] = ['volumeMode' in spec, this];
    const data = claim(`${className}-${name}`, raw ? `${className}-raw` : className, spec, storage);
    await lab.create(data);
    const user = await this.backend.use(data);
    const volume = await volumeOf(data);
    const file = raw ? user.path : `${user.path}/file`;
    return {
      data,
      user,
      volume,
      write: (text: string) => user.run(`echo ${text} | dd of=${file} conv=fsync`),
      read: () => user.run(`head -n 1 ${file}`),
      delete: async () => {
        await soon(async () => expect((await this.backend.contents()).join()).toContain(volume.metadata.name));
        await user.stop();
        await lab.remove(data);
        await gone(volume);
      },
    };
  }

  async takeSnapshot({ data: { metadata } }) {
    const snapshot = named(`${SNAPSHOT}/v1`, 'VolumeSnapshot', metadata.name, 'default');
    const spec = { volumeSnapshotClassName: this.name, source: { persistentVolumeClaimName: metadata.name } };
    await lab.create({ ...snapshot, spec });
    await becomes(snapshot, { status: { readyToUse: true } });
    const { status } = await lab.get(snapshot);
    return {
      size: status.restoreSize,
      dataSource: { apiGroup: SNAPSHOT, kind: snapshot.kind, name: metadata.name },
      async delete() {
        const content = named(snapshot.apiVersion, 'VolumeSnapshotContent', status.boundVolumeSnapshotContentName);
        await lab.remove(snapshot);
        await Promise.all([snapshot, content].map(gone));
      },
    };
  }

  async report() {
    const logs = await logsOf(lab.kube, [snapshotControllerPod(), ...this.sidecars]);
    return [await lab.report(), await this.backend?.report?.(), ...logs.map((log) => log.slice(-4000))].join('\n');
  }
}

const [granting, ceph, zfs, nfs] = [
  new Site('granting', startGranting),
  new Site('ceph', startCephBackend),
  new Site('zfs', startZfs),
  new Site('nfs', startNfs),
];
const SITE_OF_CLASS = { granting, ceph, cephfs: ceph, zfs, nfs };
const BLOCK = ['granting', 'ceph', 'zfs'];
const WITH_SNAPSHOTS = [...BLOCK, 'cephfs'];

function on(classNames: string[], title: string, test: (site: Site) => Promise<void>) {
  for (const name of classNames)
    it.concurrent(`${name}: ${title}`, () => SITE_OF_CLASS[name].inTurn(name, test), 2 * LAB_START_MS);
}

const cloneOf = ({ data }) => ({ dataSource: { kind: data.kind, name: data.metadata.name } });

async function expand({ data, user }) {
  await lab.patch(data, { spec: { resources: { requests: { storage: '640Mi' } } } });
  await soon(async () => {
    await user.nudge();
    expect((await lab.get(data)).status.capacity.storage).toBe('640Mi');
  });
  expect(Number(await user.run(`df -Pm ${user.path} | awk 'END { print $2 }'`))).toBeGreaterThan(500);
}

/** A missing right may only be logged, by a sidecar that goes on without it. */
async function expectNothingForbidden({ sidecars }: Site) {
  const logs = await logsOf(lab.kube, [snapshotControllerPod(), ...sidecars]);
  for (const log of logs) expect(log).toMatch(/Caches populated/);
  expect(logs.join('\n').match(/.* is forbidden: User .*/g)).toBeNull();
}

(CSI_SIDECARS ? describe : describe.skip)('the standard programs in the folder CSI_SIDECARS', () => {
  beforeAll(async () => {
    await install('jq');
    lab = await startClaimsCluster(pod('recycler', ['volume']), standardCrds());
    await installStandardRights(lab.kube);
    await lab.create(snapshotControllerPod());
  }, LAB_START_MS);

  afterAll(async () => {
    await Promise.all([granting, ceph, zfs, nfs].map(({ backend }) => backend?.stop?.()));
    await lab?.stop();
  }, 120_000);

  on(WITH_SNAPSHOTS, 'the snapshot controller has Hawser take, restore and delete a snapshot', async (site) => {
    await site.leaveClaimsTo('Hawser');
    const workload = await site.startWorkload('own');
    await workload.write('before');
    const snapshot = await site.takeSnapshot(workload);
    expect(snapshot.size).toBe('320Mi');
    await workload.write('after');
    const restored = await site.startWorkload('own-restored', { dataSource: snapshot.dataSource });
    expect(await restored.read()).toBe('before');
    await snapshot.delete();
    await Promise.all([restored.delete(), workload.delete()]);
  });

  on(['ceph'], 'Hawser keeps a volume whose Secret is gone, until its PV names another', async (site) => {
    await site.leaveClaimsTo('Hawser');
    const secret = named('v1', 'Secret', 'brief', 'default');
    const data = claim('brief', 'brief');
    await lab.create({ ...secret, data: (await lab.get(named('v1', 'Secret', 'ceph', 'default'))).data });
    await lab.create(storageClass('brief', 'ceph.hawser.dev', { pool: 'rbd', ...namingSecret('brief') }), data);
    const volume = await volumeOf(data);
    await lab.remove(secret, data);
    await soon(async () => expect(await lab.eventsOf(volume)).toMatch(/default\/brief is gone.* did not find/));
    expect((await site.backend.contents()).join()).toContain(volume.metadata.name);

    const annotations = { 'volume.kubernetes.io/provisioner-deletion-secret-name': 'ceph' };
    await lab.patch(volume, { metadata: { annotations } });
    await gone(volume);
  });

  on(WITH_SNAPSHOTS, 'the sidecars expand, restore, detach and delete what Hawser made', async (site) => {
    await site.leaveClaimsTo('Hawser');
    const workload = await site.startWorkload('handed');
    await workload.write('by-hawser');
    const snapshot = await site.takeSnapshot(workload);

    await site.handOver();
    expect(await capacities(`hawser.dev/backend=${site.name}`)).toEqual([]);
    const restored = await site.startWorkload('handed-restored', { dataSource: snapshot.dataSource });
    expect(await restored.read()).toBe('by-hawser');
    await expand(workload);
    await snapshot.delete();
    await Promise.all([restored.delete(), workload.delete()]);
    await expectNothingForbidden(site);
  });

  on(WITH_SNAPSHOTS, 'the sidecars provision, expand, snapshot, restore, clone and delete', async (site) => {
    await site.leaveClaimsTo('the sidecars');
    const workload = await site.startWorkload('theirs');
    await workload.write('before');
    await expand(workload);
    const snapshot = await site.takeSnapshot(workload);
    expect(snapshot.size).toBe('640Mi');
    await workload.write('after');
    const copies = await Promise.all([
      site.startWorkload('restored', { dataSource: snapshot.dataSource }, '640Mi'),
      site.startWorkload('cloned', cloneOf(workload), '640Mi'),
    ]);
    expect(await Promise.all(copies.map((copy) => copy.read()))).toEqual(['before', 'after']);
    await Promise.all([snapshot, workload, ...copies].map((one) => one.delete()));
    await expectNothingForbidden(site);
  });

  on(BLOCK, 'the sidecars provision, clone and delete a raw block volume', async (site) => {
    await site.leaveClaimsTo('the sidecars');
    const workload = await site.startWorkload('raw', RAW, '16Mi');
    await workload.user.run(`test -b ${workload.user.path}`);
    await workload.write('raw');
    const clone = await site.startWorkload('raw-cloned', { ...RAW, ...cloneOf(workload) }, '16Mi');
    expect(await clone.read()).toBe('raw');
    await Promise.all([clone.delete(), workload.delete()]);
  });

  on(['granting'], "the provisioner publishes each node's capacity, and the scheduler goes by it", async (site) => {
    await site.leaveClaimsTo('the sidecars');
    await lab.patch(named('storage.k8s.io/v1', 'CSIDriver', DRIVER), { spec: { storageCapacity: true } });
    await lab.create(storageClass('anywhere', DRIVER, {}, { volumeBindingMode: 'WaitForFirstConsumer' }));
    await soon(async () => {
      const published = await capacities(`csi.storage.k8s.io/drivername=${DRIVER}`);
      const free = published
        .filter(({ storageClassName }) => storageClassName === 'anywhere')
        .map(({ nodeTopology, capacity }) => [
          nodeTopology.matchLabels['hawser.dev/node'],
          bytesOf({ storage: capacity }),
        ]);
      const { node1, node2 } = Object.fromEntries(free);
      expect(node1).toBeGreaterThan(100 * MIB);
      expect(node1).toBeLessThanOrEqual(200 * MIB);
      expect(node2).toBeGreaterThan(320 * MIB);
    });
    const workload = await site.startWorkload('placed', { storageClassName: 'anywhere' });
    expect((await lab.get(workload.data)).metadata.annotations['volume.kubernetes.io/selected-node']).toBe('node2');
    expect(await lab.eventsOf(workload.data)).not.toContain('ProvisioningFailed');
    const shown = await lab.drivers.cp.json('volume', 'show', workload.volume.spec.csi.volumeHandle);
    expect(shown).toMatchObject({ claim: workload.data.metadata });
    await workload.delete();
  });

  on(['granting'], 'the sidecars create a volume with a VolumeAttributesClass, and change that', async (site) => {
    await site.leaveClaimsTo('the sidecars');
    const tiers = ['100', '200'].map((maxReadIops) => ({
      ...named('storage.k8s.io/v1', 'VolumeAttributesClass', `${site.name}-${maxReadIops}`),
      driverName: `${site.name}.hawser.dev`,
      parameters: { maxReadIops },
    }));
    const [slow, fast] = tiers.map(({ metadata }) => metadata.name);
    await lab.create(...tiers);
    const workload = await site.startWorkload('limited', { volumeAttributesClassName: slow });
    const shown = () => lab.drivers.cp.json('volume', 'show', workload.volume.spec.csi.volumeHandle);
    expect((await shown()).limits).toEqual({ maxReadIops: 100 });
    await lab.patch(workload.data, { spec: { volumeAttributesClassName: fast } });
    await becomes(workload.data, { status: { currentVolumeAttributesClassName: fast } });
    expect((await shown()).limits).toEqual({ maxReadIops: 200 });
    await workload.delete();
    await expectNothingForbidden(site);
  });

  on(['granting', 'ceph'], 'the sidecars take, restore and delete a group snapshot', async (site) => {
    await site.leaveClaimsTo('the sidecars');
    const { name } = site;
    const workloads = await Promise.all(['left', 'right'].map((side) => site.startWorkload(side)));
    for (const { data, write } of workloads) {
      await lab.patch(data, { metadata: { labels: { group: name } } });
      await write(data.metadata.name);
    }
    const group = named(`group${SNAPSHOT}/v1`, 'VolumeGroupSnapshot', name, 'default');
    const policy = { driver: `${name}.hawser.dev`, deletionPolicy: 'Delete', parameters: site.backend.groupParameters };
    await lab.create(
      { ...named(group.apiVersion, 'VolumeGroupSnapshotClass', name), ...policy },
      {
        ...group,
        spec: { volumeGroupSnapshotClassName: name, source: { selector: { matchLabels: { group: name } } } },
      },
    );
    const members = await soon(async () => {
      const all = await lab.list({ apiVersion: `${SNAPSHOT}/v1`, kind: 'VolumeSnapshot' });
      const own = all.filter(({ metadata }) => metadata.ownerReferences?.[0].name === name);
      expect(own.map(({ status }) => status?.readyToUse)).toEqual([true, true]);
      return own;
    });
    for (const [index, { metadata, spec }] of members.entries()) {
      const dataSource = { apiGroup: SNAPSHOT, kind: 'VolumeSnapshot', name: metadata.name };
      const restored = await site.startWorkload(`member-${index}`, { dataSource });
      expect(await restored.read()).toBe(spec.source.persistentVolumeClaimName);
      await restored.delete();
    }
    await lab.remove(group);
    await gone(group);
    await Promise.all(workloads.map((one) => one.delete()));
    await expectNothingForbidden(site);
  });

  on(['nfs'], "the provisioner and Hawser delete each other's volumes", async (site) => {
    await site.leaveClaimsTo('Hawser');
    const own = await site.startWorkload('own');
    await site.handOver();
    const theirs = await site.startWorkload('theirs');
    await theirs.write('kept');
    expect(await site.backend.contents()).toContain(`nfs-theirs-${theirs.volume.metadata.name}`);
    await own.delete();
    await expectNothingForbidden(site);

    await site.leaveClaimsTo('Hawser');
    expect(await theirs.read()).toBe('kept');
    await theirs.delete();
  });

  on(WITH_SNAPSHOTS, 'Hawser detaches and deletes what the sidecars made', async (site) => {
    await site.leaveClaimsTo('the sidecars');
    const workload = await site.startWorkload('inherited');
    await becomes(workload.volume, {
      metadata: { finalizers: expect.arrayContaining(['external-provisioner.volume.kubernetes.io/finalizer']) },
    });
    const snapshot = await site.takeSnapshot(workload);

    await site.leaveClaimsTo('Hawser');
    await snapshot.delete();
    await workload.delete();
  });
});
