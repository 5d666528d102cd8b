// Hawser in the place of OpenEBS ZFS LocalPV, on layouts that are made with that driver's commands.
import { Mode, Status } from '@hawser/frontend-csi/client';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { LAB_START_MS, eventually } from '../labs.js';
import { MIB, type ZfsGuest, startZfsGuest } from '../zfs-guest.js';
import { LOCALPV, handleOf, localPv, newSnapshot, newVolume, pvOf } from '../zfs-localpv.js';

let lab: ZfsGuest;
let old: ZfsGuest['asLocalPv'];

const serve = () => lab.serve('lab', 'env', '--take-over', LOCALPV);
const read = (path: string) => lab.sh(`cat ${path}/f`);
const adopt = (name: string) =>
  old.controller.validateVolumeCapabilities({
    volumeId: handleOf(name),
    volumeContext: pvOf(name).attributes,
    volumeCapabilities: [{ accessMode: { mode: Mode.SINGLE_NODE_WRITER }, mount: {} }],
  });
const inspect = (name: string) =>
  lab.admin.inspectForeign({ driver: LOCALPV, kind: name.includes('@') ? 'snapshot' : 'volume', ...pvOf(name) });
const listed = async () => (await old.controller.listVolumes({})).entries.map(({ volume }) => volume!.volumeId);

beforeAll(async () => {
  lab = await startZfsGuest();
  old = lab.asLocalPv;
  await serve();
}, LAB_START_MS);

afterAll(() => lab?.stop());

