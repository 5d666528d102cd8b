import type { Call } from '../../contracts/call.js';
import { Refused, Unavailable } from '../../errors.js';
import type { Passphrase } from '../../host/luks.js';
import { MODES } from '../../ledger/modes.js';
import type { Caller } from '../api.js';
import type { Encryption, KeyAddress } from '../encryption/encryption.js';
import { PASSPHRASE, PREVIOUS_PASSPHRASE, randomPassphrase } from '../encryption/keys.js';
import type { Operation } from '../operations/operation.js';
import type { OwnedVolume } from '../volumes/catalog.js';
import { whileAttached } from './attaching.js';
import { KernelView } from './kernel-view.js';
import { wrongKey } from './layers/encryption.js';
import { sourceDeviceOf } from './layers/records.js';
import { type NodeCore, volumeLock } from './node-core.js';

// A passphrase is kept before it gets its slot in the header, and forgotten only after it has lost that. A slot is removed
// only once the new passphrase has been seen to open the volume. So at every point, a passphrase that is kept opens it.

/** Changes the passphrase of an encrypted volume that has been used. Slots that somebody else has added stay. */
export function rekey(node: NodeCore, handle: string, caller: Caller): Promise<void> {
  const { catalog, keys, operations } = node;
  return operations.run({ name: 'rekey', subject: handle }, caller, async (operation) => {
    const found = await catalog.volume(handle, operation);
    const { encryption, contents } = found.metadata;
    // Attaching it raw would clear its blank mark, and it would never get a filesystem.
    if (!encryption || contents !== 'used') throw new Refused(`Volume ${handle} has no passphrase on it to change.`);
    await withDevice(node, found, operation, async (device) => {
      if (encryption.key) return replaceStoredKey(node, handle, device, encryption, encryption.key, operation);
      const [wanted, ...others] = await keys.passphrases(handle, encryption, operation);
      if (!operation.secrets[PREVIOUS_PASSPHRASE]?.trim()) {
        throw new Refused(
          `Rekeying volume ${handle} needs the new passphrase as the secret "${PASSPHRASE}", and the old as "${PREVIOUS_PASSPHRASE}".`,
        );
      }
      if (!(await addSlot(node, device, wanted, others, operation)))
        throw new Refused(
          `Neither "${PREVIOUS_PASSPHRASE}" nor "${PASSPHRASE}" opens volume ${handle}, which was left as it is.`,
        );
      await removeSlots(node, device, others, operation);
    });
  });
}

async function replaceStoredKey(
  node: NodeCore,
  handle: string,
  device: string,
  encryption: Encryption,
  key: KeyAddress,
  call: Call,
): Promise<void> {
  const { keys } = node;
  const toPassphrase = (text: string): Passphrase => ({ text, isRandom: true });
  const [old, fresh] = [(await keys.require(key, handle, call)).passphrases, randomPassphrase()];
  const keep = async (passphrases: readonly string[]): Promise<void> => {
    const now = await keys.require(key, handle, call);
    // A passphrase that this call does not know is that of another, which may have taken the volume over.
    const isOwn = now.passphrases.every((text) => text === fresh || old.includes(text));
    if (!isOwn || !(await keys.write(key, passphrases, now.revision, call)))
      throw new Unavailable(`The key of volume ${handle} was changed during the rekey. Try again.`);
  };
  await keep([...old, fresh]);
  if (!(await addSlot(node, device, toPassphrase(fresh), old.map(toPassphrase), call)))
    throw wrongKey(handle, encryption);
  await keep([fresh, ...old]);
  await removeSlots(node, device, old.map(toPassphrase), call);
  await keep([fresh]);
}

/** Returns `false` if no passphrase opens the volume. */
export async function addSlot(
  { luks }: NodeCore,
  device: string,
  wanted: Passphrase,
  others: readonly Passphrase[],
  call: Call,
): Promise<boolean> {
  if (await luks.opens(device, wanted, call)) return true;
  for (const other of others) {
    if (!(await luks.opens(device, other, call))) continue;
    await luks.addKey(device, other, wanted, call);
    if (await luks.opens(device, wanted, call)) return true;
    throw new Unavailable(`The new passphrase does not open ${device}, so the old one stays. Try again.`);
  }
  return false;
}

export async function removeSlots(
  { luks }: NodeCore,
  device: string,
  passphrases: readonly Passphrase[],
  call: Call,
): Promise<void> {
  for (const passphrase of passphrases) while (await luks.removeKey(device, passphrase, call));
}

/** Runs `work` on the device that has the header, under the hold. */
function withDevice(
  node: NodeCore,
  found: OwnedVolume,
  operation: Operation,
  work: (device: string) => Promise<void>,
): Promise<void> {
  const { journal, ledger, machine } = node;
  const { key, handle } = found;
  return operation.withLocks(volumeLock(key), async () => {
    const inUse = journal.get(key);
    if (inUse) {
      const isHeld = (await ledger.holder(key, inUse.holder.token, operation))?.state === 'held';
      if (!isHeld || !MODES[inUse.holder.mode].writes || !(await new KernelView(node, inUse).isIntact()))
        throw new Unavailable(
          `Node ${machine.node} has volume ${handle}, and cannot write to it. Stop its pods there, and try again.`,
        );
      return work(sourceDeviceOf(inUse) ?? '');
    }
    const usage = { mode: 'ReadWriteOncePod', block: true } as const;
    return whileAttached(node, { found, usage }, operation, (record) => work(sourceDeviceOf(record) ?? ''));
  });
}
