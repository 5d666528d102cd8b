import { type Call, InvalidArgument, inject } from '@hawser/sdk';
import type { Dataset } from './dataset.js';
import { failedWith } from './failures.js';
import type { Parameters } from './parameters.js';
import type { Properties } from './properties.js';
import { Zfs } from './zfs.js';

const SECRET = 'encryptionKey';

/** ZFS's word for a key that comes on standard input. */
export const PROMPT = 'prompt';

/** Whether the class promises encryption, as opposed to leaving it to the parent. */
export function asksForEncryption({ encryption, keyformat, keylocation }: Parameters): boolean {
  return (encryption ?? keyformat ?? keylocation ?? 'off') !== 'off';
}

/** A volume has a key of its own if the class or the secrets give one. Otherwise it has its parent's. */
export function encryptionOf(parameters: Parameters, { secrets }: Pick<Call, 'secrets'>): Properties {
  const { encryption, keyformat, keylocation } = parameters;
  const ownKey = asksForEncryption(parameters) && (keyformat ?? keylocation ?? secrets[SECRET]) !== undefined;
  if (!ownKey) return { encryption };
  return { encryption: encryption ?? 'on', keyformat: keyformat ?? 'passphrase', keylocation: keylocation ?? PROMPT };
}

/** What ZFS must be given on standard input, if anything, for a key that is kept at this location. */
export function keyInput(name: string, location: unknown, { secrets }: Pick<Call, 'secrets'>): string | undefined {
  if (location !== PROMPT) return undefined;
  const key = secrets[SECRET];
  if (!key) {
    throw new InvalidArgument(
      `The key of ${name} comes from the secret "${SECRET}", which this call lacks. Name a Secret that has it in the ` +
        'StorageClass, for the provisioner, node-stage and controller-expand.',
    );
  }
  // ZFS would silently use the first line alone.
  if (/\n./.test(key)) throw new InvalidArgument(`The secret "${SECRET}" has several lines. Use a key of one line.`);
  return key;
}

/** The key of an encrypted dataset. */
export interface Key {
  /** The dataset that it belongs to. */
  readonly root: string;
  readonly location: string | undefined;
  /** Whether that is no volume, but a parent that an administrator has made. */
  readonly isParents: boolean;
}

/** Loads encryption keys, which ZFS forgets at a reboot or an export. */
export class Keys {
  constructor(@inject(Zfs) private readonly zfs: Zfs) {}

  /** A clone has its origin's key, so the key may belong to another volume, or to a tombstone. */
  async load(dataset: Dataset | undefined, call: Call): Promise<void> {
    const root = dataset?.text('encryptionroot');
    if (root === undefined || dataset?.text('keystatus') === 'available') return;
    const input = keyInput(root, await this.location(root, call), call);
    await this.zfs.run(['zfs', 'load-key', root], call, { input }).catch((error: unknown) => {
      if (!failedWith(error, /Key already loaded/)) throw error;
    });
  }

  async describe(dataset: Dataset, call: Call): Promise<Key | undefined> {
    const root = dataset.text('encryptionroot');
    if (root === undefined) return undefined;
    const isParents = root !== dataset.name && !(await this.zfs.summary(root, call))?.isOwned;
    return { root, location: await this.location(root, call), isParents };
  }

  async location(root: string, call: Call): Promise<string | undefined> {
    return (await this.zfs.rows(['zfs', 'get', '-H', '-o', 'value', 'keylocation', root], call))[0]?.[0];
  }
}
