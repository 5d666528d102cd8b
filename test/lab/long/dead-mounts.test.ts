// Mounts that die on a healthy node. Only node1 takes pods, so each replacement meets the dead mount.
import { beforeAll, describe, expect, it } from '@jest/globals';
import { WRITER, judge } from '../failover-history.js';
import { workload } from '../failover-workload.js';
import { killHelpers } from '../helper-processes.js';
import { LAB_START_MS } from '../labs.js';
import { SOUND, useCluster } from '../suites/failover/rig.js';

const ANNOTATION = 'hawser.dev/dead-mount-evictions';
/** Each write goes to a sector of its own. */
const RAW_WRITER = WRITER.replace(
  'of=/data/log oflag=append conv=notrunc,fsync',
  () => 'of=/disk seek=$((${began%.*} % 6000 * 10 + n % 10)) conv=sync,notrunc,fsync',
);

const { cluster, allWriteOn, holdersOf } = useCluster();
const kubectl = (...args: string[]) => cluster.kube.kubectl(...args);
const writerOf = (name: string) => cluster.acknowledged(name).at(-1).writer;
const imageOf = async (name: string) =>
  (await cluster.ceph.run(['rbd', 'ls'])).stdout.split('\n').find((image) => image.includes(name));
const kill = async (name: string) => killHelpers(cluster.kube, 'node1', `"image":"${await imageOf(name)}"`);
const roundOf = async (name: string) =>
  JSON.parse((await cluster.kube.get('pv', name)).metadata.annotations[ANNOTATION]);

/** Returns a function that waits until another pod of the workload has written. */
function expectingNewWriter(name: string) {
  const before = writerOf(name);
  return () => cluster.soon(() => expect(writerOf(name)).not.toBe(before), 150_000);
}

/** Each pod's uid, unless it is being deleted. */
async function podsOf(name: string) {
  const { items } = await cluster.kube.get('pods', '-l', `name=${name}`);
  return items.filter(({ metadata }) => !metadata.deletionTimestamp).map(({ metadata }) => metadata.uid);
}

const eventOn = (pod: string, reason: string, text: string) =>
  cluster.soon(async () => {
    const selector = `--field-selector=involvedObject.name=${pod},reason=${reason}`;
    expect(await kubectl('get', 'events', selector, '-o', 'jsonpath={.items[*].message}')).toContain(text);
  });

async function setBudget(name: string, maxUnavailable: number) {
  const spec = { maxUnavailable, selector: { matchLabels: { name } } };
  await cluster.kube.apply({ apiVersion: 'policy/v1', kind: 'PodDisruptionBudget', metadata: { name }, spec });
}

async function deployRaw(name: string) {
  const parameters = ['--parameter', 'pool=rbd', '--parameter', 'failover=auto'];
  const made = await cluster.drivers.cp.hawser('volume', 'create', name, '--size', '32Mi', ...parameters, '-o', 'json');
  const { handle } = JSON.parse(made);
  cluster.follow(name, handle, await imageOf(name));
  const [volume, claim, set] = workload(name, handle, 'auto', false);
  for (const { spec } of [volume, claim]) spec.volumeMode = 'Block';
  Object.assign(set.spec.template.spec.containers[0], {
    command: ['sh', '-c', RAW_WRITER],
    volumeMounts: [],
    volumeDevices: [{ name: 'data', devicePath: '/disk' }],
  });
  await cluster.kube.apply(volume, claim, set);
}

beforeAll(async () => {
  await kubectl('cordon', 'node2');
  const workloads = {
    again: {},
    flex: { flex: true },
    blocked: {},
    stopped: {},
    fenced: {},
    guarded: {},
    shared: {},
    manual: { failover: 'manual' },
  };
  await Promise.all([deployRaw('raw'), ...Object.entries(workloads).map(([name, how]) => cluster.deploy(name, how))]);
  await kubectl('scale', 'statefulset/shared', '--replicas=2');
  await Promise.all([setBudget('guarded', 0), setBudget('shared', 1)]);
  await allWriteOn('node1', 'raw', ...Object.keys(workloads));
}, LAB_START_MS);