describe('a volume', () => {
  it.each([
    ['dataset', 'zfs', 'refquota,refreservation'],
    ['zvol', 'ext4', 'volsize,refreservation'],
  ] as const)('that is a thick %s is served in full, and then by ZFS LocalPV again', async (kind, fstype, limits) => {
    const poolname = `tank/${kind}`;
    const [volume, back] = [newVolume(poolname), newVolume(poolname)];
    const [handle, snapshot] = [handleOf(volume), newSnapshot(volume)];
    const make =
      kind === 'dataset'
        ? localPv.dataset(volume, { quotatype: 'refquota', thick: true })
        : `${localPv.zvol(volume)}; ${localPv.format(volume)}`;
    await lab.sh(`zfs create ${poolname}; ${make}; ${localPv.inPod(volume, 'echo old >f', kind)}
      ${localPv.snapshot(snapshot)}`);
    expect(await inspect(snapshot)).toMatchObject({ ref: expect.stringContaining('@snapshot-') });
    expect(await lab.sh(`zfs get -Hrs local -o property all ${poolname}`)).not.toContain('dev.hawser');

    await old.mounted(pvOf(volume), async (path) => {
      await lab.sh(`echo new >>${path}/f`);
      await old.expand(handle, 64 * MIB);
    });
    const [limit, reserved] = (await lab.get(volume, limits)).map(Number);
    expect(limit).toBe(64 * MIB);
    expect(reserved).toBeGreaterThanOrEqual(64 * MIB);
    expect(await listed()).toContain(handle);
    expect(await lab.admin.getVolume({ handle })).toMatchObject({ size: 64 * MIB });

    const own = await old.snapshot(`own-${kind}`, handle);
    const origins = [{ snapshot: handleOf(snapshot) }, { snapshot: own }, { volume: handle }];
    const seen = [];
    for (const [at, origin] of origins.entries()) {
      const copy = await old.create(`copy-${at}`, { poolname, fstype, wait: 'true' }, { ...origin, size: 64 * MIB });
      seen.push(await old.mounted({ handle: copy }, read));
      await old.remove(copy);
    }
    expect(seen).toEqual(['old', 'old\nnew', 'old\nnew']);
    await old.removeSnapshot(own);

    expect(await lab.sh(localPv.inPod(volume, 'cat f', kind))).toBe('old\nnew');
    await old.remove(handle);
    await old.remove(handle);
    expect(await listed()).not.toContain(handle);
    await expect(old.mounted(pvOf(volume), read)).rejects.toMatchObject({ code: Status.NOT_FOUND });
    await lab.sh(`${localPv.restore(snapshot, back, kind)}; udevadm settle`);
    expect(await eventually(() => lab.sh(localPv.inPod(back, 'cat f', kind)))).toBe('old');
    await eventually(() => lab.sh(localPv.destroy(back)));
    await old.removeSnapshot(handleOf(snapshot));
    expect(await lab.below(poolname)).toEqual([]);
  });

  it('that an old version mounted by its mountpoint is served once that mount is gone', async () => {
    const volume = newVolume('tank');
    await lab.sh(`${localPv.dataset(volume, { mountpoint: 'none' })}; zfs set mountpoint=/old-pod ${volume}
      mountpoint -q /old-pod || zfs mount ${volume}; echo old >/old-pod/f`);
    await expect(old.mounted(pvOf(volume), read)).rejects.toThrow(/is busy/);
    await expect(old.remove(handleOf(volume))).rejects.toMatchObject({ code: Status.FAILED_PRECONDITION });
    await lab.sh('touch /old-pod/f; umount /old-pod');
    expect(await eventually(() => old.mounted(pvOf(volume), read), 60_000)).toBe('old');
    expect(await lab.get(volume, 'mountpoint')).toEqual(['legacy']);
  });

  it.each(['dataset', 'zvol'] as const)('that is a %s in use in another namespace is refused', async (kind) => {
    const volume = newVolume('tank');
    const [make, source] =
      kind === 'dataset'
        ? [localPv.dataset(volume), `-t zfs ${volume}`]
        : [`${localPv.zvol(volume)}; ${localPv.format(volume)}`, `/dev/zvol/${volume}`];
    const pod = await lab.sh(`${make}; mkdir /${kind}
      unshare --mount sh -ec 'mount ${source} /${kind}; echo old >/${kind}/f; touch /${kind}.up; exec sleep 600' &>/dev/null &
      until [[ -e /${kind}.up ]]; do sleep 0.2; done; echo $!`);
    await expect(old.mounted(pvOf(volume), read)).rejects.toThrow(/is busy/);
    await lab.sh(`kill ${pod}`);
    expect(await eventually(() => old.mounted(pvOf(volume), read), 60_000)).toBe('old');
  });

  it('is formatted only if nothing was ever written to it', async () => {
    const [unused, tiny, clone] = [newVolume('tank'), newVolume('tank'), newVolume('tank')];
    // So short a block is kept in its pointer, and takes no space.
    await lab.sh(`${localPv.zvol(unused)}; ${localPv.clone(unused, clone, 'zvol')}
      ${localPv.zvol(tiny, { thin: true, more: '-o compression=lz4' })}; printf raw >/dev/zvol/${tiny}`);
    for (const name of [tiny, clone])
      await expect(old.mounted(pvOf(name), read)).rejects.toThrow(/nothing proves that it was never used/);
    expect(await old.mounted({ ...pvOf(tiny), block: true }, (path) => lab.sh(`head -c3 ${path}`))).toBe('raw');

    await old.mounted(pvOf(unused), (path) => lab.sh(`echo new >${path}/f`));
    expect(await old.mounted(pvOf(unused), read)).toBe('new');
    expect(await lab.below(unused)).toEqual([`${unused}@${handleOf(clone)}`]);
  });

  it('that ZFS encrypts gets its key loaded', async () => {
    const volume = newVolume('tank');
    const more = '-o encryption=on -o keylocation=file:///run/localpv.key -o keyformat=raw';
    await lab.sh(`head -c32 /dev/urandom >/run/localpv.key; ${localPv.zvol(volume, { more })}; udevadm settle`);
    await eventually(() => lab.sh(`zfs unload-key ${volume}`));
    expect(await old.mounted(pvOf(volume), (path) => lab.sh(`ls ${path}`))).toBe('lost+found');
  });
});

