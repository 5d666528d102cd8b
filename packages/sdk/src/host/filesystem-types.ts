import { InvalidArgument } from '../errors.js';

const MIB = 2 ** 20;

export interface FilesystemType {
  readonly family: 'ext' | 'xfs' | 'btrfs';
  /** mkfs refuses anything smaller. */
  readonly minimumSize: number;
  /** Makes mkfs overwrite what an interrupted run left. */
  readonly force: string;
  /** A new volume has nothing to discard, no old journal to wipe, and nobody to reserve blocks for. */
  readonly mkfsDefaults: readonly string[];
  readonly mountOptions: readonly string[];
}

const ext: FilesystemType = {
  family: 'ext',
  minimumSize: MIB,
  force: '-F',
  mkfsDefaults: ['-m0', '-Enodiscard,lazy_journal_init=1'],
  mountOptions: [],
};

const TYPES = new Map<string, FilesystemType>([
  ['ext2', ext],
  // mkfs leaves out the journal of a smaller one, and the kernel then does not mount it as ext3.
  ['ext3', { ...ext, minimumSize: 4 * MIB }],
  ['ext4', ext],
  [
    'xfs',
    {
      family: 'xfs',
      minimumSize: 300 * MIB,
      force: '-f',
      mkfsDefaults: ['-K'],
      // A copy has its origin's UUID, and XFS would refuse to mount the two on one node.
      mountOptions: ['nouuid'],
    },
  ],
  [
    'btrfs',
    {
      family: 'btrfs',
      // mkfs takes less, but the kernel does not resize a smaller one.
      minimumSize: 256 * MIB,
      force: '-f',
      mkfsDefaults: ['-K'],
      mountOptions: [],
    },
  ],
]);

export const DEFAULT_FS_TYPE = 'ext4';

export function findFilesystemType(name: string): FilesystemType | undefined {
  return TYPES.get(name);
}

export function filesystemType(name: string): FilesystemType {
  const type = TYPES.get(name);
  if (type) return type;
  throw new InvalidArgument(`The filesystem "${name}" is not supported. Use one of ${[...TYPES.keys()].join(', ')}.`);
}
