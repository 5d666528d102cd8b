// A driver with its keys in a real Vault. long/vault-provider.test.ts has the provider's logins and failures.
import local from '@hawser/backend-local';
import { runDriver } from '@hawser/driver';
import { createLogger } from '@hawser/sdk';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { LAB_START_MS, scratch } from '../labs.js';
import { type VaultLab, startVault } from '../vault.js';

let lab: VaultLab;
beforeAll(async () => void (lab = await startVault({ tls: true })), LAB_START_MS);
afterAll(() => lab?.stop());

const log = createLogger('silent');

it('has a key for each encrypted volume and snapshot, and no other', async () => {
  const dataDir = scratch();
  const options = {
    backend: local,
    dataDir,
    endpoint: `unix://${dataDir}/csi.sock`,
    log,
    keyProviders: lab.providersFile,
  };
  const driver = await runDriver(options);
  try {
    const { controller } = driver.engine;
    const parameters = { type: 'image', encrypted: 'true', encryptionKMSID: 'vault' };
    const create = (name, origin?) =>
      controller.createVolume({
        name,
        parameters,
        origin,
        size: { required: 32 << 20 },
        usages: [{ mode: 'ReadWriteOnce' }],
      });
    const keyOf = ({ attributes }) => attributes.encryptionKeyID;

    const volume = await create('origin');
    expect(await create('origin')).toEqual(volume);
    expect(await lab.keys()).toEqual([keyOf(volume)]);
    const passphrase = await lab.passphrase(keyOf(volume));
    const snapshot = await controller.createSnapshot({ name: 'snapshot', volume: volume.handle });
    const [snapshotKey, ...more] = (await lab.keys()).filter((id) => id !== keyOf(volume));
    expect([await lab.passphrase(snapshotKey), more]).toEqual([passphrase, []]);
    const clone = await create('clone', { kind: 'volume', handle: volume.handle });

    await controller.deleteVolume({ handle: volume.handle });
    const restored = await create('restored', { kind: 'snapshot', handle: snapshot.handle });
    expect(await lab.keys()).toEqual([snapshotKey, keyOf(clone), keyOf(restored)].sort());
    await controller.deleteSnapshot({ handle: snapshot.handle });
    expect(await lab.keys()).toEqual([keyOf(clone), keyOf(restored)].sort());
    for (const copy of [clone, restored]) {
      expect(await lab.passphrase(keyOf(copy))).toBe(passphrase);
      await controller.deleteVolume({ handle: copy.handle });
    }
    expect(await lab.keys()).toEqual([]);
  } finally {
    await driver.stop();
  }
});
