import type { KeyProvider, StoredKey } from '../contracts/key-provider.js';

/** The `encryptionKMSID` of the kit's key provider. */
export const KIT_KEYS = 'kit';

/** The keys of one run. They outlast each of its engines. */
export class MemoryKeys implements KeyProvider {
  readonly byId: Map<string, StoredKey> = new Map();
  private revision = 0;

  read(id: string): Promise<StoredKey | undefined> {
    return Promise.resolve(this.byId.get(id));
  }

  write(id: string, passphrases: readonly string[], expected: string | undefined): Promise<boolean> {
    const isExpected = this.byId.get(id)?.revision === expected;
    if (isExpected) this.byId.set(id, { passphrases, revision: String(++this.revision) });
    return Promise.resolve(isExpected);
  }

  delete(id: string): Promise<void> {
    this.byId.delete(id);
    return Promise.resolve();
  }
}
