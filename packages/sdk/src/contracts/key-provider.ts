import type { Call } from './call.js';
import type { ForeignHandle } from './takeover.js';

/** What opens one encrypted volume or snapshot. */
export interface StoredKey {
  /** At least one. The first is the current one. There are more while it is being changed, or if a copy was made meanwhile. */
  readonly passphrases: readonly string[];
  /** Changes with each write. */
  readonly revision: string;
}

/**
 * Keeps the passphrases of encrypted volumes. Key providers implement it. The engine makes the passphrases and the ids,
 * which are 32 hexadecimal digits. A passphrase must reach no log, error, command line or file.
 */
export interface KeyProvider {
  /** Returns `undefined` only if the key surely does not exist. It never answers from a cache. */
  read(id: string, call: Call): Promise<StoredKey | undefined>;

  /**
   * A compare-and-swap: `expected` is the revision that the key must have now, or `undefined` if it must not exist. Returns
   * `false` if it was otherwise. Resolves only once the write would survive a power cut.
   */
  write(id: string, passphrases: readonly string[], expected: string | undefined, call: Call): Promise<boolean>;

  /** Destroys the key with all of its history, and succeeds if it is gone already. */
  delete(id: string, call: Call): Promise<void>;

  /**
   * The passphrase that another driver has stored for a volume or a snapshot which was taken over. Returns `undefined` only
   * if it surely does not exist. Without this and `deleteForeign`, such a volume is refused.
   */
  readForeign?(foreign: ForeignHandle, call: Call): Promise<string | undefined>;

  /** Deletes that passphrase as the other driver would, and succeeds if it is gone already. */
  deleteForeign?(foreign: ForeignHandle, call: Call): Promise<void>;
}

/** Finds the provider that a class's `encryptionKMSID` names. It is asked at each use, so that its settings can change. */
export type KeyProviders = (id: string) => Promise<KeyProvider | undefined>;
