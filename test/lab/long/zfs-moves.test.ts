// Moves between two ZFS nodes.
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { LAB_START_MS, eventually } from '../labs.js';
import { type ZfsNode, type ZfsNodes, startZfsNodes } from '../zfs-nodes.js';

let lab: ZfsNodes, a: ZfsNode, b: ZfsNode, controller: ZfsNodes['controller'];

beforeAll(async () => {
  lab = await startZfsNodes();
  ({ a, b, controller } = lab);
}, LAB_START_MS);

afterAll(() => lab?.stop());

async function parent(name: string) {
  await Promise.all([a, b].map((node) => node.sh(`zfs create tank/${name}`)));
  return `tank/${name}`;
}

const inVolume = (node: ZfsNode, handle: string, script: string) =>
  node.mounted({ handle }, (path) => node.sh(`cd ${path}; ${script}`));

/** All that is set on a dataset and its snapshots, but for what a move changes. */
const settings = (node: ZfsNode, dataset: string) =>
  node.sh(`zfs get -Hpr -s local,received all ${dataset} | grep -Pv '^[^@]*\\tdev.hawser:(labels|pool)' | sort`);

it.each([
  ['zfs', { fstype: 'zfs', recordsize: '1M', thinprovision: 'no' }],
  ['ext4', { volblocksize: '32k' }],
])('moves a volume with %s under a live writer, with its snapshots, and back', async (name, parameters) => {
  const poolname = await parent(name);
  const dataset = `${poolname}/${name}`;
  const handle = await lab.create(name, { poolname, compression: 'zstd', ...parameters });
  const writer = await lab.write(handle);
  const snapshots = [];
  for (const one of ['first', 'second'])
    snapshots.push(await controller.createSnapshot({ name: `${name}-${one}`, volume: handle }));
  await a.sh(`zfs set com.example:note='two words' ${dataset}`);
  const before = await settings(a, dataset);

  for (const [from, to] of [
    [a, b],
    [b, a],
  ]) {
    await lab.move(handle, to);
    expect([await from.below(poolname), (await to.below(poolname)).length]).toEqual([[], 3]);
    expect(await settings(to, dataset)).toBe(before);
    expect(await controller.getVolume({ handle })).toMatchObject({ node: to.name });
  }
  await writer.end(a);
  const listed = (await controller.listSnapshots()).filter((one) => one.name.startsWith(name));
  expect(listed.map((one) => one.handle).sort()).toEqual(snapshots.map((one) => one.handle).sort());
  for (const snapshot of snapshots) await controller.deleteSnapshot(snapshot);
  await controller.deleteVolume({ handle });
  expect(await a.below(poolname)).toEqual([]);
});

it('leaves nothing of a cancelled move, and finishes one whose receiver is killed in mid-round', async () => {
  const poolname = await parent('faults');
  const handle = await lab.create('v', { poolname, fstype: 'zfs' });
  await controller.createSnapshot({ name: 'deleted', volume: handle });
  const kept = await controller.createSnapshot({ name: 'kept', volume: handle });
  const sum = await inVolume(a, handle, 'head -c 4M /dev/urandom >data; sha1sum data');
  const writer = await lab.write(handle);
  const before = await a.below(poolname);
  const movesAsFarAsItsLastStream = async () => {
    await a.sh(`tc qdisc add dev ${a.link} root tbf rate 200kbit burst 100kb latency 1s`);
    await controller.moveVolume({ handle, node: 'b' });
    await eventually(
      () => b.sh(`zfs list -Hrt snapshot ${poolname} | grep -c partial@snap | grep 2; pgrep -f '^zfs receive'`),
      90_000,
      1000,
    );
  };
  const speedUp = () => a.sh(`tc qdisc del dev ${a.link} root`);

  await movesAsFarAsItsLastStream();
  await controller.cancelMove({ handle });
  await speedUp();
  await lab.reaches(handle, ['cancelled'], true);
  expect([await a.below(poolname), await b.below(poolname)]).toEqual([before, []]);

  writer.mayStop = false;
  await movesAsFarAsItsLastStream();
  await b.sh('kill -KILL $(</run/hawser.pid); rm /run/hawser/csi.sock');
  await speedUp();
  await b.join();
  await lab.reaches(handle, ['stopping'], true);
  await a.sh(`zfs destroy ${before[1]}`);
  writer.mayStop = true;
  await lab.reaches(handle, ['done']);
  await writer.end(b);
  expect(await inVolume(b, handle, 'sha1sum data')).toBe(sum);
  expect([await a.below(poolname), await b.below(poolname)]).toEqual([[], [before[0], before[2]]]);
  await controller.deleteSnapshot(kept);
});

