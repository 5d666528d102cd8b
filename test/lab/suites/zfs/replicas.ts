import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Status } from '@hawser/frontend-csi/client';
import { expect, it } from '@jest/globals';
import { REPO } from '../../labs.js';
import { MIB, type ZfsGuest } from '../../zfs-guest.js';

/** The manual's own commands, so that they are known to work. */
const ADOPT = /```sh\n(dataset=)\S+([^`]*dev\.hawser:pool[^`]*)```/.exec(
  readFileSync(join(REPO, 'docs/zfs.md'), 'utf8'),
)!;

/** Calls the back end past the engine's checks, as a racing process would. Prints what each call gave. */
const direct = (body: string) => `
  import backend from '@hawser/backend-zfs';
  import { backgroundCall, createLogger, startEngine } from '@hawser/sdk';
  const log = createLogger('silent');
  const engine = await startEngine({ backend, log, dataDir: '/var/lib/direct' });
  const call = backgroundCall(log, new AbortController().signal);
  const [volumes, expansion, sweeper] = ['volumes', 'expansion', 'lifecycle'].map((part) => engine.resolve(backend[part]));
  console.log(JSON.stringify(await Promise.all([${body}].map((work) => work.catch((error) => error.code)))));
  await engine.stop();`;

export function replicaTests(lab: ZfsGuest) {
  const past = async (body: string) =>
    JSON.parse((await lab.run(['node', '--input-type=module', '-e', direct(body)])).stdout);
  const listed = async () => [
    ...(await lab.controller.listVolumes({})).entries.map(({ volume }) => volume!.volumeId),
    ...(await lab.controller.listSnapshots({})).entries.map(({ snapshot }) => snapshot!.snapshotId),
  ];

  it('leaves a received backup alone, until it is adopted', async () => {
    await lab.sh('zfs create tank/site');
    const parameters = { poolname: 'tank/site', fstype: 'zfs' };
    const volume = await lab.create('db', parameters);
    await lab.mounted({ handle: volume }, (path) => lab.sh(`echo kept >${path}/f`));
    const snapshot = await lab.snapshot('nightly', volume);
    await lab.create('db-clone', parameters, { volume });
    await lab.sh(`zfs create -o dev.hawser:labels=1: tank/site/half.partial; zfs snapshot -r tank/site@backup
      zfs send -R tank/site@backup >/run/backup; zfs destroy -R tank/site; zfs receive -u tank/site </run/backup`);
    const restored = await lab.below('tank/site');
    expect(restored).toContainEqual(expect.stringContaining('@hawser.scaffold.'));

    expect((await listed()).filter((handle) => handle.includes('tank/site'))).toEqual([]);
    await lab.removeSnapshot(snapshot);
    await lab.remove(volume);
    await expect(lab.expand(volume, 64 * MIB)).rejects.toMatchObject({ code: Status.NOT_FOUND });
    const calls = `sweeper.sweep(call), volumes.delete('tank/site/db', call), expansion.expand('tank/site/db', 2 ** 26, call),
      volumes.label('tank/site/db', { a: 'b' }, call)`;
    expect(await past(calls)).toEqual([null, 'Refused', 'Refused', 'Refused']);
    expect(await lab.below('tank/site')).toEqual(restored);
    expect(await lab.get('tank/site/db', 'quota')).toEqual([String(32 * MIB)]);
    expect(await lab.sh('zfs get -Hro value -t snapshot defer_destroy tank/site | sort -u')).toBe('off');

    await lab.sh(`${ADOPT[1]}tank/site/db${ADOPT[2]}`);
    expect((await listed()).filter((handle) => handle.includes('tank/site'))).toEqual([volume, snapshot]);
    expect(await lab.mounted({ handle: volume }, (path) => lab.sh(`cat ${path}/f`))).toBe('kept');
  });

  it('knows a replica whose properties were set as it was received, from OpenZFS 2.2', async () => {
    const volume = await lab.create('synced', { poolname: 'tank', fstype: 'zfs' });
    await lab.sh(`zfs snapshot tank/synced@sync
      zfs send tank/synced@sync | zfs receive -u $(zfs get -Hps local -o property,value all tank/synced | sed 's/^/-o /; s/\\t/=/') other/synced`);
    const hasGuid = (await lab.sh('ls /proc/spl/kstat/zfs/other')).split('\n').includes('guid');
    const replica = volume.replace('tank/', 'other/');
    expect((await listed()).includes(replica)).toBe(!hasGuid);
    await lab.remove(replica);
    expect((await lab.below('other')).includes('other/synced')).toBe(hasGuid);
  });

  it('loses no growth and no label to a race', async () => {
    await lab.create('raced-zvol', { poolname: 'tank' });
    await lab.create('raced-dataset', { poolname: 'tank', fstype: 'zfs', thinprovision: 'no' });
    const outcomes = await past(`...['tank/raced-zvol', 'tank/raced-dataset'].flatMap((ref) => [
      ...[96, 64, 48].map((mib) => expansion.expand(ref, mib * 2 ** 20, call).then(() => null)),
      ...['one', 'two'].map((key) => volumes.label(ref, { [key]: 'x' }, call)),
    ])`);
    expect(new Set(outcomes)).toEqual(new Set([null]));
    const both = expect.stringMatching(/^(?=.*one=x)(?=.*two=x)/);
    const size = String(96 * MIB);
    expect(await lab.get('tank/raced-zvol', 'volsize,dev.hawser:labels')).toEqual([size, both]);
    expect(await lab.get('tank/raced-dataset', 'quota,reservation,dev.hawser:labels')).toEqual([size, size, both]);
  });

  it("grows a zvol under somebody else's freeze, and leaves it frozen", async () => {
    const handle = await lab.create('held-still', { poolname: 'tank' });
    await lab.mounted({ handle }, async (path) => {
      await lab.sh(`fsfreeze --freeze ${path}`);
      await lab.expand(handle, 64 * MIB).finally(() => lab.sh(`fsfreeze --unfreeze ${path}`));
    });
    expect(await lab.get('tank/held-still', 'volsize')).toEqual([String(64 * MIB)]);
  });

  it('takes nothing in a suspended pool for deleted', async () => {
    const disk = await lab.sh('truncate -s 128M /frail.img; losetup --find --show /frail.img');
    await lab.sh(`zpool create -m none frail ${disk}`);
    const volume = await lab.create('v', { poolname: 'frail', fstype: 'zfs' });
    const snapshot = await lab.snapshot('frail', volume);
    await lab.sh(
      `zpool sync frail; cp /frail.img /frail.kept; truncate -s 0 /frail.img; losetup --set-capacity ${disk}
      zfs set a:b=c frail </dev/null &>/dev/null &
      until grep -q SUSPENDED /proc/spl/kstat/zfs/frail/state; do sleep 0.5; done`,
      { timeout: 60_000 },
    );
    try {
      for (const attempt of [() => lab.removeSnapshot(snapshot), () => lab.remove(volume), listed]) {
        await expect(attempt()).rejects.toMatchObject({
          code: Status.UNAVAILABLE,
          details: expect.stringContaining('SUSPENDED'),
        });
      }
      expect(await past(`volumes.check('frail/v', { kind: 'filesystem' })`)).toMatchObject([{ state: 'stuck' }]);
    } finally {
      await lab.sh(`cat /frail.kept >/frail.img; losetup --set-capacity ${disk}; zpool clear frail`, {
        timeout: 60_000,
      });
    }
    expect(await listed()).toEqual(expect.arrayContaining([volume, snapshot]));
    await lab.sh('zpool destroy frail');
  });
}
