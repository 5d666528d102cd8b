import { constants } from 'node:fs';
import { open } from 'node:fs/promises';
import { dirname } from 'node:path';
import { buffer } from 'node:stream/consumers';
import type { Manifest } from '../../../archive/manifest.js';
import type { Call } from '../../../contracts/call.js';
import { InvalidArgument, Refused } from '../../../errors.js';
import type { DiskIo } from '../../../host/disk-io.js';
import { LUKS_HEADER_BYTES, type Passphrase } from '../../../host/luks.js';
import { PASSPHRASE, missingPassphrase, randomPassphrase } from '../../encryption/keys.js';
import { wrongKey } from '../../node/layers/encryption.js';
import type { NodeCore } from '../../node/node-core.js';
import { addSlot, removeSlots } from '../../node/rekeying.js';
import type { OwnedVolume } from '../../volumes/catalog.js';

// A provider's key is deleted with its volume, so what leaves must be opened by something else. Its data is never decrypted.

/** Linux's O_TMPFILE, which Node has no name for. Such a file is gone once it is closed. */
const UNNAMED = 0o20000000 | constants.O_DIRECTORY | constants.O_RDWR;

/** A copy of the header that another passphrase opens. `undefined` unless the volume's key is in a provider. */
export async function portableHeader(
  node: NodeCore,
  { handle, metadata: { encryption } }: OwnedVolume,
  disk: DiskIo,
  opener: 'secret' | 'manifest',
  call: Call,
): Promise<{ header: Buffer; passphrase?: string } | undefined> {
  if (!encryption?.key) {
    if (encryption && opener === 'secret' && !(await opensIfGiven(node, disk.device, call))) {
      throw new Refused(
        `The archive would keep the passphrase that its volume or snapshot has, and "${PASSPHRASE}" is another. Give the right one.`,
      );
    }
    return undefined;
  }
  const [wanted] =
    opener === 'secret' ? await givenPassphrases(node, handle, call) : [{ text: randomPassphrase(), isRandom: true }];
  const own = await node.keys.passphrases(handle, encryption, call);
  const file = await open(dirname(node.stagingDir), UNNAMED, 0o600);
  try {
    await file.writeFile(await buffer(disk.read([{ offset: 0, length: LUKS_HEADER_BYTES }])));
    const path = `/proc/${process.pid}/fd/${file.fd}`;
    if (!(await replaceSlots(node, path, wanted, own, call))) throw wrongKey(handle, encryption);
    const { buffer: header } = await file.read(Buffer.alloc(LUKS_HEADER_BYTES), 0, LUKS_HEADER_BYTES, 0);
    return { header, passphrase: wanted.isRandom ? wanted.text : undefined };
  } finally {
    await file.close();
  }
}

/** Throws if the new volume's class could not open the data. */
export function refuseOtherClass(
  { metadata: { name, encryption } }: OwnedVolume,
  { encrypted = false, passphrase }: Manifest,
): void {
  if (encrypted !== (encryption !== undefined) || (passphrase !== undefined && !encryption?.key)) {
    const how = !encrypted
      ? 'not encrypted'
      : passphrase === undefined
        ? 'encrypted'
        : "encrypted with a key provider's key";
    throw new InvalidArgument(
      `The data for volume ${name} is ${how}, and its class says otherwise. Use a class that agrees.`,
    );
  }
}

/** Throws if a passphrase is missing. Returns what to do once the new volume's device has the data. */
export async function prepareKeys(
  node: NodeCore,
  { handle, metadata: { name, encryption } }: OwnedVolume,
  { blank, passphrase }: Manifest,
  call: Call,
): Promise<(device: string) => Promise<void>> {
  if (!encryption || blank) return () => Promise.resolve();
  const refuse = (): never => {
    throw new Refused(`"${PASSPHRASE}" does not open the data for volume ${name}. Give the passphrase that it had.`);
  };
  if (!encryption.key) {
    return async (device) => {
      if (!(await opensIfGiven(node, device, call))) refuse();
    };
  }
  const openers =
    passphrase === undefined ? await givenPassphrases(node, name, call) : [{ text: passphrase, isRandom: true }];
  const [own] = await node.keys.passphrases(handle, encryption, call);
  return async (device) => {
    if (!(await replaceSlots(node, device, own, openers, call))) refuse();
  };
}

/** Returns `false` if no passphrase opens it. */
async function replaceSlots(
  node: NodeCore,
  device: string,
  wanted: Passphrase,
  old: readonly Passphrase[],
  call: Call,
): Promise<boolean> {
  // A user may give a provider's own key as the passphrase, and its slot may be the only one.
  const others = old.filter(({ text }) => text !== wanted.text);
  if (!(await addSlot(node, device, wanted, others, call))) return false;
  await removeSlots(node, device, others, call);
  return true;
}

/** A Secret's passphrase stays as it is, and is not needed. One that is given must be right, since its user will rely on it. */
async function opensIfGiven(node: NodeCore, device: string, call: Call): Promise<boolean> {
  if (!call.secrets[PASSPHRASE]?.trim()) return true;
  for (const one of await givenPassphrases(node, device, call))
    if (await node.luks.opens(device, one, call)) return true;
  return false;
}

/** Each form of it that a mount would try. */
async function givenPassphrases(
  { keys }: NodeCore,
  volume: string,
  call: Call,
): Promise<[Passphrase, ...Passphrase[]]> {
  if (!call.secrets[PASSPHRASE]?.trim()) throw missingPassphrase(volume);
  return keys.passphrases(volume, {}, call);
}
