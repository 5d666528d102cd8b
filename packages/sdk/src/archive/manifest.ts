import { z } from 'zod';

// An archive is a POSIX tar file: the manifest, then `disk.img` or the folder `files`, and last the checksum.

export const MANIFEST = 'hawser.json';
export const DISK = 'disk.img';
export const FILES = 'files';
export const CHECKSUM = 'hawser.sha256';

export const ARCHIVE_VERSION = 1;

/** What an archive says of its volume. */
export interface Manifest {
  readonly version: typeof ARCHIVE_VERSION;
  readonly kind: 'block' | 'filesystem';
  /** In bytes, with any LUKS header. */
  readonly size: number;
  /** About how much of that is data. */
  readonly bytes: number;
  readonly fsType?: string;
  /** It was never used, and still needs its filesystem. */
  readonly blank?: boolean;
  /** The image is a LUKS container. */
  readonly encrypted?: boolean;
  /** The back end that it came from, and the parameters that it had there. */
  readonly backend?: string;
  readonly parameters?: Readonly<Record<string, string>>;
  /** Opens the image, until its receiver has put a key of its own in. It is only ever sent from one node to another. */
  readonly passphrase?: string;
}

export const manifestSchema: z.ZodType<Manifest> = z.lazy(() =>
  z.object({
    version: z.literal(ARCHIVE_VERSION),
    kind: z.enum(['block', 'filesystem']),
    size: z.int().nonnegative(),
    bytes: z.int().nonnegative(),
    fsType: z
      .string()
      .regex(/^[a-z0-9]{1,16}$/)
      .optional(),
    blank: z.boolean().optional(),
    encrypted: z.boolean().optional(),
    backend: z.string().optional(),
    parameters: z.record(z.string(), z.string()).optional(),
    passphrase: z.string().optional(),
  }),
);
