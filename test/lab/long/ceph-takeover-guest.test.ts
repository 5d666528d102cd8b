// ceph-csi's images under the kernel's clients and dm-crypt. With `CEPH_CSI`, the real program makes and mounts them.
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { VAULT_FOLDER, selfMadeCephCsi } from '../ceph-csi/layouts.js';
import {
  CEPH_CSI,
  PASSPHRASE,
  type RealCephCsi,
  filesOfCephCsi,
  vaultSettingsOf,
  startCephCsi,
} from '../ceph-csi/real.js';
import { type CsiUsers, addCsiUsers } from '../ceph-csi/users.js';
import { startCephWithGuest } from '../ceph-guest.js';
import { LAB_START_MS, REPO } from '../labs.js';
import { type VaultLab, startVault } from '../vault.js';

const SITE = { clusterID: 'east' };
const PLAIN = { ...SITE, pool: 'rbd', imageFeatures: 'layering' };
const IN_SECRET = { ...PLAIN, encrypted: 'true' };
const IN_VAULT = { ...IN_SECRET, encryptionKMSID: 'vault' };

let lab: Awaited<ReturnType<typeof startCephWithGuest>>;
let vault: VaultLab;
let users: CsiUsers;
let real: RealCephCsi | undefined;
beforeAll(async () => {
  lab = await startCephWithGuest({ CEPH_LAB_FS: '0' });
  [vault, users] = await Promise.all([startVault({ prefix: lab.prefix, host: '10.78.0.1' }), addCsiUsers(lab.ceph)]);
  const put = (path: string, options: object) =>
    lab.guest.run(['sh', '-c', 'mkdir -p "$(dirname "$0")" && cat >"$0" && chmod +x "$0"', path], options);
  for (const [path, input] of Object.entries({
    ...filesOfCephCsi(lab.ceph, SITE, vault),
    '/tmp/token': vault.rootToken,
  }))
    await put(path, { input });
  if (!CEPH_CSI) return;
  await put('/tmp/cephcsi', { inputFile: CEPH_CSI });
  real = await startCephCsi(lab.ceph, SITE, users, vault, lab.prefix);
}, LAB_START_MS);
afterAll(async () => {
  await real?.stop();
  await vault?.stop();
  await lab?.stop();
});

it('hands plain and encrypted images to Hawser, and back', async () => {
  const old = real ?? selfMadeCephCsi(lab.ceph, SITE, vault);
  const trials = [];
  for (const [parameters, format] of [
    [{ ...PLAIN, mounter: 'rbd-nbd', mapOptions: 'krbd:exclusive' }, 'none'],
    [IN_VAULT, 'luks2'],
    [IN_SECRET, 'luks1'],
    [IN_SECRET, undefined],
  ] as const) {
    // A class may not have `exclusive`, which is left out of a PV's options.
    const ofCopies = { ...parameters, mapOptions: '' };
    const volume = await old.createVolume(parameters, { size: 64 * 2 ** 20 });
    const read = async () =>
      JSON.parse(await vault.vault(['kv', 'get', '-format=json', `secret/${VAULT_FOLDER}/${volume.handle}`]));
    const passphrase = parameters === IN_VAULT ? (await read()).data.data.data.passphrase : PASSPHRASE;
    trials.push({ volume, parameters: ofCopies, passphrase, format });
  }

  const request = {
    config: { user: 'both', clustersFile: '/etc/ceph-csi-config/config.json' },
    vault: { ...vaultSettingsOf(vault), vaultTokenFile: '/tmp/token' },
    secrets: { ...users.rbd.node, encryptionPassphrase: PASSPHRASE },
    cephCsi: real && '/tmp/cephcsi',
    trials,
  };
  const program = join(REPO, 'test/lab/ceph-csi/guest-trial.mjs');
  const { stdout } = await lab.guest.run(['node', program, JSON.stringify(request)], { timeout: 600_000 });
  expect(
    String(stdout)
      .split('\n')
      .map((line) => JSON.parse(line)),
  ).toEqual(
    trials.map(({ format }) => ({
      besideOld: format && expect.stringContaining('which Hawser has no hold for'),
      taken: format ? 'first' : '',
      grown: true,
      besideHawser: real && expect.stringContaining('still being used'),
      givenBack: 'second',
      copies: Array(real ? 3 : 1).fill('second'),
    })),
  );
  expect(await vault.keys()).toEqual([]);
});
