import type { Plan, Traits } from '../../contracts/volume-manager.js';
import { messageOf } from '../../errors.js';
import { filesystemType } from '../../host/filesystem-types.js';
import { beyondBind, optionNames, splitMountFlags } from '../../host/mount-flags.js';
import { type AccessMode, MODES } from '../../ledger/modes.js';
import type { Usage } from '../api.js';
import { readFsType } from './class-parameters.js';
import type { VolumeMetadata } from './labels.js';

/** Why a volume with these traits cannot be used so, or `undefined` if it can. */
export function whyUnusable(traits: Traits, usage: Usage): string | undefined {
  const { writes, manyNodes } = MODES[usage.mode];
  if (usage.block && traits.kind !== 'block') return 'It is a filesystem, and cannot be used as a raw block device.';
  if (writes && manyNodes) {
    if (!traits.shared)
      return `It cannot be ${usage.mode}: this kind of volume has one writing node. Use ReadWriteOnce.`;
    if (traits.kind === 'block' && !usage.block) {
      return `It can be ${usage.mode} only as a raw block device: two nodes would corrupt a filesystem on it.`;
    }
  }
  try {
    const fsType = readFsType(usage.fsType);
    if (traits.kind === 'block' && !usage.block && fsType !== undefined) filesystemType(fsType);
    splitMountFlags(usage.mountFlags ?? []);
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}

export function firstUnusable(traits: Traits, usages: readonly Usage[]): string | undefined {
  return usages.map((usage) => whyUnusable(traits, usage)).find(Boolean);
}

/** Checked only for a new volume, so that nobody is locked out of an existing one. */
export function whyNotOnFolder({ folder }: Plan, usages: readonly Usage[]): string | undefined {
  const unused = folder ? beyondBind(usages.flatMap(({ mountFlags = [] }) => splitMountFlags(mountFlags))) : [];
  if (unused.length === 0) return undefined;
  return `It is a plain folder, on which the mount options ${optionNames(unused)} would have no effect. Remove them.`;
}

/** The mode for a caller who names none: any number of readers, or one writing pod unless the volume allows more. */
export function defaultMode(traits: Traits, pods: VolumeMetadata['pods'], readOnly: boolean): AccessMode {
  if (readOnly) return 'ReadOnlyMany';
  if (traits.shared && traits.kind === 'filesystem') return 'ReadWriteMany';
  return pods === 'many' ? 'ReadWriteOnce' : 'ReadWriteOncePod';
}
