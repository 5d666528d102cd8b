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
  if (!encryption?.key) return undefined;
  const wanted =
    opener === 'secret' ? await givenPassphrase(node, handle, call) : { text: randomPassphrase(), isRandom: true };
  const own = await node.keys.passphrases(handle, encryption, call);
  const file = await open(dirname(node.stagingDir), UNNAMED, 0o600);
  try {
    await file.writeFile(await buffer(disk.read([{ offset: 0, length: LUKS_HEADER_BYTES }])));
    const path = `/proc/${process.pid}/fd/${file.fd}`;
    if (!(await addSlot(node, path, wanted, own, call))) throw wrongKey(handle, encryption);
    await removeSlots(node, path, own, call);
    const { buffer: header } = await file.read(Buffer.alloc(LUKS_HEADER_BYTES), 0, LUKS_HEADER_BYTES, 0);
    return { header, passphrase: wanted.isRandom ? wanted.text : undefined };
  } finally {
    await file.close();
  }
}

/** Throws unless the new volume could be opened. Returns what to do once its device has the data. */
export async function prepareKeys(
  node: NodeCore,
  { handle, metadata: { name, encryption } }: OwnedVolume,
  { blank, encrypted = false, passphrase }: Manifest,
  call: Call,
): Promise<(device: string) => Promise<void>> {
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
  if (!encryption?.key || blank) return () => Promise.resolve();
  const opener =
    passphrase === undefined ? await givenPassphrase(node, name, call) : { text: passphrase, isRandom: true };
  const [own] = await node.keys.passphrases(handle, encryption, call);
  return async (device) => {
    if (!(await addSlot(node, device, own, [opener], call)))
      throw new Refused(`"${PASSPHRASE}" does not open the data for volume ${name}.`);
    await removeSlots(node, device, [opener], call);
  };
}

async function givenPassphrase({ keys }: NodeCore, volume: string, call: Call): Promise<Passphrase> {
  if (!call.secrets[PASSPHRASE]?.trim()) throw missingPassphrase(volume);
  return (await keys.passphrases(volume, {}, call))[0];
}
