import { expect, it } from '@jest/globals';
import { MIB, type ZfsGuest } from '../../zfs-guest.js';
import { handleOf, localPv, newSnapshot, newVolume, pvOf } from '../../zfs-localpv.js';

/** The rest is in long/zfs-takeover.test.ts. */
export function takeoverTests(lab: ZfsGuest) {
  it("serves a dataset of ZFS LocalPV's with its snapshot and its clone, and leaves them where that looks", async () => {
    const old = lab.asLocalPv;
    const [volume, clone] = [newVolume('tank/localpv'), newVolume('tank/localpv')];
    const snapshot = newSnapshot(volume);
    await lab.sh(`zfs create tank/localpv; ${localPv.dataset(volume)}; ${localPv.inPod(volume, 'echo old >f')}
      ${localPv.snapshot(snapshot)}; ${localPv.clone(volume, clone)}`);
    const read = (path: string) => lab.sh(`cat ${path}/f`);

    await expect(old.remove(handleOf(volume))).rejects.toThrow(/has not been taken over/);
    for (const name of [volume, clone]) expect(await old.mounted(pvOf(name), read)).toBe('old');
    await old.expand(handleOf(volume), 64 * MIB);
    expect(await lab.get(volume, 'quota')).toEqual([String(64 * MIB)]);

    await old.remove(handleOf(volume));
    expect(await lab.below('tank/localpv')).toContain(snapshot);
    const wanted = { snapshot: handleOf(snapshot), size: 64 * MIB };
    const restored = await old.create('restored', { poolname: 'tank/localpv', fstype: 'zfs' }, wanted);
    expect(await old.mounted({ handle: restored }, read)).toBe('old');

    await old.removeSnapshot(handleOf(snapshot));
    for (const handle of [restored, handleOf(clone)]) await old.remove(handle);
    expect(await lab.below('tank/localpv')).toEqual([]);
  });
}
