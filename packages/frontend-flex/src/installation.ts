import { existsSync, mkdirSync } from 'node:fs';
import { chmod, mkdtemp, open, readFile, rename, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { InUse, tryLock } from '@hawser/sdk';
import { SOCKET } from './messenger.js';

/** Where one back end's Flex driver is installed. */
export interface DriverFiles {
  readonly folder: string;
  /** What kubelet runs. */
  readonly driver: string;
  /** Where the agent listens. */
  readonly socket: string;
}

/** Says where the driver of a back end goes, below kubelet's `--volume-plugin-dir`. */
export function driverFiles(flexDir: string, backend: string): DriverFiles {
  const folder = resolve(flexDir, folderName(backend));
  return { folder, driver: join(folder, backend), socket: join(folder, SOCKET) };
}

/** How kubelet writes the driver's name in a path. */
export function folderName(backend: string): string {
  return `hawser.dev~${backend}`;
}

/**
 * Installs or upgrades the driver, by renames from names that kubelet ignores, and keeps other agents out of its folder.
 * Returns the function that lets them in again.
 */
export async function install({ folder, driver }: DriverFiles, script: string): Promise<() => Promise<void>> {
  if (!existsSync(folder)) {
    // The asynchronous form reports a full disk as ENOENT.
    mkdirSync(dirname(folder), { recursive: true });
    const draft = await mkdtemp(join(dirname(folder), '.hawser-'));
    await writeProgram(join(draft, basename(driver)), script);
    await rename(draft, folder);
  }
  const unlock = await tryLock(join(folder, '.lock'));
  if (!unlock) throw new InUse(`Another Hawser serves the Flex driver in ${folder}. Stop it first.`);
  try {
    await chmod(folder, 0o700);
    if (!(await isInstalled(driver, script))) {
      const draft = join(folder, '.draft');
      await writeProgram(draft, script);
      await rename(draft, driver);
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

async function writeProgram(path: string, script: string): Promise<void> {
  const file = await open(path, 'w', 0o700);
  try {
    await file.writeFile(script);
    await file.sync();
  } finally {
    await file.close();
  }
}
