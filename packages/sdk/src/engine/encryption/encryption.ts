import { z } from 'zod';
import type { ForeignHandle } from '../../contracts/takeover.js';
import type { Attributes } from '../../contracts/volume-manager.js';
import { InvalidArgument } from '../../errors.js';
import { LUKS_HEADER_BYTES } from '../../host/luks.js';
import type { SizeRange } from '../api.js';

/** Where a key provider has the passphrases of one volume or snapshot. */
export interface KeyAddress {
  /** The class's `encryptionKMSID`. */
  readonly provider: string;
  readonly id: string;
  /** Another driver stored it, in its own way and for this handle. Hawser never writes it. */
  readonly foreign?: ForeignHandle;
}

export const keyAddressSchema: z.ZodType<KeyAddress> = z.lazy(() =>
  z.object({
    provider: z.string(),
    id: z.string(),
    foreign: z.object({ driver: z.string(), kind: z.enum(['volume', 'snapshot']), handle: z.string() }).optional(),
  }),
);

/** How a volume is encrypted. Without a `key`, its passphrase is a secret of each request. */
export interface Encryption {
  readonly key?: KeyAddress;
  /** The key was made for another volume, whose labels this one has inherited, as a replica does. */
  readonly sharesKey?: boolean;
  /** Another driver may open it too, and takes a Secret's passphrase as it is, with any line break. */
  readonly isForeign?: boolean;
}

export function foreignEncryption(foreign: ForeignHandle, provider: string | undefined): Encryption {
  return { isForeign: true, ...(provider && { key: { provider, id: foreign.handle, foreign } }) };
}

/** What the storage holds besides the user's data. */
export function headerOf(encryption: object | undefined): number {
  return encryption ? LUKS_HEADER_BYTES : 0;
}

/** The sizes in the storage that would give the user a size in this range. */
export function withHeader({ required = 0, limit = 0 }: SizeRange, header: number): SizeRange {
  return { required: required > 0 ? required + header : required, limit: limit > 0 ? limit + header : limit };
}

/** These keep a volume encrypted whose labels were lost with a store. */
export function encryptionAttributes(encryption: Encryption | undefined): Attributes {
  if (!encryption || encryption.isForeign) return {};
  const { key } = encryption;
  return { encrypted: 'true', ...(key && { encryptionKMSID: key.provider, encryptionKeyID: key.id }) };
}

/** A copy has its origin's bytes and header, whatever its own class says. */
export function refuseOtherEncryption(
  name: string,
  wanted: { provider?: string } | undefined,
  origin: Encryption | undefined,
): void {
  const describe = (encrypted: object | undefined, provider: string | undefined): string =>
    !encrypted
      ? 'unencrypted'
      : `encrypted with ${provider === undefined ? "a Secret's passphrase" : "a key provider's key"}`;
  const [own, origins] = [describe(wanted, wanted?.provider), describe(origin, origin?.key?.provider)];
  if (own !== origins)
    throw new InvalidArgument(`Volume ${name} would be ${own}, and its origin is ${origins}. Use the origin's class.`);
}