describe('a dead mount', () => {
  it('comes back through Flex, as a raw device, and after its client was blocklisted', async () => {
    const waits = ['flex', 'raw', 'blocked'].map(expectingNewWriter);
    const [{ client }] = await holdersOf('blocked');
    await Promise.all([kill('flex'), kill('raw'), cluster.ceph.run(['ceph', 'osd', 'blocklist', 'add', client])]);
    await Promise.all(waits.map((wait) => wait()));
    await eventOn('flex-0', 'DeadMountEvicted', 'qemu-storage-daemon process that served it has ended');

    const acknowledged = cluster.acknowledged('raw');
    const stored = await cluster.soon(() => kubectl('exec', 'raw-0', '--', 'sh', '-c', "tr -d '\\0' </disk"));
    expect(judge(acknowledged, stored, []).lostWrites).toBe(0);
    expect(await Promise.all(['flex', 'blocked'].map(cluster.retire))).toMatchObject([SOUND, SOUND]);
  });

  it('comes back after a fence by hand', async () => {
    const wait = expectingNewWriter('fenced');
    await cluster.drivers.cp.hawser('volume', 'fence', 'fenced', '--node', 'node1', '--yes');
    await wait();
    await eventOn('fenced-0', 'DeadMountEvicted', 'was fenced off');
    expect(await cluster.retire('fenced')).toMatchObject({ ...SOUND, fences: 1 });
  });

  it('comes back after its filesystem has shut down', async () => {
    const [wait, [uid]] = [expectingNewWriter('stopped'), await podsOf('stopped')];
    const target = `/var/lib/kubelet/pods/${uid}/volumes/kubernetes.io~csi/stopped/mount`;
    // ext4 shares this call with XFS.
    await cluster.kube.on('node1', ['xfs_io', '-x', '-c', 'shutdown', target]);
    await wait();
    expect(await cluster.retire('stopped')).toMatchObject(SOUND);
  });

  it('keeps its pods without "failover: auto", and while a budget would not let them all go', async () => {
    await cluster.soon(async () =>
      expect((await cluster.kube.get('pdb', 'shared')).status).toMatchObject({
        currentHealthy: 2,
        disruptionsAllowed: 1,
      }),
    );
    const names = ['manual', 'guarded', 'shared'];
    const [before, waits] = [await Promise.all(names.map(podsOf)), ['guarded', 'shared'].map(expectingNewWriter)];
    await Promise.all(names.map(kill));
    await eventOn('manual-0', 'DeadMount', 'does not have "failover: auto". So stop pod default/manual-0.');
    await eventOn('guarded-0', 'DeadMount', 'disruption budget');
    await eventOn('shared-1', 'DeadMount', 'lets 1 of its pods go, and 2 must go together');
    expect(await Promise.all(names.map(podsOf))).toEqual(before);

    await Promise.all([setBudget('guarded', 1), setBudget('shared', 2)]);
    await Promise.all(waits.map((wait) => wait()));
    await kubectl('rollout', 'status', 'statefulset/shared', '--timeout=90s');
    expect((await podsOf('shared')).filter((uid) => before[2].includes(uid))).toEqual([]);
    expect(await podsOf('manual')).toEqual(before[0]);
    expect(await Promise.all(names.map(cluster.retire))).toMatchObject([{ lostWrites: 0 }, SOUND, SOUND]);
  });

  it('waits out its back-off when it dies again, under a new controller too', async () => {
    const first = expectingNewWriter('again');
    await kill('again');
    await first();
    // As if it had died five times, so that the wait is longer than this test.
    const round = await roundOf('again');
    expect(round.count).toBe(1);
    const annotate = (changes: object) =>
      kubectl('annotate', '--overwrite', 'pv/again', `${ANNOTATION}=${JSON.stringify({ ...round, ...changes })}`);
    await annotate({ count: 5 });

    const [pods, second] = [await podsOf('again'), expectingNewWriter('again')];
    const restart = await cluster.kill('cp');
    await kill('again');
    await restart();
    await eventOn('again-0', 'DeadMount', 'after a back-off');
    expect(await podsOf('again')).toEqual(pods);

    await annotate({ count: 1 });
    await second();
    expect((await roundOf('again')).count).toBe(2);
    expect(await cluster.retire('again')).toMatchObject(SOUND);
  });
});
