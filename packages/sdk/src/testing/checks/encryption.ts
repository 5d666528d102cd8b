import { existsSync } from 'node:fs';
import type { Secrets } from '../../contracts/call.js';
import type { VolumeInfo, VolumeOrigin } from '../../engine/api.js';
import { messageOf, toHawserError } from '../../errors.js';
import { Executor } from '../../host/executor.js';
import { LUKS_HEADER_BYTES } from '../../host/luks.js';
import { ensure, ensureSame, skip } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';
import { MIB } from '../harness.js';
import { KIT_KEYS } from '../memory-keys.js';
import type { Undo } from '../node-access.js';
import { randomData, succeeds } from '../open-volume.js';
import { fromSnapshot, fromVolume } from './copies.js';

const LUKS2_MAGIC = Buffer.from('LUKS\xba\xbe\x00\x02', 'latin1');

const BY_SECRET = { encrypted: 'true' };
const BY_PROVIDER = { ...BY_SECRET, encryptionKMSID: KIT_KEYS };

const WHOLE_DEVICE = 'The engine keeps a header in the first 16 MiB, and asks for that much more.';

function newKey(): { secrets: Secrets } {
  return { secrets: { encryptionPassphrase: randomData(16).toString('hex') } };
}

async function needEncryption(context: CheckContext): Promise<void> {
  const { harness } = context;
  context.needDevice();
  context.needEngineParameters(BY_PROVIDER);
  context.needRoot();
  for (const command of [
    ['cryptsetup', '--version'],
    ['dmsetup', 'version'],
  ] as const) {
    if (await succeeds(harness.callBackend((call) => harness.engine.resolve(Executor).run(command, call)))) continue;
    // dmsetup has had the kernel load the module by now, if there is one.
    const lacksModule = command[0] === 'dmsetup' && !existsSync('/sys/class/misc/device-mapper');
    skip(`This machine has no ${lacksModule ? 'device mapper' : command[0]}.`);
  }
}

/** The header and the first data after it, as the storage system has them. */
async function storedBytes(context: CheckContext, volume: VolumeInfo): Promise<Buffer> {
  const { opened } = await context.node.attach(await context.backendVolumeOf(volume));
  const bytes = await opened.read(LUKS_HEADER_BYTES + MIB);
  await opened.close();
  return bytes;
}

/** Returns the error, unless the volume opens. */
async function refusalOf(context: CheckContext, volume: VolumeInfo, secrets?: Secrets): Promise<string | undefined> {
  const { open, opened } = context.node.prepareMount(volume, { secrets });
  const refusal = await open().then(() => undefined, messageOf);
  await opened.close();
  return refusal;
}

function copyOutlivesKey(
  name: 'snapshot' | 'clone',
  capture: (context: CheckContext, volume: VolumeInfo) => Promise<{ origin: VolumeOrigin; remove: Undo }>,
): Check {
  return {
    id: `encrypt/${name}`,
    promise: `The ${name} of an encrypted volume gives a copy that opens once its origin's key is destroyed.`,
    remedy: `Copy the whole device, and give the copy only its own labels. ${WHOLE_DEVICE}`,
    async run(context) {
      context.ability(name === 'clone' ? 'cloning' : 'snapshots');
      await needEncryption(context);
      const { keys } = context.harness;
      const data = randomData();
      const volume = await context.create({ parameters: BY_PROVIDER });
      const end = volume.size - data.length;
      await context.node.withOpenVolume(volume, (opened) => opened.write(data, end));
      const { origin, remove } = await capture(context, volume);
      const copy = await context.create({ origin, parameters: BY_PROVIDER });
      await remove();
      await context.delete(volume);
      ensureSame('The keys that are left', [...keys.byId.keys()], [copy.attributes.encryptionKeyID]);
      await context.node.withOpenVolume(copy, async (opened) => {
        ensure(await opened.holds(data, end), "The copy does not end in its origin's data.");
      });
    },
  };
}

