/**
 * Who may use a volume at once. The first four are Kubernetes's. `ReadOnlyOnce` is one reading pod, and `ReadManyWriteOnce`
 * any number of nodes of which one writes; CSI has those two as well.
 */
export type AccessMode =
  'ReadWriteOnce' | 'ReadWriteOncePod' | 'ReadOnlyMany' | 'ReadWriteMany' | 'ReadOnlyOnce' | 'ReadManyWriteOnce';

interface ModeRule {
  readonly writes: boolean;
  readonly manyNodes: boolean;
  readonly onePod: boolean;
}

export const MODES: Readonly<Record<AccessMode, ModeRule>> = {
  ReadWriteOnce: { writes: true, manyNodes: false, onePod: false },
  ReadWriteOncePod: { writes: true, manyNodes: false, onePod: true },
  ReadOnlyMany: { writes: false, manyNodes: true, onePod: false },
  ReadWriteMany: { writes: true, manyNodes: true, onePod: false },
  ReadOnlyOnce: { writes: false, manyNodes: false, onePod: true },
  ReadManyWriteOnce: { writes: true, manyNodes: true, onePod: false },
};

export const ACCESS_MODES = Object.keys(MODES) as [AccessMode, ...AccessMode[]];