describe('deleting', () => {
  const ITEMS = ['volume', 'snapshot', 'restored', 'clone', 'ofClone', 'own'] as const;

  it.each([
    [ITEMS],
    [ITEMS.toReversed()],
    [['clone', 'snapshot', 'volume', 'own', 'restored', 'ofClone']],
    [['restored', 'volume', 'ofClone', 'own', 'clone', 'snapshot']],
  ] as const)('in the order %j loses nothing early, and leaves nothing', async (order) => {
    const poolname = `tank/${order[0]}`;
    const [volume, restored, clone] = [newVolume(poolname), newVolume(poolname), newVolume(poolname)];
    const [snapshot, ofClone] = [newSnapshot(volume), newSnapshot(clone)];
    await lab.sh(`zfs create ${poolname}; ${localPv.dataset(volume)}; ${localPv.snapshot(snapshot)}
      ${localPv.restore(snapshot, restored)}; ${localPv.clone(volume, clone)}; ${localPv.snapshot(ofClone)}`);
    for (const name of [volume, restored, clone]) await adopt(name);
    const own = await old.snapshot(`own-${order[0]}`, handleOf(volume));
    const names = { volume, snapshot, restored, clone, ofClone };

    for (const [at, item] of order.entries()) {
      if (item === 'own') await old.removeSnapshot(own);
      else await (names[item].includes('@') ? old.removeSnapshot : old.remove)(handleOf(names[item]));
      if (item !== 'own') await expect(inspect(names[item])).rejects.toMatchObject({ code: Status.NOT_FOUND });
      for (const left of order.slice(at + 1)) {
        if (left === 'own') expect((await old.controller.listSnapshots({ snapshotId: own })).entries).toHaveLength(1);
        else await inspect(names[left]);
      }
    }
    expect(await lab.below(poolname)).toEqual([]);
  });
});

describe('a handle', () => {
  it('reaches neither a replica nor a namesake, even on a node that has lost its files', async () => {
    const volume = newVolume('tank');
    const handle = handleOf(volume);
    const [received, copied] = [`tank/received/${handle}`, `tank/copied/${handle}`];
    await lab.sh(localPv.dataset(volume));
    await adopt(volume);
    await lab.sh(`zfs create tank/received; zfs create tank/copied; zfs snapshot ${volume}@backup
      for to in ${received} ${copied}; do zfs send -p ${volume}@backup | zfs receive -u $to; done
      zfs get -Hs local -o property,value all ${volume} | grep ^dev.hawser | while read -r key value; do zfs set "$key=$value" ${copied}; done
      zfs destroy ${volume}@backup`);
    await lab.forget();
    await serve();

    for (const name of [received, copied]) await expect(adopt(name)).rejects.toThrow(`was taken over as ${volume}`);
    expect((await listed()).filter((one) => one === handle)).toHaveLength(1);
    await old.remove(handle);
    await expect(old.remove(handle)).rejects.toThrow(/has not been taken over/);
    expect((await lab.below('tank')).filter((name) => name.endsWith(handle))).toEqual([copied, received]);
    await expect(adopt(copied)).rejects.toThrow(/labels from another pool or name/);
  });

  it('is not taken for deleted while its pool is away', async () => {
    const volume = newVolume('away');
    await lab.sh(
      `mkdir /disks; truncate -s 128M /disks/away; zpool create -m none away /disks/away; ${localPv.dataset(volume)}`,
    );
    await adopt(volume);
    await lab.sh('zpool export away');
    await expect(old.remove(handleOf(volume))).rejects.toMatchObject({ code: Status.UNAVAILABLE });
    await lab.sh('zpool import -d /disks away');
    await old.remove(handleOf(volume));
    expect(await lab.below('away')).toEqual([]);
  });

  it('of something that Hawser does not know is refused by name, and that is left alone', async () => {
    await lab.sh(`zfs create -p tank/odd/parent/child; zfs create tank/odd/data.partial; zfs create tank/odd/plain
      zfs snapshot tank/odd/plain@1.daily`);
    await lab.create('made', { poolname: 'tank/odd', fstype: 'zfs' });
    const refusals = {
      'tank/odd/parent': /datasets below it, such as tank\/odd\/parent\/child/,
      'tank/odd/data.partial': /sweeps away/,
      'tank/odd/plain@1.daily': /start with a letter/,
      'tank/odd/made': /under another handle/,
      'tank/odd/absent': /has no volume/,
      '-r/plain': /does not take for a dataset's name/,
    };
    for (const [name, words] of Object.entries(refusals)) await expect(inspect(name)).rejects.toThrow(words);
    await expect(adopt('tank/odd/parent')).rejects.toThrow(refusals['tank/odd/parent']);
    await old.remove('made');
    expect(await lab.sh('zfs get -Hrs local -o name dev.hawser:labels tank/odd')).toBe('tank/odd/made');
  });
});