export const encryptionChecks: readonly Check[] = [
  {
    id: 'encrypt/data',
    promise: 'An encrypted volume has its full size, and the storage system sees none of its data.',
    remedy: `Make and attach all of spec.size. ${WHOLE_DEVICE}`,
    async run(context) {
      await needEncryption(context);
      const { size } = context.harness;
      const data = randomData();
      const volume = await context.create({ parameters: BY_PROVIDER });
      ensure(volume.size >= size, `It has ${volume.size} bytes, and not ${size}.`);
      const opened = await context.node.open(volume);
      await opened.write(data);
      ensure(await succeeds(opened.write(data, volume.size - data.length)), 'The device takes no write at its end.');
      await opened.close();
      const stored = await storedBytes(context, volume);
      ensure(stored.indexOf(LUKS2_MAGIC) === 0, "The back end's device does not start with a LUKS2 header.");
      ensure(!stored.includes(data.subarray(0, 32)), "The back end's device has the data in the clear.");
      await context.node.ensureHolds(volume, data, 'Opened again, the volume');
    },
  },
  {
    id: 'encrypt/wrong-key',
    promise: 'A wrong or missing passphrase is refused, and nothing is written.',
    remedy: 'Write nothing to a volume in attach() or detach(), and have label() keep what it is given.',
    async run(context) {
      await needEncryption(context);
      const volume = await context.create({ parameters: BY_SECRET });
      await context.node.withOpenVolume(volume, (opened) => opened.write(randomData()), newKey());
      const before = await storedBytes(context, volume);
      for (const [what, secrets] of Object.entries({ wrong: newKey().secrets, missing: {} })) {
        const refusal = await refusalOf(context, volume, secrets);
        ensure(refusal !== undefined, `It opened with a ${what} passphrase.`);
        ensure(refusal.includes('encryptionPassphrase'), `A ${what} passphrase was not refused by name: ${refusal}`);
      }
      ensure(before.equals(await storedBytes(context, volume)), 'The device has changed since the refusals began.');
    },
  },
  {
    id: 'encrypt/expand',
    promise: 'An encrypted volume grows while it is in use, to its full size.',
    remedy: `Add refresh() if an attached device does not take the new size by itself. ${WHOLE_DEVICE}`,
    async run(context) {
      context.ability('expansion');
      await needEncryption(context);
      const { harness } = context;
      const data = randomData();
      const volume = await context.create({ parameters: BY_PROVIDER });
      const { handle } = volume;
      const opened = await context.node.open(volume);
      await opened.write(data);
      const size = volume.size + harness.size;
      await harness.controller.expandVolume({ handle, size: { required: size } }, harness.caller);
      await harness.mounts.expand({ handle, size }, harness.caller);
      ensure(await succeeds(opened.write(data, size - data.length)), `It takes no write just below ${size} bytes.`);
      await opened.ensureHolds(data, 'The grown volume');
    },
  },
  copyOutlivesKey('snapshot', async (context, volume) => {
    const snapshot = await context.snapshot(volume);
    return { origin: fromSnapshot(snapshot), remove: () => context.deleteSnapshot(snapshot) };
  }),
  copyOutlivesKey('clone', (_context, volume) =>
    Promise.resolve({ origin: fromVolume(volume), remove: () => Promise.resolve() }),
  ),
  {
    id: 'encrypt/rekey',
    promise: 'After a rekey, in use or not, only the new passphrase opens the volume.',
    remedy: 'Keep every write that was flushed, also one to the start of a device that is in use.',
    async run(context) {
      await needEncryption(context);
      const { controller, caller, keys } = context.harness;
      const data = randomData();
      const volume = await context.create({ parameters: BY_PROVIDER });
      const id = volume.attributes.encryptionKeyID ?? '';
      const old: string[] = [];
      const rekey = (): Promise<void> => {
        old.push(...(keys.byId.get(id)?.passphrases ?? []));
        return controller.rekeyVolume({ handle: volume.handle }, caller);
      };
      await context.node.withOpenVolume(volume, (opened) => rekey().then(() => opened.write(data)));
      await rekey();
      await context.node.ensureHolds(volume, data, 'With its new passphrase, the volume');
      keys.byId.set(id, { passphrases: old, revision: 'old' });
      ensure((await refusalOf(context, volume))?.includes('does not open'), 'An old passphrase was not refused.');
    },
  },
  {
    id: 'encrypt/refused',
    promise: 'A class whose volumes are not block devices cannot be encrypted, and makes nothing.',
    remedy: 'Have plan() give the kind that create() makes.',
    async run(context) {
      context.needEngineParameters(BY_SECRET);
      if ((await context.createDirectly()).kind === 'block') skip('These volumes are block devices.');
      const error = await context.create({ parameters: BY_SECRET }).then(() => undefined, toHawserError);
      ensure(error, 'An encrypted volume was made that is no block device.');
      ensure(error.code === 'InvalidArgument', `It was refused only with ${error.code}: ${error.message}`);
    },
  },
];
