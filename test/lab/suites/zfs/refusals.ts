import { Status } from '@hawser/frontend-csi/client';
import { expect, it } from '@jest/globals';
import { MIB, type ZfsGuest } from '../../zfs-guest.js';

export function refusalTests(lab: ZfsGuest) {
  it('explains bad input, and makes nothing', async () => {
    await lab.sh('zfs create tank/bad');
    const cases: [Record<string, string>, Status, RegExp][] = [
      [{ poolname: 'nowhere' }, Status.INVALID_ARGUMENT, /no such pool.* Import or create/],
      [{ poolname: 'tank/bad/absent' }, Status.INVALID_ARGUMENT, /Create the parent/],
      [{ poolname: '-r' }, Status.INVALID_ARGUMENT, /"poolname" is wrong/],
      [{ compression: '-o' }, Status.INVALID_ARGUMENT, /"compression" is wrong/],
      [{ volblocksize: '12k' }, Status.INVALID_ARGUMENT, /power of two/],
      [{ encryption: 'on', fstype: 'zfs' }, Status.INVALID_ARGUMENT, /Keyformat required/],
      [{ keyformat: 'passphrase' }, Status.INVALID_ARGUMENT, /"encryptionKey", which this call lacks/],
      [{}, Status.RESOURCE_EXHAUSTED, /out of space. Free some space/],
    ];
    for (const [parameters, code, words] of cases) {
      const creation = lab.create('refused', { poolname: 'tank/bad', ...parameters }, { size: 64 * 1024 * MIB });
      await expect(creation).rejects.toMatchObject({ code, details: expect.stringMatching(words) });
    }
    expect(await lab.below('tank/bad')).toEqual([]);
  });

  it('does not destroy a dataset that was mounted by hand', async () => {
    const handle = await lab.create('by-hand', { poolname: 'tank', fstype: 'zfs' });
    await lab.sh('mkdir /by-hand; mount -t zfs tank/by-hand /by-hand');
    await expect(lab.remove(handle)).rejects.toThrow(/is busy/);
    await lab.sh('umount /by-hand');
    await lab.remove(handle);
    expect(await lab.below('tank')).not.toContain('tank/by-hand');
  });

  it('does not hide a zvol that is open, even one with snapshots and a newer bookmark', async () => {
    const handle = await lab.create('opened', { poolname: 'tank' }, { block: true });
    const reader = await lab.sh(`zfs snapshot tank/opened@a; zfs snapshot tank/opened@b
      zfs bookmark tank/opened@b tank/opened#b; zfs destroy tank/opened@b; udevadm settle
      sleep 300 </dev/zvol/tank/opened &>/dev/null & echo $!`);
    await expect(lab.remove(handle)).rejects.toThrow(/is busy/);
    await lab.sh(`kill ${reader}`);
    expect(await lab.below('tank/opened')).toContain('tank/opened@a');
  });
}