it('removes a whole copy when its move is cancelled', async () => {
  const poolname = await parent('cancelled');
  const handle = await lab.create('cancelled', { poolname });
  const writer = await lab.write(handle);
  await controller.createSnapshot({ name: 'cancelled', volume: handle });
  const before = await a.below(poolname);
  writer.mayStop = false;
  await controller.moveVolume({ handle, node: 'b' });
  await lab.reaches(handle, ['stopping']);
  await expect(b.mounted({ handle }, async () => {})).rejects.toThrow('being moved');
  await controller.cancelMove({ handle });
  await lab.reaches(handle, ['cancelled']);
  expect([await a.below(poolname), await b.below(poolname)]).toEqual([before, []]);
  await writer.end(a);
});

it("moves an encrypted volume away from its clone and another program's snapshot, and back beside its tombstone", async () => {
  const poolname = await parent('secret');
  const parameters = { poolname, fstype: 'zfs', keyformat: 'hex', keylocation: 'file:///run/key' };
  const putKey = (node: ZfsNode) => node.sh(`echo ${'ab'.repeat(32)} >/run/key`);
  await putKey(a);
  const handle = await lab.create('origin', parameters);
  await inVolume(a, handle, 'echo kept >f');
  const snapshot = await controller.createSnapshot({ name: 'origin', volume: handle });
  const clone = await lab.create('clone', parameters, { origin: { kind: 'snapshot', handle: snapshot.handle } });
  await a.sh(`zfs snapshot ${poolname}/origin@backup`);

  await controller.moveVolume({ handle, node: 'b' });
  expect((await lab.reaches(handle, ['failed'], true)).problem).toContain('Make "keylocation" readable');
  expect(await b.below(poolname)).toEqual([]);

  await putKey(b);
  await lab.move(handle, b);
  await lab.move(clone, b);
  await lab.move(handle, a);
  expect([await inVolume(a, handle, 'cat f'), await inVolume(b, clone, 'cat f')]).toEqual(['kept', 'kept']);
  expect(await b.get(`${poolname}/clone`, 'encryptionroot,origin')).toEqual([`${poolname}/clone`, '-']);
  expect((await a.below(poolname)).map((name) => name.slice(poolname.length).replace(/-\w+/, ''))).toEqual([
    ...['/origin', '/origin@snap'],
    ...['/origin.deleted', '/origin.deleted@backup'],
  ]);
});

it('takes along the writes that a crash has left in the intent log', async () => {
  const handle = await lab.create('crashed', { poolname: 'tank', fstype: 'zfs' });
  await inVolume(a, handle, 'echo before >f');
  // A frozen pool commits nothing more, as OpenZFS's own tests of the log have it. The first fsync starts a log.
  await a.sh(`mkdir /run/m; mount -t zfs tank/crashed /run/m; touch /run/m/g; sync /run/m/g; zpool freeze tank
    echo acknowledged >/run/m/f; sync /run/m/f; umount /run/m
    udevadm settle; zpool export tank; zpool import -f -d /dev/vdb1 tank`);
  await lab.move(handle, b);
  expect(await inVolume(b, handle, 'cat f')).toBe('acknowledged');
});

it('refuses a node that lacks the pool', async () => {
  await a.sh('truncate -s 256M /only.img; zpool create -m none only /only.img');
  await a.admin.listNodes();
  const handle = await eventually(() => lab.create('homebound', { poolname: 'only', fstype: 'zfs' }), 120_000, 2000);
  await expect(controller.moveVolume({ handle, node: 'b' })).rejects.toThrow('reports no such pool');
});
