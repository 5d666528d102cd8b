// NodeStageVolume of an encrypted image volume, the first and a later one, beside the bare commands, in the guest.
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { Mode, connect } from '@hawser/frontend-csi/client';
import { execa } from 'execa';
import { startDriver } from '../lab/driver.js';
import { REPO, scratch, startGuest } from '../lab/labs.js';
import { startVault } from '../lab/vault.js';
import { median, rounded, timed } from './csi-load.js';

const SIZE = 2 ** 30;
const HEADER = 16 * 2 ** 20;
const PASSPHRASE = randomBytes(32).toString('base64');

/** Hawser makes a person's passphrase slow to guess, and not one of its own. That is very slow under emulation. */
const KEYS = {
  vault: {
    parameters: { encrypted: 'true', encryptionKMSID: 'vault' },
    secrets: {},
    cost: '--pbkdf=pbkdf2 --pbkdf-force-iterations=1000',
    warmUp: 2,
    rounds: 9,
  },
  secret: {
    parameters: { encrypted: 'true' },
    secrets: { encryptionPassphrase: PASSPHRASE },
    cost: '--pbkdf=argon2id --pbkdf-memory=32768 --pbkdf-parallel=1 --pbkdf-force-iterations=8',
    warmUp: 0,
    rounds: 3,
  },
};

/** Prints the microseconds of both stages. It has Hawser's options, and like Hawser does not wait for udev. */
const BARE = `cd "$1"; cost=$2 name=bare-$$; export DM_DISABLE_UDEV=1
crypt() { cryptsetup --batch-mode --key-file=key "$@"; }
attach() { device=$(losetup --find --show bare.img); }
unlock() { crypt open --disable-keyring --allow-discards $device $name; }
first() {
  attach
  crypt luksFormat --type=luks2 --offset=${HEADER / 512} --sector-size=512 --cipher=aes-xts-plain64 --key-size=512 $cost $device
  unlock; mkfs.ext4 -q -m0 -Enodiscard,lazy_journal_init=1 /dev/mapper/$name
}
later() { attach; unlock; e2fsck -p /dev/mapper/$name >/dev/null; }
truncate -s ${SIZE + HEADER} bare.img
for stage in first later; do
  start=\${EPOCHREALTIME/.}
  $stage; mount -t ext4 /dev/mapper/$name bare
  echo $((\${EPOCHREALTIME/.} - start))
  umount bare; dmsetup remove --retry $name; losetup -d $device; udevadm settle
done
rm bare.img`;

export default async function () {
  const [guest, vault] = await Promise.all([startGuest(), startVault()]);
  const sh = async (script: string, ...args: string[]) =>
    (await guest.run(['bash', '-ec', script, 'bash', ...args])).stdout;
  const forward = (...how: string[]) =>
    execa('ssh', ['-F', '/dev/null', '-S', join(guest.dir, 'ssh'), '-O', 'forward', ...how, 'root@lab']);

  // On the guest's own disk.
  const dir = await sh('mktemp -d /var/lib/bench.XXXX');
  const providers = { vault: { provider: 'vault', ...vault.settings, vaultTokenFile: `${dir}/token` } };
  const prepare = 'cd "$1"; mkdir bare; printf %s "$2" >key; echo "$3" >token; echo "$4" >providers.json';
  await sh(prepare, dir, PASSPHRASE, vault.token, JSON.stringify(providers));
  const { host } = new URL(vault.address);
  await forward('-R', `${host}:${host}`);
  const prefix = [join(REPO, 'test/lab/rigs/vm-lab.sh'), 'exec', guest.dir, '--'];
  const driver = await startDriver(dir, ['--key-providers', `${dir}/providers.json`], prefix);
  const socket = join(scratch(), 'csi.sock');
  await forward('-L', `${socket}:${dir}/csi.sock`);
  const client = connect(`unix://${socket}`);

  async function throughCsi(name: string, { parameters, secrets }: (typeof KEYS)[keyof typeof KEYS]) {
    const volumeCapability = { mount: {}, accessMode: { mode: Mode.SINGLE_NODE_WRITER } };
    const { volume } = await client.controller.createVolume({
      name,
      parameters,
      capacityRange: { requiredBytes: String(SIZE) },
      volumeCapabilities: [volumeCapability],
    });
    const { volumeId, volumeContext } = volume!;
    const about = { volumeId, volumeContext, volumeCapability, secrets, stagingTargetPath: join(dir, name) };
    async function stage() {
      const ms = await timed(() => client.node.nodeStageVolume(about));
      await client.node.nodeUnstageVolume(about);
      await sh('udevadm settle');
      return ms;
    }
    const times = [await stage(), await stage()];
    await client.controller.deleteVolume({ volumeId });
    return times;
  }

  const figures: Record<string, unknown> = {};
  try {
    for (const [kind, key] of Object.entries(KEYS)) {
      const [csi, bare]: number[][][] = [[], []];
      for (let round = 0; round < key.warmUp + key.rounds; round++) {
        csi.push(await throughCsi(`${kind}-${round}`, key));
        bare.push((await sh(BARE, dir, key.cost)).split('\n').map((micros) => Number(micros) / 1000));
        console.error(`${kind}, round ${round + 1}: ${csi[round].map(rounded)} ms, bare ${bare[round].map(rounded)}`);
      }
      const [first, later] = [0, 1].map((stage) => {
        const [ours, theirs] = [csi, bare].map((all) => median(all.slice(key.warmUp).map((times) => times[stage])));
        return { stageMs: rounded(ours), bareMs: rounded(theirs), timesBare: rounded(ours / theirs) };
      });
      figures[kind] = { first, later };
    }
  } finally {
    client.close();
    await driver.stop();
    await Promise.all([vault.stop(), guest.stop()]);
  }
  return figures;
}
