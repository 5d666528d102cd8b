import { expect, it } from '@jest/globals';
import { MIB, type ZfsGuest } from '../../zfs-guest.js';

export function copyTests(lab: ZfsGuest) {
  const write = (handle: string, text: string) => lab.mounted({ handle }, (path) => lab.sh(`echo ${text} >${path}/f`));
  const read = (handle: string) => lab.mounted({ handle }, (path) => lab.sh(`cat ${path}/f`));

  it('ends empty after a chain is deleted oldest first, and its names are used again meanwhile', async () => {
    await lab.sh('zfs create tank/chain');
    const parameters = { poolname: 'tank/chain', fstype: 'zfs', thinprovision: 'no' };
    const first = await lab.create('first', parameters);
    await write(first, 'old');
    const snapshot = await lab.snapshot('daily', first);
    const second = await lab.create('second', parameters, { snapshot });
    const third = await lab.create('third', parameters, { volume: second });

    await lab.removeSnapshot(snapshot);
    expect(await lab.snapshot('daily', first)).toBe(snapshot);
    await lab.remove(first);
    await lab.remove(second);
    expect(await lab.sh('zfs list -Hpro reservation tank/chain | grep -cv ^0')).toBe('1');
    expect(await lab.create('first', parameters)).toBe(first);
    expect(await lab.mounted({ handle: first }, (path) => lab.sh(`ls -A ${path}`))).toBe('');
    expect(await read(third)).toBe('old');

    await Promise.all([lab.remove(first), lab.removeSnapshot(snapshot), lab.remove(third)]);
    expect(await lab.below('tank/chain')).toEqual([]);
  });

  it.each([
    ['zfs', 'quota'],
    ['ext4', 'volsize'],
  ])('copies a %s volume into another pool, and a larger size', async (fstype, limit) => {
    await lab.sh(`zfs create tank/from-${fstype}; zfs create other/${fstype}`);
    const volume = await lab.create('near', { poolname: `tank/from-${fstype}`, fstype });
    await write(volume, 'sent');
    const copy = await lab.create('far', { poolname: `other/${fstype}`, fstype }, { volume, size: 64 * MIB });
    await lab.remove(volume);
    expect(await lab.below(`tank/from-${fstype}`)).toEqual([]);
    expect(await lab.below(`other/${fstype}`)).toEqual([`other/${fstype}/far`]);
    expect(await lab.get(`other/${fstype}/far`, limit)).toEqual([String(64 * MIB)]);
    expect(await read(copy)).toBe('sent');
  });

  it('grows a clone that an earlier attempt left too small, and none that was asked to be smaller', async () => {
    await lab.sh('zfs create tank/stunted');
    const parameters = { poolname: 'tank/stunted', fstype: 'ext4' };
    const volume = await lab.create('origin', parameters);
    const clone = (mib: number) => lab.create('clone', parameters, { volume, size: mib * MIB });
    const handle = await clone(64);
    await lab.sh('zfs set volsize=32M tank/stunted/clone');
    expect(await clone(64)).toBe(handle);
    await expect(clone(96)).rejects.toThrow('exists with a size of 64Mi');
    await Promise.all([lab.remove(handle), lab.remove(volume)]);
  });

  it('mounts clones whose devices ZFS has failed to make', async () => {
    await lab.sh('zfs create tank/raced');
    const origin = await lab.create('origin', { poolname: 'tank/raced', fstype: 'ext4' });
    await write(origin, 'cloned');
    // With a copy's options, about one of four clones that start together gets no device.
    await lab.sh(`zfs snapshot tank/raced/origin@now
      for round in a b c; do
        for n in 1 2 3 4; do zfs clone -o volmode=dev -o volsize=64M tank/raced/origin@now tank/raced/$round$n & done
        wait; udevadm settle
      done`);
    for (const handle of ['a', 'b', 'c'].flatMap((round) => [1, 2, 3, 4].map((n) => `${round}${n}`))) {
      const request = { handle, attributes: { poolname: 'tank/raced' } };
      expect(await lab.mounted(request, (path) => lab.sh(`cat ${path}/f`))).toBe('cloned');
    }
    await lab.sh('udevadm settle; zfs destroy -R tank/raced/origin@now');
    await lab.remove(origin);
  });

  it.each(['zfs', 'ext4'])('leaves nothing behind when the other pool has no room for %s', async (fstype) => {
    await lab.sh('zfs create -p -o quota=16M other/small');
    const volume = await lab.create(`large-${fstype}`, { poolname: 'tank', fstype });
    const copy = lab.create('large-copy', { poolname: 'other/small', fstype, thinprovision: 'no' }, { volume });
    await expect(copy).rejects.toThrow(/Free some space/);
    expect([...(await lab.below('other/small')), ...(await lab.below(`tank/large-${fstype}`))]).toEqual([]);
  });

  it('encrypts the copy of a plain volume if the class says so, or refuses', async () => {
    await lab.sh('head -c 32 /dev/urandom >/run/copy.key');
    const plain = { poolname: 'tank', fstype: 'zfs' };
    const volume = await lab.create('plain', plain);
    const encrypted = { ...plain, encryption: 'on', keyformat: 'raw' };
    await expect(lab.create('secret', encrypted, { volume })).rejects.toThrow(/its origin is not encrypted/);
    await lab.create('secret', { ...encrypted, keylocation: 'file:///run/copy.key' }, { volume });
    expect(await lab.get('tank/secret', 'encryption')).toEqual(['aes-256-gcm']);
  });

  it.each(['xfs', 'btrfs'])('mounts a cloned %s beside its origin', async (fstype) => {
    const parameters = { poolname: 'tank', fstype, thinprovision: 'yes' };
    const volume = await lab.create(`origin-${fstype}`, parameters, { size: 300 * MIB });
    await lab.mounted({ handle: volume }, async (origin) => {
      await lab.sh(`echo origin >${origin}/f; sync -f ${origin}`);
      const handle = await lab.create(`twin-${fstype}`, parameters, { volume, size: 300 * MIB });
      const seen = await lab.mounted({ handle }, (twin) => lab.sh(`echo twin >>${twin}/f; cat ${origin}/f ${twin}/f`));
      expect(seen.split('\n')).toEqual(['origin', 'origin', 'twin']);
    });
  });
}
