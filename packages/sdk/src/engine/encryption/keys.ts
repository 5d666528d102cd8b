import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import type { Call, Secrets } from '../../contracts/call.js';
import type { KeyProvider, KeyProviders, StoredKey } from '../../contracts/key-provider.js';
import type { ForeignHandle } from '../../contracts/takeover.js';
import { HawserError, InvalidArgument, Refused, toHawserError } from '../../errors.js';
import type { Passphrase } from '../../host/luks.js';
import { abortable } from '../../util/time.js';
import type { Encryption, KeyAddress } from './encryption.js';

export const PASSPHRASE = 'encryptionPassphrase';
export const PREVIOUS_PASSPHRASE = 'previousEncryptionPassphrase';

const storedKeySchema = z.lazy(() =>
  z.object({ passphrases: z.array(z.string().min(1)).min(1), revision: z.string() }).optional(),
);

/** The engine's way to the passphrases of volumes. It checks what providers answer, and names them when they fail. */
export class VolumeKeys {
  constructor(private readonly providers: KeyProviders | undefined) {}

  get hasProviders(): boolean {
    return this.providers !== undefined;
  }

  /** What may open a volume, the current one first. */
  async passphrases(
    handle: string,
    { key, isForeign }: Encryption,
    call: Call,
  ): Promise<[Passphrase, ...Passphrase[]]> {
    const texts = key ? (await this.require(key, handle, call)).passphrases : fromSecrets(call.secrets, isForeign);
    const [current, ...others] = texts.map((text) => ({ text, isRandom: key !== undefined }));
    if (current) return [current, ...others];
    throw new Refused(
      `Volume ${handle} is encrypted, and the secret "${PASSPHRASE}" is missing or empty. Give it in the stage Secret, or with --secret.`,
    );
  }

  async read({ provider, id, foreign }: KeyAddress, call: Call): Promise<StoredKey | undefined> {
    if (!foreign) return this.ask(provider, 'reading', storedKeySchema, (own) => own.read(id, call), call);
    const reading = (own: KeyProvider): Promise<string | undefined> =>
      forForeign(own, foreign).readForeign(foreign, call);
    const passphrase = await this.ask(provider, 'reading', z.string().min(1).optional(), reading, call);
    return passphrase === undefined ? undefined : { passphrases: [passphrase], revision: '' };
  }

  async require(key: KeyAddress, handle: string, call: Call): Promise<StoredKey> {
    const stored = await this.read(key, call);
    if (stored) return stored;
    throw new Refused(
      `The key provider "${key.provider}" lacks the key ${key.id} of ${handle}. Check its settings, or restore the key.`,
    );
  }

  /** Returns `false` if the key no longer has the `expected` revision. */
  write(
    { provider, id }: KeyAddress,
    passphrases: readonly string[],
    expected: string | undefined,
    call: Call,
  ): Promise<boolean> {
    return this.ask(provider, 'writing', z.boolean(), (own) => own.write(id, passphrases, expected, call), call);
  }

  /** Makes the key if it is missing, and takes no passphrase from it. */
  async add(key: KeyAddress, passphrases: readonly string[], call: Call): Promise<void> {
    for (;;) {
      const stored = await this.read(key, call);
      const all = [...new Set([...(stored?.passphrases ?? []), ...passphrases])];
      if (all.length === stored?.passphrases.length || (await this.write(key, all, stored?.revision, call))) return;
    }
  }

  async delete({ provider, id, foreign }: KeyAddress, call: Call): Promise<void> {
    const deleting = (own: KeyProvider): Promise<void> =>
      foreign ? forForeign(own, foreign).deleteForeign(foreign, call) : own.delete(id, call);
    await this.ask(provider, 'deleting', z.unknown(), deleting, call);
  }

  private async ask<T>(
    name: string,
    doing: string,
    schema: z.ZodType<T>,
    work: (provider: KeyProvider) => Promise<T>,
    call: Call,
  ): Promise<T> {
    call.signal.throwIfAborted();
    const provider = await this.providers?.(name);
    if (!provider) {
      throw new InvalidArgument(
        `The "encryptionKMSID" is "${name}", and this driver has no such key provider. Add it to --key-providers.`,
      );
    }
    const answer = await call
      .step(`${doing} a key in ${name}`, async () => abortable(work(provider), call.signal))
      .catch((cause: unknown) => {
        call.signal.throwIfAborted();
        const { code, message } = toHawserError(cause);
        // NotFound would say that the volume does not exist.
        throw new HawserError(
          code === 'NotFound' ? 'Unavailable' : code,
          `The key provider "${name}" failed at ${doing} a key: ${message}`,
          { cause },
        );
      });
    const checked = schema.safeParse(answer);
    if (checked.success) return checked.data;
    throw new HawserError(
      'Internal',
      `The key provider "${name}" gave an answer to ${doing} a key that breaks its contract.`,
    );
  }
}

function forForeign(provider: KeyProvider, { driver }: ForeignHandle): Required<KeyProvider> {
  if (provider.readForeign && provider.deleteForeign) return provider as Required<KeyProvider>;
  throw new Refused(`It does not know how ${driver} keeps its keys.`);
}

export function missingPassphrase(volume: string): InvalidArgument {
  return new InvalidArgument(
    `The key of ${volume} is in a key provider, and an archive has a passphrase in its place. Give that as the secret "${PASSPHRASE}".`,
  );
}

export function randomPassphrase(): string {
  return randomBytes(32).toString('hex');
}

/** For an error about passphrases that did not work. */
export function describeSource({ key }: Encryption): string {
  return key ? `The key ${key.id} of the key provider "${key.provider}"` : `The secret "${PASSPHRASE}"`;
}

/** A Secret that was made from a file ends in a line break. It is left out, and also tried, for a volume that others made. */
function fromSecrets(secrets: Secrets, isForeign = false): string[] {
  const [current = [], previous = []] = [PASSPHRASE, PREVIOUS_PASSPHRASE].map((name) => {
    const given = secrets[name] ?? '';
    const forms = given.trim() === '' ? [] : [given.replace(/[\r\n]+$/, ''), given];
    return isForeign ? forms.reverse() : forms;
  });
  return current.length === 0 ? [] : [...new Set([...current, ...previous])];
}
