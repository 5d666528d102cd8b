// The keys of ceph-csi's encrypted volumes. Opening one takes the device mapper, and so the guest.
import { expect, it } from '@jest/globals';
import type { VaultLab } from '../vault.js';
import { type Made, VAULT_FOLDER } from './layouts.js';
import { type Drivers, copyOf, deleteAll, snapshotOf } from './scenario.js';

const IN_SECRET = { pool: 'rbd', imageFeatures: 'layering', encrypted: 'true' };
const IN_VAULT = { ...IN_SECRET, encryptionKMSID: 'vault' };

export function keyTests(drivers: () => Drivers, vault: () => VaultLab) {
  const pathOf = ({ handle }: Made) => `secret/${VAULT_FOLDER}/${handle}`;

  it.each([IN_SECRET, IN_VAULT])('copies and deletes encrypted volumes with %j', async (parameters) => {
    const { old, hawser } = drivers();
    const volume = await old.createVolume(parameters);
    const snapshot = await old.createSnapshot(volume);
    const clone = await old.createVolume(parameters, { from: volume });
    expect((await hawser.controller.adoptForeign(clone, hawser.as(clone))).volume).toMatchObject({ encrypted: true });
    await expect(copyOf(drivers(), snapshot, { pool: 'rbd' })).rejects.toThrow('would be unencrypted');
    const own = [
      await copyOf(drivers(), snapshot, parameters),
      await copyOf(drivers(), clone, parameters),
      await snapshotOf(drivers(), volume),
    ];
    if (parameters === IN_VAULT) {
      const read = async (path: string) =>
        JSON.parse(await vault().vault(['kv', 'get', '-format=json', path])).data.data;
      const { passphrase } = (await read(pathOf(volume))).data;
      for (const { attributes } of own.slice(0, 2))
        expect(await read(`secret/${VAULT_FOLDER}/${attributes.encryptionKeyID}`)).toEqual({ passphrase });
    }
    await deleteAll(drivers(), [volume, snapshot, clone, ...own], 'keys', false);
    await hawser.expectEmptyPool('rbd');
    expect(await vault().keys()).toEqual([]);
  });

  it('names a key that is missing, deleted or of another form', async () => {
    const { old, hawser } = drivers();
    const volume = await old.createVolume(IN_VAULT);
    const inspect = () => hawser.controller.inspectForeign(volume, hawser.as(volume));
    await inspect();
    await vault().vault(['kv', 'put', pathOf(volume), 'passphrase=flat']);
    await expect(inspect()).rejects.toThrow("not a key of ceph-csi's");
    await vault().vault(['kv', 'delete', pathOf(volume)]);
    await expect(inspect()).rejects.toThrow('can be brought back');
    await vault().vault(['kv', 'metadata', 'delete', pathOf(volume)]);
    await expect(inspect()).rejects.toThrow('lacks the key');
    await hawser.delete(volume);
    await hawser.expectEmptyPool('rbd');
  });
}
