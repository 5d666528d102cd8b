import { Status } from '@hawser/frontend-csi/client';
import { expect, it } from '@jest/globals';
import { MIB, type ZfsGuest } from '../../zfs-guest.js';

export function volumeTests(lab: ZfsGuest) {
  it("takes a ZFS LocalPV class's parameters as they are", async () => {
    const common = { poolname: 'tank', compression: 'zstd-3', dedup: 'off', scheduler: 'CapacityWeighted' };
    const dataset = { fstype: 'zfs', recordsize: '4k', thinProvision: 'no', quotatype: 'refquota', shared: 'yes' };
    await lab.create('localpv-dataset', { ...common, ...dataset });
    await lab.create('localpv-zvol', { ...common, fstype: 'ext4', volblocksize: '32K', thinprovision: 'yes' });
    expect(await lab.get('tank/localpv-dataset', 'recordsize,compression,refquota,refreservation,quota')).toEqual(
      [4096, 'zstd-3', 32 * MIB, 32 * MIB, 0].map(String),
    );
    expect(await lab.get('tank/localpv-zvol', 'volblocksize,compression,volsize,refreservation')).toEqual(
      [32768, 'zstd-3', 32 * MIB, 0].map(String),
    );
  });

  it('changes compression and recordsize, both or neither', async () => {
    const modify = (volumeId: string, mutableParameters: Record<string, string>) =>
      lab.controller.controllerModifyVolume({ volumeId, mutableParameters });
    const dataset = await lab.create('modified', { poolname: 'tank', fstype: 'zfs' });
    await modify(dataset, { compression: 'zstd-3', recordsize: '16k' });
    await modify(dataset, { compression: 'off' });
    expect(await lab.get('tank/modified', 'compression,recordsize')).toEqual(['off', '16384']);

    const zvol = await lab.create('modified-zvol', { poolname: 'tank' });
    await modify(zvol, { compression: 'gzip' });
    await expect(modify(zvol, { compression: 'off', recordsize: '16k' })).rejects.toMatchObject({
      code: Status.INVALID_ARGUMENT,
      details: expect.stringContaining('"recordsize" is for datasets'),
    });
    expect(await lab.get('tank/modified-zvol', 'compression')).toEqual(['gzip']);

    // A pool with no features has no large blocks.
    await lab.sh('truncate -s 128M /old.img; zpool create -d -m none old /old.img');
    const old = await lab.create('modified-old', { poolname: 'old', fstype: 'zfs' });
    const refusal = await modify(old, { compression: 'gzip', recordsize: '1M' }).catch((error: unknown) => error);
    const source = await lab.sh('zfs get -Ho source compression old/modified-old; zpool destroy old; rm /old.img');
    expect([refusal, source]).toMatchObject([{ code: Status.INVALID_ARGUMENT }, 'default']);
  });

  it.each([
    ['zfs', 'quota,reservation'],
    ['ext4', 'volsize,refreservation'],
  ])('moves the limit and the reservation of a thick %s volume together, or neither', async (fstype, properties) => {
    const handle = await lab.create(`thick-${fstype}`, { poolname: 'tank', fstype, thinprovision: 'no' });
    await lab.expand(handle, 64 * MIB);
    const grown = await lab.get(`tank/thick-${fstype}`, properties);
    expect(Number(grown[0])).toBe(64 * MIB);
    expect(Number(grown[1])).toBeGreaterThanOrEqual(64 * MIB);
    await expect(lab.expand(handle, 64 * 1024 * MIB)).rejects.toMatchObject({ code: Status.RESOURCE_EXHAUSTED });
    expect(await lab.get(`tank/thick-${fstype}`, properties)).toEqual(grown);
  });

  it.each(['ext4', 'xfs'])('grows a mounted %s, and keeps a file that was not yet on disk', async (fstype) => {
    const handle = await lab.create(`growing-${fstype}`, { poolname: 'tank', fstype }, { size: 300 * MIB });
    await lab.mounted({ handle }, async (path) => {
      await lab.sh(`echo kept >${path}/file`);
      await lab.expand(handle, 512 * MIB);
      await lab.admin.grow({ handle, size: 512 * MIB });
      const [size, text] = (await lab.sh(`findmnt -nbo SIZE ${path}; cat ${path}/file`)).split('\n');
      expect(Number(size)).toBeGreaterThan(400 * MIB);
      expect(text).toBe('kept');
    });
  });

  it('grows a raw zvol that is in use, twice', async () => {
    const handle = await lab.create('growing-raw', { poolname: 'tank' }, { block: true });
    await lab.mounted({ handle, block: true }, async (path) => {
      for (const size of [64 * MIB, 96 * MIB]) {
        await lab.expand(handle, size);
        expect(await lab.sh(`blockdev --getsize64 ${path}`)).toBe(String(size));
        await lab.admin.grow({ handle, size });
      }
    });
  });

  it("keeps a raw volume's partitions from the host", async () => {
    const handle = await lab.create('partitioned', { poolname: 'tank', fstype: 'ext4' }, { block: true });
    await lab.mounted({ handle, block: true }, (path) =>
      lab.sh(`printf 'n\\np\\n1\\n\\n\\nw\\n' | busybox fdisk ${path} || true`),
    );
    const device = await lab.sh('udevadm settle; realpath /dev/zvol/tank/partitioned');
    expect(await lab.sh(`blkid -p -o value -s PTTYPE ${device}`)).toBe('dos');
    expect(await lab.sh(`lsblk -rno TYPE ${device}`)).toBe('disk');
  });

  it('fences a live writer, until the volume is unmounted', async () => {
    const handle = await lab.create('fenced', { poolname: 'tank', fstype: 'zfs' });
    await lab.mounted({ handle }, async (path) => {
      const waitFor = (file: string) => `until [[ -e /run/${file} ]]; do sleep 0.2; done`;
      const writer = lab.sh(
        `exec 3>${path}/file; echo before >&3; touch /run/opened; ${waitFor('fenced')}; ! echo after 2>&1 >&3`,
      );
      await lab.sh(waitFor('opened'));
      try {
        const [{ key, holders }] = (await lab.admin.listHolds({ handle })).holds;
        await lab.admin.fence({ key, token: holders[0].token, reason: 'a test' });
      } finally {
        await lab.sh('touch /run/fenced');
      }
      expect(await writer).toMatch(/Read-only file system/);
      expect((await lab.admin.getVolume({ handle })).problem).toMatch(/fenced/);
    });
    expect(await lab.get('tank/fenced', 'readonly,dev.hawser:fence')).toEqual(['off', '-']);
  });

  it('says that it has fenced an open zvol only if its writes fail, which before OpenZFS 2.3 they do not', async () => {
    const handle = await lab.create('fenced-raw', { poolname: 'tank' }, { block: true });
    await lab.mounted({ handle, block: true }, async (path) => {
      const opener = await lab.sh(`sleep 300 1<>${path} 2>/dev/null </dev/null & echo $!`);
      const [{ key, holders }] = (await lab.admin.listHolds({ handle })).holds;
      const said = await lab.admin
        .fence({ key, token: holders[0].token, reason: 'a test' })
        .then(() => 'fenced', String);
      const write = `dd if=/dev/zero of=${path} bs=4k count=1 oflag=direct 2>/dev/null && echo lands || echo fails`;
      const outcome = await lab.sh(`${write}; kill ${opener}`);
      expect(said).toMatch(outcome === 'fails' ? /^fenced$/ : /still takes writes/);
    });
    expect(await lab.get('tank/fenced-raw', 'readonly,dev.hawser:fence')).toEqual(['off', '-']);
  });

  it("mounts somebody else's dataset as a static volume, and never destroys it", async () => {
    const handle = await lab.create('owner', { poolname: 'tank', fstype: 'zfs' });
    // It inherits its parent's labels.
    await lab.sh('zfs create tank/owner/foreign');
    const request = { handle: 'foreign', attributes: { 'openebs.io/poolname': 'tank/owner' } };
    const source = await lab.mounted(request, (path) => lab.sh(`findmnt -no SOURCE ${path}`));
    expect(source).toBe('tank/owner/foreign');
    await lab.remove(`${handle}/foreign`);
    await expect(lab.remove(handle)).rejects.toThrow(/has datasets below it/);
    expect(await lab.below('tank/owner')).toEqual(['tank/owner/foreign']);
  });

  it("reports each pool, and respects a parent's quota", async () => {
    const guid = await lab.sh('zfs create -o quota=200M tank/limited; zpool get -Hpo value guid tank');
    await lab.create('within', { poolname: 'tank/limited' }, { size: 64 * MIB });
    const { availableCapacity } = await lab.controller.getCapacity({ parameters: { poolname: 'tank/limited' } });
    expect(Math.round(Number(availableCapacity) / MIB / 10)).toBe(13);
    const [{ pools }] = (await lab.admin.listNodes()).nodes;
    expect(pools).toMatchObject([
      { name: 'other', health: 'healthy' },
      { name: 'tank', id: guid, health: 'healthy' },
      { name: 'tank/limited', size: 200 * MIB, free: Number(availableCapacity) },
    ]);
  });
}
