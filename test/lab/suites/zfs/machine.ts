import { Status } from '@hawser/frontend-csi/client';
import { expect, it } from '@jest/globals';
import { AS_POD, MIB, type ZfsGuest } from '../../zfs-guest.js';

/** For what no front end on a socket reaches. Prints the outcome of each request, and then the doctor's findings. */
const EMBEDDED = `
  import backend from '@hawser/backend-zfs';
  import { backgroundCall, createLogger, startEngine } from '@hawser/sdk';
  const log = createLogger('silent');
  const engine = await startEngine({ backend, log, dataDir: '/var/lib/embedded' });
  const call = backgroundCall(log, new AbortController().signal);
  const outcomes = [];
  for (const request of JSON.parse(process.argv[1])) {
    outcomes.push(await engine.controller.createPool(request).then(() => 'made', (error) => error.message));
  }
  await engine.resolve(backend.lifecycle).sweep(call);
  console.log(JSON.stringify({ outcomes, findings: await engine.resolve(backend.diagnostics).diagnose(call) }));
  await engine.stop();`;

export function machineTests(lab: ZfsGuest) {
  it('makes the node a pool from a pod, from empty disks alone, sweeps what was left, and reports a degraded pool', async () => {
    const [a, b, used] = (
      await lab.sh(`for n in 1 2 3; do truncate -s 128M /disk$n; losetup -f --show /disk$n; done; mkswap -q /disk3`)
    ).split('\n');
    await lab.sh('zfs create tank/swept');
    const backedUp = await lab.create('backed-up', { poolname: 'tank/swept', fstype: 'zfs' });
    await lab.sh('zfs snapshot tank/swept/backed-up@backup');
    await lab.remove(backedUp);
    const [, backup] = await lab.below('tank/swept');
    await lab.sh(`zfs destroy ${backup}; zfs create -o dev.hawser:labels=1: tank/swept/abandoned.partial
      zfs create tank/swept/foreign.partial; zfs create tank/swept/foreign.deleted-1`);

    const mirror = { name: 'made', parameters: { layout: 'mirror' }, devices: [a, b] };
    const requests = [{ ...mirror, devices: [a, used] }, { ...mirror, parameters: {} }, mirror, mirror];
    const { stdout } = await lab.run([AS_POD, 'node', '--input-type=module', '-e', EMBEDDED, JSON.stringify(requests)]);
    const { outcomes, findings } = JSON.parse(stdout);
    expect(outcomes).toEqual([expect.stringMatching(/holds swap/), expect.stringMatching(/"layout"/), 'made', 'made']);
    // What the node imports when it boots.
    const cached = await lab.sh('zdb -C made');
    expect(cached).toContain(`hostid: ${parseInt(await lab.sh('hostid'), 16)}\n`);
    expect(await lab.sh('zdb -U /etc/zfs/zpool.cache')).toMatch(/^made:/m);
    expect(findings).toContainEqual(expect.objectContaining({ check: 'ZFS version', status: 'ok' }));
    expect(findings).toContainEqual(expect.objectContaining({ check: 'pool made', status: 'ok' }));
    expect(await lab.below('tank/swept')).toEqual(['tank/swept/foreign.deleted-1', 'tank/swept/foreign.partial']);

    const handle = await lab.create('mirrored', { poolname: 'made', fstype: 'zfs' });
    await lab.sh(`zpool offline made ${b}`);
    await lab.admin.listNodes();
    expect((await lab.admin.getVolume({ handle })).problem).toMatch(/Pool made is degraded/);
  });

  it('finds its volumes, snapshots and keys in a pool that has moved to another node, from a pod', async () => {
    await lab.sh('head -c 32 /dev/urandom >/run/moved.key');
    const secrets = { encryptionKey: 'correct horse battery' };
    const bySecret = { poolname: 'tank', fstype: 'zfs', encryption: 'on' };
    const byFile = { poolname: 'tank', encryption: 'on', keyformat: 'raw', keylocation: 'file:///run/moved.key' };
    const dataset = await lab.create('moved-dataset', bySecret, { secrets });
    const zvol = await lab.create('moved-zvol', byFile);
    const locked = await lab.create('moved-locked', { ...byFile, fstype: 'zfs' });
    for (const handle of [dataset, zvol]) await lab.mounted({ handle }, (path) => lab.sh(`echo kept >${path}/f`));
    const snapshot = await lab.snapshot('moved', dataset);
    await lab.remove(dataset);

    await lab.forget();
    await lab.sh('udevadm settle; zpool export tank');
    await lab.serve('elsewhere', AS_POD);
    await expect(lab.remove(zvol)).rejects.toMatchObject({ code: Status.UNAVAILABLE });
    await lab.sh('zpool import -o readonly=on -d /dev/vdb1 tank');
    const read = (path: string) => lab.sh(`cat ${path}/f`);
    expect(await lab.mounted({ handle: zvol, readOnly: true }, read)).toBe('kept');
    expect(await lab.admin.getVolume({ handle: zvol })).toMatchObject({ size: 32 * MIB });
    expect((await lab.admin.listHolds({ handle: zvol })).holds).toEqual([]);
    await expect(lab.remove(locked)).rejects.toThrow(/Import the pool writable/);
    await lab.sh('udevadm settle; zpool export tank; zpool import -d /dev/vdb1 tank');

    await lab.remove(locked);
    expect(await lab.below('tank')).not.toContain('tank/moved-locked');

    expect(await lab.mounted({ handle: zvol }, read)).toBe('kept');
    for (const poolname of ['tank', 'other']) {
      const handle = await lab.create(`restored-${poolname}`, { ...bySecret, poolname }, { snapshot });
      const wrong = { encryptionKey: 'incorrect horse' };
      await expect(lab.mounted({ handle, secrets: wrong }, read)).rejects.toThrow(/Incorrect key/);
      expect(await lab.mounted({ handle, secrets }, read)).toBe('kept');
    }
    expect(await lab.sh('cat /run/hawser.log; zpool history')).not.toContain(secrets.encryptionKey);
  });

  it('takes no volume for deleted while its pod cannot open /dev/zfs', async () => {
    const handle = await lab.create('unseen', { poolname: 'tank', fstype: 'zfs' });
    const inPod = (script: string) =>
      lab.sh(`nsenter --target "$(</run/hawser.pid)" --mount --root sh -ec '${script}'`);
    await inPod('mount --make-rprivate /dev; mount -t tmpfs empty /dev');
    const outcome = await lab.remove(handle).catch((error: unknown) => error);
    await inPod('umount /dev');
    expect(outcome).toMatchObject({ code: Status.UNAVAILABLE, details: expect.stringContaining('/dev/zfs') });
    await lab.remove(handle);
    expect(await lab.below('tank')).not.toContain('tank/unseen');
  });

  it('says so when the module is not loaded', async () => {
    await lab.sh(
      'udevadm settle; zpool export -a; rmmod zfs; mkdir -p /etc/modprobe.d; echo "install zfs /bin/false" >/etc/modprobe.d/off.conf',
    );
    await expect(lab.create('no-module', { poolname: 'tank' })).rejects.toMatchObject({
      code: Status.UNAVAILABLE,
      details: expect.stringMatching(/module is not loaded/),
    });
    await lab.sh('rm /etc/modprobe.d/off.conf; modprobe zfs; zpool import -d /dev/vdb1 tank');
  });
}
