import { readFile, readdir, realpath, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { errnoOf } from '../../errors.js';

/** A disk that the kernel has. */
export interface Device {
  /** Such as `sda`. */
  readonly name: string;
  /** The kernel gives a name out again, but not this. */
  readonly instance: string;
}

/** How sysfs says that an object is going, or lacks an attribute. */
const ABSENT = ['ENOENT', 'ENODEV', 'ENXIO', 'EINVAL', 'ENOTCONN', 'ENOTSUP'];

function undefinedIfAbsent(error: unknown): undefined {
  if (ABSENT.includes(errnoOf(error) ?? '')) return undefined;
  throw error;
}

/** Reads sysfs, where anything may vanish at any moment. Paths are relative to its root. */
export class Sysfs {
  readonly root: string = '/sys';

  bytes(path: string): Promise<Buffer | undefined> {
    return readFile(join(this.root, path)).catch(undefinedIfAbsent);
  }

  async text(path: string): Promise<string | undefined> {
    return (await this.bytes(path))?.toString().trim();
  }

  async list(path: string, pattern = /./): Promise<string[]> {
    const names = await readdir(join(this.root, path)).catch(undefinedIfAbsent);
    return names?.filter((name) => pattern.test(name)) ?? [];
  }

  resolve(path: string): Promise<string | undefined> {
    return realpath(join(this.root, path)).catch(undefinedIfAbsent);
  }

  /** Tells an object from a later one of the same name, whose folder gets a new inode. */
  async instance(path: string): Promise<string | undefined> {
    return (await stat(join(this.root, path), { bigint: true }).catch(undefinedIfAbsent))?.ino.toString();
  }

  async devices(names: readonly string[]): Promise<Device[]> {
    const devices = [];
    for (const name of names) {
      const instance = await this.instance(`block/${name}`);
      if (instance !== undefined) devices.push({ name, instance });
    }
    return devices;
  }

  async has({ name, instance }: Device): Promise<boolean> {
    return (await this.instance(`block/${name}`)) === instance;
  }

  /** A disk has none before the kernel has read it, and after its storage has stopped answering for it. */
  async hasSize({ name }: Device): Promise<boolean> {
    return Number(await this.text(`block/${name}/size`)) > 0;
  }
}
