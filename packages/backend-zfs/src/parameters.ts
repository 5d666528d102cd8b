import { InvalidArgument, type Plan, parseSize, z } from '@hawser/sdk';
import { isDatasetName } from './names.js';

const ZVOL_FILESYSTEMS = ['ext2', 'ext3', 'ext4', 'xfs', 'btrfs'];

/** One of a property's values, or a boolean for `on` and `off`. */
function word(pattern: RegExp, advice: string): z.ZodType<string> {
  return z
    .union([z.boolean().transform((on) => (on ? 'on' : 'off')), z.string().trim().toLowerCase()])
    .pipe(z.string().regex(pattern, advice));
}

const blockSize = z
  .string()
  .transform((text) => parseSize(text, 1024))
  .refine(
    (bytes) => bytes >= 512 && bytes <= 2 ** 24 && Number.isInteger(Math.log2(bytes)),
    'a block size is a power of two from 512 to 16M, such as 4k or 128K',
  );

export const compression = word(
  /^(on|off|lz4|lzjb|zle|gzip(-[1-9])?|zstd(-([1-9]|1\d))?|zstd-fast(-([1-9]|[1-9]0|100|500|1000))?)$/,
  'use on, off, lz4, zstd, zstd-N, zstd-fast-N, gzip, gzip-N, zle or lzjb',
);

/** The keys are those of OpenEBS ZFS LocalPV. */
export const parameters = z.object({
  poolname: z.string().trim().refine(isDatasetName, 'write it as pool or pool/parent'),
  recordsize: blockSize.optional(),
  volblocksize: blockSize.optional(),
  compression: compression.optional(),
  dedup: word(
    /^(on|off|verify|(sha256|sha512|skein|blake3)(,verify)?|edonr,verify)$/,
    'use on, off, verify, or a checksum such as sha256,verify',
  ).optional(),
  thinprovision: z.boolean().optional(),
  quotatype: z
    .string()
    .toLowerCase()
    .pipe(z.enum(['quota', 'refquota']))
    .default('quota'),
  shared: z.boolean().default(false),
  encryption: word(/^(on|off|aes-(128|192|256)-(ccm|gcm))$/, 'use on, off, or a cipher such as aes-256-gcm').optional(),
  keyformat: z
    .string()
    .toLowerCase()
    .pipe(z.enum(['passphrase', 'hex', 'raw']))
    .optional(),
  // A password in a URL would reach a command line.
  keylocation: z
    .string()
    .regex(/^(prompt|file:\/\/\/[ -~]+|https?:\/\/[^\s@]+)$/, 'use prompt, file:///PATH, or a URL with no password')
    .optional(),
  // Accepted, so that a class can be kept as it is. Hawser always takes the node with the most free space.
  scheduler: word(
    /^(capacity|volume|space)weighted$/,
    'use CapacityWeighted, VolumeWeighted or SpaceWeighted',
  ).optional(),
  // Accepted too. Hawser always answers only when the work is done.
  wait: z.string().optional(),
});

export type Parameters = z.infer<typeof parameters>;

export const snapshotParameters = parameters.pick({ wait: true });

/** What a VolumeAttributesClass may change. */
export const mutableParameters = parameters.pick({ compression: true, recordsize: true });

export type MutableParameters = z.infer<typeof mutableParameters>;

export function plan(given: Parameters, fsType: string | undefined): Plan {
  if (fsType !== undefined && fsType !== 'zfs' && !ZVOL_FILESYSTEMS.includes(fsType)) {
    throw new InvalidArgument(
      `The filesystem "${fsType}" is not supported. Use zfs for a dataset, or one of ${ZVOL_FILESYSTEMS.join(', ')} on a zvol.`,
    );
  }
  if (given.encryption === 'off' && (given.keyformat ?? given.keylocation) !== undefined) {
    throw new InvalidArgument('The class names a key, but turns encryption off. Remove one or the other.');
  }
  return { kind: fsType === 'zfs' ? 'filesystem' : 'block', pool: given.poolname, pods: given.shared ? 'many' : 'one' };
}
