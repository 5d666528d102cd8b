import { readFileSync, readdirSync } from 'node:fs';
import { basename } from 'node:path';
import { errnoOf } from '../errors.js';

/** A block device that the kernel has stacked on another, as dm-crypt is on an encrypted volume. */
export interface DeviceHolder {
  /** Its node, such as `/dev/dm-3`. */
  readonly path: string;
  /** As the mount table writes it: `253:3`. */
  readonly number: string;
  /** Its link in `/dev/mapper`, by which the mount table may name it. Only the device mapper's devices have one. */
  readonly alias?: string;
}

/** The devices on top of a whole disk such as `/dev/loop3`, topmost first. It asks only sysfs, and so cannot hang. */
export function holdersOf(device: string): DeviceHolder[] {
  const names = unlessGone(() => readdirSync(`/sys/block/${basename(device)}/holders`)) ?? [];
  return names.flatMap((name) => {
    const [number, mapped] = ['dev', 'dm/name'].map((file) =>
      unlessGone(() => readFileSync(`/sys/block/${name}/${file}`, 'utf8').trim()),
    );
    if (number === undefined) return [];
    return [...holdersOf(name), { path: `/dev/${name}`, number, alias: mapped && `/dev/mapper/${mapped}` }];
  });
}

/** A device that is being removed still has its files for a moment, and reading them fails. */
function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (['ENOENT', 'ENODEV', 'ENXIO', 'EINVAL'].includes(errnoOf(error) ?? '')) return undefined;
    throw error;
  }
}
