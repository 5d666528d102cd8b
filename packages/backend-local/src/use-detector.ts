import { realpathSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { type Call, LoopDevices, type Mount, type MountTable, Mounter, holdersOf, inject } from '@hawser/sdk';
import { isWithin } from './files.js';
import type { Entry } from './volume-directory.js';

/** How the kernel shows a volume in use. */
export interface VolumeUse {
  /** The loop devices of an image, each after the devices on top of it, such as dm-crypt's. */
  readonly devices: readonly string[];
  /** Where the volume, or a part of it, is mounted. */
  readonly mounts: readonly Mount[];
  /** What is mounted inside the volume's own folder. */
  readonly nested: readonly Mount[];
}

/** Asks the kernel who uses a volume. It knows of users that the ledger does not, such as a mount made by hand. */
export class UseDetector {
  constructor(
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(LoopDevices) private readonly loops: LoopDevices,
  ) {}

  async inspect({ type, data }: Entry, call: Call): Promise<VolumeUse> {
    const loops = type === 'image' ? await this.loops.find(data, call) : [];
    const devices = loops.flatMap((path) => [...holdersOf(path), { path, alias: undefined }]);
    // By name, since btrfs has a device number of its own.
    const names = devices.flatMap(({ path, alias }) => (alias === undefined ? [path] : [path, alias]));
    const folder = realpathSync.native(dirname(data));
    const table = this.mounter.table();
    return {
      devices: devices.map(({ path }) => path),
      mounts:
        type === 'image'
          ? names.flatMap((name) => table.all(name).filter(({ from }) => from === name))
          : bindsOf(folder, table),
      nested: table.all(folder).filter(({ path }) => isWithin(path, folder)),
    };
  }
}

/**
 * The bind mounts of a folder. The mount table gives a bind's source as a path within its filesystem, wherever that
 * filesystem is mounted.
 */
export function bindsOf(folder: string, table: MountTable): Mount[] {
  let path = folder;
  while (path !== '/' && !table.at(path)) path = dirname(path);
  const home = table.at(path);
  if (!home) return [];
  const source = join(home.root, relative(path, folder));
  return table.all(source).filter(({ device, root }) => device === home.device && isWithin(root, source));
}
