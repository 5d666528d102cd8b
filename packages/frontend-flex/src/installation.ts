import { existsSync, mkdirSync } from 'node:fs';
import { chmod, mkdtemp, open, readFile, rename, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { InUse, tryLock } from '@hawser/sdk';
import { driverName } from '@hawser/sdk/engine';
import { SOCKET_NAME } from './shim.js';

/** Where one back end's Flex driver is installed. */
export interface DriverFiles {
  readonly folder: string;
  /** The shim, which kubelet runs. */
  readonly driver: string;
  /** Where the agent listens. */
  readonly socket: string;
}

/** Says where the driver of a back end goes, below kubelet's `--volume-plugin-dir`. */
export function driverFiles(flexDir: string, backend: string): DriverFiles {
  const folder = resolve(flexDir, folderName(backend));
  return { folder, driver: join(folder, backend), socket: join(folder, SOCKET_NAME) };
}

/** How kubelet writes the driver's name in a path. */
export function folderName(backend: string): string {
  return driverName(backend, 'flex').replace('/', '~');
}

/**
 * Installs or upgrades the shim, and locks its folder against other agents. Returns the function that unlocks it. Files
 * are written under names that kubelet ignores and then renamed, so that kubelet never runs a partial one.
 */
export async function install({ folder, driver }: DriverFiles, script: string): Promise<() => Promise<void>> {
  if (!existsSync(folder)) {
    // The asynchronous form reports a full disk as ENOENT.
    mkdirSync(dirname(folder), { recursive: true });
    const temporary = await mkdtemp(join(dirname(folder), '.hawser-'));
    await writeExecutable(join(temporary, basename(driver)), script);
    await rename(temporary, folder);
  }
  const unlock = await tryLock(join(folder, '.lock'));
  if (!unlock) throw new InUse(`Another Hawser serves the Flex driver in ${folder}. Stop it first.`);
  try {
    await chmod(folder, 0o700);
    if (!(await isInstalled(driver, script))) {
      const temporary = join(folder, '.draft');
      await writeExecutable(temporary, script);
      await rename(temporary, driver);
    }
    return unlock;
  } catch (error) {
    await unlock();
    throw error;
  }
}

async function isInstalled(driver: string, script: string): Promise<boolean> {
  return existsSync(driver) && ((await stat(driver)).mode & 0o100) !== 0 && (await readFile(driver, 'utf8')) === script;
}

async function writeExecutable(path: string, script: string): Promise<void> {
  const file = await open(path, 'w', 0o700);
  try {
    await file.writeFile(script);
    await file.sync();
  } finally {
    await file.close();
  }
}
