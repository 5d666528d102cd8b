import { join } from 'node:path';
import { Mode, connect } from '@hawser/frontend-csi/client';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { startAlternatingWriter } from '../alternating-writer.js';
import { type ClaimsCluster, DRIVER, startClaimsCluster } from '../claims-cluster.js';
import { claim, pod, reporting, storageClass } from '../installed.js';
import { LAB_START_MS, eventually } from '../labs.js';
import {
  CSI_SIDECARS,
  installStandardRights,
  logsOf,
  snapshotControllerPod,
  standardCrds,
} from '../standard-programs.js';

const SNAPSHOT = 'snapshot.storage.k8s.io';
const GROUP = `group${SNAPSHOT}`;
const GROUPS = 50;
const SIZE = '16Mi';
const NODES = { a: 'node1', b: 'node2' };
const NAMES = Object.keys(NODES);
const POLICY = { driver: DRIVER, deletionPolicy: 'Delete' };

let lab: ClaimsCluster;
let csi: Record<string, ReturnType<typeof connect>>;

const noted = reporting(() => ({
  report: async () => `${await lab.report()}\n${(await logsOf(lab.kube, [snapshotControllerPod()]))[0].slice(-4000)}`,
}));
const soon = <T>(check: () => Promise<T>, limitMs = 60_000) => eventually(check, limitMs, 200);
const becomes = (object, state, limitMs?) =>
  soon(async () => expect(await lab.get(object)).toMatchObject(state), limitMs);
const ready = (object) => becomes(object, { status: { readyToUse: true } });
const gone = (object) => soon(async () => expect(await lab.get(object)).toBeUndefined());
const named = (group: string, kind: string, name: string) => ({
  apiVersion: group ? `${group}/v1` : 'v1',
  kind,
  metadata: { name, namespace: /Class|Content|PersistentVolume$/.test(kind) ? undefined : 'default' },
});
const all = (group: string, kind: string) => lab.list(named(group, kind, ''));
const volumeOf = async (name: string) =>
  lab.get(named('', 'PersistentVolume', (await lab.get(claim(name, ''))).spec.volumeName));
const stored = (): Promise<{ handle: string }[]> => lab.drivers.cp.json('volume', 'list', '--snapshots');

function podOn(node: string, name: string, claims: string[]) {
  const { spec } = pod(name, claims);
  return { ...named('', 'Pod', name), spec: { ...spec, nodeSelector: { 'kubernetes.io/hostname': node } } };
}

function labelled(object, group: string) {
  return { ...object, metadata: { ...object.metadata, labels: { group } } };
}

async function requestGroup(name: string, className = 'frozen', group = 'pair') {
  const spec = { volumeGroupSnapshotClassName: className, source: { selector: { matchLabels: { group } } } };
  const object = { ...named(GROUP, 'VolumeGroupSnapshot', name), spec };
  await lab.create(object);
  return object;
}

const contentOf = async (group) =>
  lab.get(
    named(GROUP, 'VolumeGroupSnapshotContent', (await lab.get(group)).status.boundVolumeGroupSnapshotContentName),
  );

/** Waits for a group's VolumeSnapshots, and returns those of `a` and `b`. */
function readyMembersOf({ metadata: { name } }) {
  return soon(async () => {
    const own = (await all(SNAPSHOT, 'VolumeSnapshot')).filter(
      ({ metadata }) => metadata.ownerReferences?.[0].name === name,
    );
    expect(own.map(({ status }) => status?.readyToUse)).toEqual([true, true]);
    return NAMES.map((claim) => own.find(({ spec }) => spec.source.persistentVolumeClaimName === claim));
  });
}

/** Restores each pair of VolumeSnapshots through claims, and returns their counters. */
async function restoreClaims(pairs): Promise<number[][]> {
  const readSide = async (side: string, index: number) => {
    const claims = pairs.map((pair, number) => {
      const dataSource = { apiGroup: SNAPSHOT, kind: 'VolumeSnapshot', name: pair[index].metadata.name };
      return claim(`${side}-${number}`, 'copies', { dataSource }, SIZE);
    });
    const names = claims.map(({ metadata }) => metadata.name);
    const reader = podOn(NODES[side], `reader-${side}`, names);
    await lab.create(...claims);
    for (const one of claims) await becomes(one, { status: { phase: 'Bound' } });
    await lab.create(reader);
    await becomes(reader, { status: { phase: 'Running' } }, 300_000);
    const text = await lab.kube.kubectl(
      'exec',
      reader.metadata.name,
      '--',
      'cat',
      ...names.map((name) => `/${name}/counter`),
    );
    await lab.remove(reader, ...claims);
    return text.split('\n').map(Number);
  };
  const [a, b] = await Promise.all(NAMES.map(readSide));
  return pairs.map((_pair, number) => [a[number], b[number]]);
}

