// Hands images from ceph-csi's node to Hawser's and back, with the kernel's clients and dm-crypt, and prints what each
// found. It runs in the guest:  node guest-trial.mjs '{ config, vault, secrets, cephCsi, trials }'
// Without `cephCsi`, the program's path, it runs the commands that ceph-csi's node would.
import console from 'node:console';
import process from 'node:process';
import { execFileSync, spawn } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, statfsSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import backend from '@hawser/backend-ceph';
import { Mode, connect } from '@hawser/frontend-csi/client';
import vaultKeys from '@hawser/keys-vault';
import { createLogger, parseSettings } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';

const MIB = 2 ** 20;
const usage = { mode: 'ReadWriteOnce', fsType: 'ext4' };
const { config, vault, secrets, cephCsi, trials } = JSON.parse(process.argv[2]);
const driver = 'rbd.csi.ceph.com';
const caller = { driver, secrets };
const run = (line, input) => String(execFileSync('sh', ['-c', line], { input })).trim();
const failureOf = (attempt) =>
  attempt.then(
    () => 'succeeded',
    (error) => error.message,
  );
const readIn = (path) => (existsSync(`${path}/file`) ? readFileSync(`${path}/file`, 'utf8') : '');

async function byHand({ attributes }, passphrase, format, work) {
  const image = `--id both ${attributes.pool}/${attributes.imageName}`;
  const mapped = run(`rbd map -o ms_mode=crc ${image}`);
  const isEncrypted = attributes.encrypted === 'true';
  if (isEncrypted && format) {
    run(
      `cryptsetup -q luksFormat --type ${format} --pbkdf pbkdf2 --pbkdf-force-iterations 1000 -d - ${mapped}`,
      passphrase,
    );
    run(`rbd image-meta set ${image} rbd.csi.ceph.com/encrypted encrypted`);
  }
  if (isEncrypted) run(`cryptsetup luksOpen -d - ${mapped} old`, passphrase);
  const device = isEncrypted ? '/dev/mapper/old' : mapped;
  run(`${format ? `mkfs.ext4 -q ${device} && ` : ''}mount ${device} /tmp/stage`);
  const result = await work('/tmp/stage');
  run(`umount /tmp/stage && ${isEncrypted ? 'cryptsetup luksClose old && ' : ''}rbd unmap ${mapped}`);
  return result;
}

const capability = { mount: { fsType: 'ext4' }, accessMode: { mode: Mode.SINGLE_NODE_WRITER } };

async function byCephCsi({ handle: volumeId, attributes: volumeContext }, work) {
  const stage = { volumeId, stagingTargetPath: '/tmp/stage' };
  // Its rbd-nbd is not under test here, and the lab's monitor speaks only msgr2.
  await old.node.nodeStageVolume({
    ...stage,
    volumeContext: { ...volumeContext, mounter: 'rbd', mapOptions: 'ms_mode=crc' },
    secrets,
    volumeCapability: capability,
  });
  const result = await work(`/tmp/stage/${volumeId}`);
  await old.node.nodeUnstageVolume(stage);
  return result;
}

async function byHawser({ handle, attributes }, work) {
  await engine.mounts.mount({ handle, attributes, path: '/tmp/new', usage }, caller);
  const result = await work('/tmp/new');
  await engine.mounts.unmount({ path: '/tmp/new' });
  return result;
}

/** `format` is the LUKS version of a volume that is written to before the takeover. ceph-csi now writes only `luks2`. */
async function trial({ volume, parameters, passphrase, format }) {
  const { handle } = volume;
  const { controller } = engine;
  const byOld = (work, anew) =>
    old && anew !== 'luks1' ? byCephCsi(volume, work) : byHand(volume, passphrase, anew, work);
  const found = { copies: [] };
  if (format) {
    await byOld(async (path) => {
      writeFileSync(`${path}/file`, 'first', { flush: true });
      found.besideOld = await failureOf(byHawser(volume, readIn));
    }, format);
  }
  const copies = [];
  const copy = async (origin) => {
    const request = { name: `copy-${Date.now()}`, usages: [usage], parameters, origin };
    copies.push(await controller.createVolume(request, caller));
  };
  await byHawser(volume, async (path) => {
    found.taken = readIn(path);
    writeFileSync(`${path}/file`, 'second', { flush: true });
    await controller.expandVolume({ handle, size: { required: 128 * MIB } }, caller);
    await engine.mounts.expand({ path, size: 128 * MIB }, caller);
    found.grown = statfsSync(path).blocks * statfsSync(path).bsize > 100 * MIB;
    if (old) found.besideHawser = await failureOf(old.controller.deleteVolume({ volumeId: handle, secrets }));
  });
  await copy({ kind: 'volume', handle });
  found.givenBack = await byOld(readIn);

  if (old) {
    const request = { name: `snapshot-${Date.now()}`, sourceVolumeId: handle, secrets, parameters };
    const { snapshotId } = (await old.controller.createSnapshot(request)).snapshot;
    await copy({ kind: 'snapshot', handle: snapshotId });
    const { volume: restored } = await old.controller.createVolume({
      name: `pvc-${Date.now()}`,
      secrets,
      parameters,
      capacityRange: { requiredBytes: 144 * MIB },
      volumeCapabilities: [capability],
      volumeContentSource: { snapshot: { snapshotId } },
    });
    copies.push({ handle: restored.volumeId, attributes: restored.volumeContext });
    await controller.deleteSnapshot({ handle: snapshotId }, caller);
  }
  await controller.deleteVolume({ handle }, caller);
  for (const one of copies) {
    found.copies.push(await byHawser(one, readIn));
    await controller.deleteVolume({ handle: one.handle }, caller);
  }
  return found;
}

mkdirSync('/tmp/stage', { recursive: true });
// ceph-csi gives cryptsetup its passphrase by this path, which the guest's /dev lacks.
run('ln -sfn /proc/self/fd/0 /dev/stdin');
const flags = [
  '--type=rbd',
  `--drivername=${driver}`,
  '--nodeid=old',
  '--controllerserver',
  '--nodeserver',
  '--pidlimit=0',
];
const env = { ...process.env, VAULT_TOKEN: readFileSync(vault.vaultTokenFile, 'utf8').trim() };
const child =
  cephCsi &&
  spawn(cephCsi, [...flags, '--endpoint=unix:///tmp/old.sock'], { env, stdio: ['ignore', 'ignore', 'inherit'] });
const keys = await vaultKeys.open(parseSettings(vaultKeys.config, vault, 'setting'));
const engine = await startEngine({
  backend,
  config,
  node: 'new',
  store: 'embedded',
  dataDir: '/tmp/takeover',
  takeOver: [driver],
  keyProviders: async () => keys,
  log: createLogger('warn'),
});
while (child?.exitCode === null && !existsSync('/tmp/old.sock')) await sleep(100);
const old = child && connect('unix:///tmp/old.sock');
try {
  for (const one of trials) console.log(JSON.stringify(await trial(one)));
} catch (error) {
  console.error(error);
  process.exitCode = 1;
}
old?.close();
child?.kill('SIGKILL');
await engine.stop(1000);
process.exit();
