import { InvalidArgument } from '@hawser/sdk';
import type { AccessMode, SizeRange, Usage } from '@hawser/sdk/engine';
import {
  type CapacityRange,
  VolumeCapability_AccessMode_Mode as Mode,
  type VolumeCapability,
  type VolumeCondition,
} from './generated/csi/v1/common.js';

const MODES: Readonly<Record<number, AccessMode>> = {
  // CSI allows this mode only one target. kubelet asks for SINGLE_NODE_MULTI_WRITER when a claim is ReadWriteOnce.
  [Mode.SINGLE_NODE_WRITER]: 'ReadWriteOncePod',
  [Mode.SINGLE_NODE_SINGLE_WRITER]: 'ReadWriteOncePod',
  [Mode.SINGLE_NODE_MULTI_WRITER]: 'ReadWriteOnce',
  [Mode.SINGLE_NODE_READER_ONLY]: 'ReadOnlyOnce',
  [Mode.MULTI_NODE_READER_ONLY]: 'ReadOnlyMany',
  [Mode.MULTI_NODE_SINGLE_WRITER]: 'ReadManyWriteOnce',
  [Mode.MULTI_NODE_MULTI_WRITER]: 'ReadWriteMany',
};

/** On the wire, a missing field looks the same as an empty one. */
export function required<T>(value: T | undefined, field: string): T {
  if (value === undefined || value === '' || (Array.isArray(value) && value.length === 0)) {
    throw new InvalidArgument(`The field ${field} is required.`);
  }
  return value;
}

export function kindOf(kind: string): 'volume' | 'snapshot' {
  if (kind === 'volume' || kind === 'snapshot') return kind;
  throw new InvalidArgument('The field kind must be "volume" or "snapshot".');
}

export function usageOf(capability: VolumeCapability | undefined, fallback?: AccessMode): Usage {
  const { accessMode, block, mount } = required(capability, 'volume_capability');
  const mode = MODES[accessMode?.mode ?? Mode.UNKNOWN] ?? fallback;
  if (mode === undefined) throw new InvalidArgument('A volume capability needs one of the access modes of CSI 1.12.');
  if (block && !mount) return { mode, block: true };
  if (mount && !block) return { mode, fsType: mount.fsType || undefined, mountFlags: mount.mountFlags };
  throw new InvalidArgument('A volume capability needs one access type, either block or mount.');
}

export function usagesOf(capabilities: readonly VolumeCapability[]): Usage[] {
  return required(capabilities, 'volume_capabilities').map((capability) => usageOf(capability));
}

export function sizeOf(range: CapacityRange | undefined): SizeRange {
  return { required: Number(range?.requiredBytes ?? 0), limit: Number(range?.limitBytes ?? 0) };
}

export function conditionOf(problem: string | undefined): VolumeCondition {
  return { abnormal: problem !== undefined, message: problem ?? 'The volume is healthy.' };
}