/** Restores a volume's snapshot in this group through CSI, which takes far less than a claim and a pod, and returns its counter. */
async function restoreMember({ metadata, status }, volumeHandle: string, node: string) {
  const { snapshotHandle } = status.volumeSnapshotInfoList.find((info) => info.volumeHandle === volumeHandle);
  const { volume } = await csi.cp.controller.createVolume({
    name: `${node}-${metadata.uid}`,
    volumeCapabilities: [{ mount: {}, accessMode: { mode: Mode.SINGLE_NODE_WRITER } }],
    volumeContentSource: { snapshot: { snapshotId: snapshotHandle } },
  });
  const path = '/var/lib/restored';
  await csi[node].admin.mount({ handle: volume.volumeId, path });
  const { stdout } = await lab.kube.on(node, ['cat', `${path}/counter`]);
  await csi[node].admin.unmount({ path });
  await csi.cp.controller.deleteVolume({ volumeId: volume.volumeId });
  return Number(stdout);
}

const isConsistent = ([a, b]: number[]) => b <= a && a <= b + 1;

async function expectNothingLeft() {
  const names = async (group: string, kind: string) => (await all(group, kind)).map(({ metadata }) => metadata.name);
  for (const kind of ['Snapshot', 'SnapshotContent']) {
    await soon(async () => expect(await names(GROUP, `VolumeGroup${kind}`)).toEqual([]));
    await soon(async () => expect(await names(SNAPSHOT, `Volume${kind}`)).toEqual([]));
  }
  expect(await stored()).toEqual([]);
}

