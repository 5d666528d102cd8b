import { z } from 'zod';
import { type Schema, parseSettings } from '../../backend/settings.js';
import { parseSize } from '../../backend/size.js';
import type { Attributes } from '../../contracts/volume-manager.js';
import { InvalidArgument } from '../../errors.js';
import type { Encryption } from '../encryption/encryption.js';

// The parameters that the engine reads for every back end, unless the back end has one of that name.

const [MINUTE, HOUR, DAY] = [60_000, 3600_000, 24 * 3600_000];
const UNITS: Readonly<Record<string, number>> = { m: MINUTE, h: HOUR, d: DAY };
export const DEFAULT_TRIM_MS = 7 * DAY;
const SCHEDULES: Readonly<Record<string, number>> = {
  never: 0,
  hourly: HOUR,
  daily: DAY,
  weekly: DEFAULT_TRIM_MS,
  monthly: 30 * DAY,
};

/** The kernel allows a whole number of requests in each tenth of a second, so 25 would give 20. It counts them in 32 bits. */
const IOPS_RANGE = 'give a multiple of 10, any whole number from 100 to 2000000000, or 0 for no limit';

const iops = z
  .number(IOPS_RANGE)
  .refine(
    (limit) => Number.isInteger(limit) && limit >= 0 && limit <= 2e9 && (limit >= 100 || limit % 10 === 0),
    IOPS_RANGE,
  )
  .optional();

const bps = z
  .string()
  .transform((size) => (size.trim() === '0' ? 0 : parseSize(size)))
  .refine(
    (bytes) => bytes === 0 || (bytes >= 4096 && Number.isSafeInteger(bytes)),
    'give 4Ki or more, with a unit as in 100Mi, or 0 for no limit',
  )
  .optional();

export const limitParameters = z.object({ maxReadIops: iops, maxWriteIops: iops, maxReadBps: bps, maxWriteBps: bps });

const encryptionParameters = z.object({
  encrypted: z.union([z.boolean(), z.literal('').transform(() => undefined)], 'use true or false').optional(),
  encryptionKMSID: z
    .string()
    .trim()
    .max(253)
    .transform((id) => id || undefined)
    .optional(),
});

export const volumeParameters = z.object({
  mkfsOptions: z
    .string()
    .transform((options) => options.split(/\s+/).filter(Boolean))
    .optional(),
  maxSize: z
    .string()
    .transform((size) => parseSize(size))
    .refine((bytes) => bytes >= 2 ** 20, 'no volume is smaller than 1Mi. Give a unit, as in 100Gi')
    .optional(),
  /** In milliseconds, and 0 for never. */
  trim: z
    .string()
    .trim()
    .toLowerCase()
    .regex(
      /^(@?(never|hourly|daily|weekly|monthly)|[1-9]\d{0,3}[mhd])$/,
      'use never, hourly, daily, weekly, monthly, or a period such as 12h',
    )
    .transform((text) => SCHEDULES[text.replace('@', '')] ?? parseInt(text, 10) * (UNITS[text.slice(-1)] ?? 0))
    .optional(),
  ...encryptionParameters.shape,
  ...limitParameters.shape,
});

export const snapshotParameters = z.object({
  freeze: z
    .string()
    .trim()
    .toLowerCase()
    .pipe(z.enum(['try', 'require', 'never']))
    .default('try'),
});

const encryptionAttributes = encryptionParameters.extend({
  encryptionKeyID: z
    .string()
    .regex(/^[0-9a-f]{32}$/)
    .optional(),
});

export function hasKey(schema: Schema<unknown> | undefined, key: string): boolean {
  return Object.keys(schema?.shape ?? {}).some((name) => name.toLowerCase() === key.toLowerCase());
}

/** Reads what `engines` has and `backends` has not, and leaves the rest. */
export function takeShared<T>(
  engines: Schema<T>,
  backends: Schema<unknown> | undefined,
  given: Attributes,
  noun: string,
): { shared: T; rest: Attributes } {
  const isShared = ([key]: [string, string]): boolean => hasKey(engines, key) && !hasKey(backends, key);
  const entries = Object.entries(given);
  return {
    shared: parseSettings(engines, Object.fromEntries(entries.filter(isShared)), noun),
    rest: Object.fromEntries(entries.filter((entry) => !isShared(entry))),
  };
}

/** What a class, or a volume's attributes, ask for. */
export function wantedEncryption({
  encrypted,
  encryptionKMSID: provider,
}: z.infer<typeof encryptionParameters>): { provider?: string } | undefined {
  if (encrypted === undefined && provider !== undefined)
    throw new InvalidArgument('"encryptionKMSID" encrypts nothing by itself. Add "encrypted: true", or remove it.');
  return encrypted ? { provider } : undefined;
}

export function withoutEncryption(backends: Schema<unknown> | undefined, given: Attributes): Attributes {
  return takeShared(encryptionAttributes, backends, given, 'attribute').rest;
}

/** The encryption that the attributes of a request ask of the engine. */
export function readEncryptionAttributes(
  backends: Schema<unknown> | undefined,
  given: Attributes,
): Encryption | undefined {
  const { shared } = takeShared(encryptionAttributes, backends, given, 'attribute');
  const [wanted, id] = [wantedEncryption(shared), shared.encryptionKeyID];
  if (wanted?.provider === undefined) return wanted && {};
  if (id === undefined) throw new InvalidArgument('The attribute "encryptionKMSID" needs "encryptionKeyID" beside it.');
  return { key: { provider: wanted.provider, id } };
}