(CSI_SIDECARS ? describe : describe.skip)('group snapshots of claims on two nodes', () => {
  const users = NAMES.map((name) => podOn(NODES[name], name, [name]));

  beforeAll(async () => {
    lab = await startClaimsCluster(pod('recycler', ['volume']), [], { smallPool: false });
    const socketOf = (machine: string) => `unix://${join(lab.kube.dir, machine, 'lib/hawser/csi.sock')}`;
    csi = Object.fromEntries(['cp', 'node1', 'node2'].map((machine) => [machine, connect(socketOf(machine))]));
    await lab.create(
      storageClass('originals', DRIVER, {}, { volumeBindingMode: 'WaitForFirstConsumer' }),
      storageClass('copies', DRIVER),
      ...NAMES.map((name) => labelled(claim(name, 'originals', {}, SIZE), 'pair')),
      ...users,
    );
    for (const user of users) await becomes(user, { status: { phase: 'Running' } });
  }, LAB_START_MS);

  afterAll(async () => {
    for (const client of Object.values(csi ?? {})) client.close();
    await lab?.stop();
  }, 120_000);

  it(
    'are taken in v1beta1, when CRDs that have only that version come after the driver',
    noted(async () => {
      const crd = standardCrds().find(({ spec }) => spec.names.kind === 'VolumeGroupSnapshotContent');
      crd.spec.versions = [{ ...crd.spec.versions.find(({ name }) => name === 'v1beta1'), storage: true }];
      await lab.kube.apply(crd);
      const volumeHandles = (await Promise.all(NAMES.map(volumeOf))).map(({ spec }) => spec.csi.volumeHandle).sort();
      const annotations = { 'groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted': 'yes' };
      const content = {
        ...{ apiVersion: `${GROUP}/v1beta1`, kind: crd.spec.names.kind, metadata: { name: 'old', annotations } },
        spec: { ...POLICY, source: { volumeHandles }, volumeGroupSnapshotRef: { name: 'old', namespace: 'default' } },
      };
      await soon(() => lab.create(content));
      const volumeSnapshotHandlePairList = volumeHandles.map((volumeHandle) => ({ volumeHandle }));
      await becomes(content, { status: { readyToUse: true, volumeSnapshotHandlePairList } });
      expect(await stored()).toHaveLength(2);
      await lab.remove(content);
      await gone(content);
      expect(await stored()).toEqual([]);
    }),
  );

  describe('with the standard snapshot controller and its CRDs', () => {
    beforeAll(async () => {
      await lab.kube.apply(...standardCrds());
      await installStandardRights(lab.kube);
      await soon(() => lab.kube.kubectl('wait', '--for=condition=Established', 'crd', '--all'));
      await lab.create(
        snapshotControllerPod(),
        { ...named(SNAPSHOT, 'VolumeSnapshotClass', 'frozen'), ...POLICY, parameters: { freeze: 'require' } },
        { ...named(GROUP, 'VolumeGroupSnapshotClass', 'frozen'), ...POLICY },
        { ...named(GROUP, 'VolumeGroupSnapshotClass', 'kept'), ...POLICY, deletionPolicy: 'Retain' },
      );
    });

    it(
      'outlive their objects under Retain, can be named again, and lose no member by itself',
      noted(async () => {
        const first = await requestGroup('first', 'kept');
        await ready(first);
        const content = await contentOf(first);
        const { volumeGroupSnapshotHandle, volumeSnapshotInfoList } = content.status;
        const volumeSnapshotHandles = volumeSnapshotInfoList.map(({ snapshotHandle }) => snapshotHandle);
        await readyMembersOf(first);
        const members = await all(SNAPSHOT, 'VolumeSnapshotContent');
        for (const member of members) await lab.patch(member, { spec: { deletionPolicy: 'Delete' } });
        await lab.remove(first);
        await Promise.all([first, ...members].map(gone));
        await lab.remove(content);
        await gone(content);
        expect((await stored()).map(({ handle }) => handle).sort()).toEqual([...volumeSnapshotHandles].sort());

        const naming = (name: string, handles: string[]) => ({
          ...named(GROUP, 'VolumeGroupSnapshotContent', name),
          spec: {
            ...POLICY,
            source: { groupSnapshotHandles: { volumeGroupSnapshotHandle, volumeSnapshotHandles: handles } },
            volumeGroupSnapshotRef: { name, namespace: 'default' },
          },
        });
        const [wrong, right] = [
          naming('wrong', volumeSnapshotHandles.slice(1)),
          naming('again', volumeSnapshotHandles),
        ];
        const again = {
          ...named(GROUP, 'VolumeGroupSnapshot', 'again'),
          spec: { source: { volumeGroupSnapshotContentName: 'again' } },
        };
        await lab.create(wrong, right, again);
        await becomes(wrong, {
          status: { readyToUse: false, error: { message: expect.stringContaining('has other members') } },
        });
        await ready(again);
        await becomes(again, { metadata: { finalizers: [expect.any(String)] } });
        await becomes(right, { metadata: { finalizers: [expect.any(String)] } });
        await lab.remove(wrong, again);
        await expectNothingLeft();
      }),
    );

    it(
      'fail, say why, and leave nothing, if two members cannot be frozen',
      noted(async () => {
        const claims = ['raw-1', 'raw-2'].map((name) =>
          labelled(claim(name, 'originals', { volumeMode: 'Block' }, SIZE), 'raw'),
        );
        const user = podOn('node2', 'raw', ['raw-1', 'raw-2']);
        const [{ volumeMounts, ...container }] = user.spec.containers;
        const volumeDevices = volumeMounts.map(({ name, mountPath }) => ({ name, devicePath: mountPath }));
        await lab.create(...claims, { ...user, spec: { ...user.spec, containers: [{ ...container, volumeDevices }] } });
        await becomes(user, { status: { phase: 'Running' } });
        const group = await requestGroup('raw', 'frozen', 'raw');
        const error = { message: expect.stringContaining('Stop the pods that write to all but one') };
        await becomes(group, { metadata: { finalizers: [expect.any(String)] }, status: { readyToUse: false, error } });
        expect(await stored()).toEqual([]);
        await lab.remove(group);
        await expectNothingLeft();
        await lab.remove(user, ...claims);
      }),
    );

    it(
      `of a writer that alternates between them are consistent ${GROUPS} times, and separate snapshots are not`,
      noted(async () => {
        const volumes = await Promise.all(NAMES.map(volumeOf));
        const pods = await Promise.all(users.map(lab.get));
        const files = pods.map(({ metadata, spec }, index) => ({
          node: spec.nodeName,
          path: `/var/lib/kubelet/pods/${metadata.uid}/volumes/kubernetes.io~csi/${volumes[index].metadata.name}/mount/counter`,
        }));
        const writer = startAlternatingWriter(lab.kube, files);
        const counters = [];
        const separate = [];
        let group, members;
        try {
          while (counters.length < GROUPS) {
            if (group) await lab.remove(group);
            await writer.advance();
            group = await requestGroup(`group-${counters.length}`);
            await ready(group);
            const content = await contentOf(group);
            const restoring = volumes.map(({ spec }, index) =>
              restoreMember(content, spec.csi.volumeHandle, files[index].node),
            );
            counters.push(await Promise.all(restoring));
            members = await readyMembersOf(group);
          }
          // Both orders, so that each half of the check is seen to fail.
          for (const [number, name] of ['a', 'b', 'a'].entries()) {
            await writer.advance();
            const spec = { volumeSnapshotClassName: 'frozen', source: { persistentVolumeClaimName: name } };
            separate.push({ ...named(SNAPSHOT, 'VolumeSnapshot', `separate-${number}`), spec });
            await lab.create(separate.at(-1));
            await ready(separate.at(-1));
          }
        } finally {
          await writer.stop();
        }

        const [before, middle, after] = separate;
        const [last, behind, ahead] = await restoreClaims([members, [before, middle], [after, middle]]);
        const show = (...pairs: number[][]) => pairs.map((pair) => pair.join('/')).join(' ');
        process.stderr.write(`Groups: ${show(...counters)}\nSeparate snapshots: ${show(behind, ahead)}\n`);
        expect(counters.filter((pair) => !isConsistent(pair))).toEqual([]);
        // Each group is of its own instant, at which the writer was at work.
        expect(counters.filter(([a], number) => a > (counters[number - 1]?.[0] ?? 0))).toHaveLength(GROUPS);
        expect(last).toEqual(counters.at(-1));
        expect([behind, ahead].map(isConsistent)).toEqual([false, false]);
        expect([behind[0] < behind[1], ahead[0] > ahead[1]]).toEqual([true, true]);

        await lab.remove(group, ...separate);
        await expectNothingLeft();
        await soon(async () => expect((await all('', 'PersistentVolume')).length).toBe(2));
      }),
    );
  });
});
