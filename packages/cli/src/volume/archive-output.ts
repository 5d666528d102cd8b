import { randomBytes } from 'node:crypto';
import { fstatSync, fsyncSync, rmSync, writeFile } from 'node:fs';
import { link, lstat, open, rename, rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import { AlreadyExists, HawserError, InvalidArgument, errnoOf } from '@hawser/sdk';
import { onInterrupt } from '../client/interrupt.js';
import { fileError } from './file-error.js';

/** Writes a whole archive through `write`, or throws. */
type Fill = (write: (bytes: Uint8Array) => Promise<void>) => Promise<void>;

const STDOUT = 1;

/** How `link` fails on a filesystem without hard links, such as exFAT or a mounted bucket. */
const NO_LINKS = ['EPERM', 'ENOTSUP', 'EOPNOTSUPP', 'ENOSYS'];

export async function writeToStdout(fill: Fill): Promise<void> {
  if (process.stdout.isTTY)
    throw new InvalidArgument('An archive is not written to a terminal. Pipe it to a program, or give --to FILE.');
  const failed = (cause: unknown): never => {
    throw fileError('The archive could not be written to the standard output', cause);
  };
  const stats = fstatSync(STDOUT);
  // Node's stream for a file overlooks a short write, which is how a disk that fills up answers first.
  const write = promisify((bytes: Uint8Array, done: (error?: Error | null) => void) => {
    if (stats.isFIFO() || stats.isSocket()) process.stdout.write(bytes, done);
    else writeFile(STDOUT, bytes, done);
  });
  await fill((bytes) => write(bytes).catch(failed));
  try {
    if (stats.isFile() || stats.isBlockDevice()) fsyncSync(STDOUT);
  } catch (cause) {
    failed(cause);
  }
}

/** The file gets its name only once it is whole and on the disk. Only its owner can read it. */
export async function writeToFile(path: string, overwrite: boolean, fill: Fill): Promise<void> {
  const failed = (cause: unknown): never => {
    throw cause instanceof HawserError ? cause : fileError(`The archive could not be written to ${path}`, cause);
  };
  await refuseExisting(path, overwrite).catch(failed);
  const partial = `${path}.${randomBytes(4).toString('hex')}.partial`;
  const write = async (): Promise<void> => {
    const file = await open(partial, 'wx', 0o600).catch(failed);
    try {
      await fill((bytes) => file.writeFile(bytes).catch(failed));
      await file.sync().catch(failed);
      await file.close().catch(failed);
      await publish(partial, path, overwrite).catch(failed);
    } finally {
      await Promise.allSettled([file.close(), rm(partial, { force: true })]);
    }
    await syncFolder(dirname(path)).catch(failed);
  };
  await onInterrupt(() => rmSync(partial, { force: true }), write);
}

async function refuseExisting(path: string, overwrite: boolean): Promise<void> {
  const stats = await lstat(path).catch((error: unknown) => {
    if (errnoOf(error) !== 'ENOENT') throw error;
  });
  if (!stats) return;
  if (!stats.isFile())
    throw new InvalidArgument(
      `${path} is not a regular file. Give a file's name, or write to a pipe or a device with --to - and the shell's ">".`,
    );
  if (!overwrite) throw exists(path);
}

/** Unlike `rename`, `link` does not replace a file that has appeared meanwhile. */
async function publish(partial: string, path: string, overwrite: boolean): Promise<void> {
  if (!overwrite) {
    try {
      await link(partial, path);
      return;
    } catch (error) {
      if (errnoOf(error) === 'EEXIST') throw exists(path);
      if (!NO_LINKS.includes(errnoOf(error) ?? '')) throw error;
    }
  }
  await refuseExisting(path, overwrite);
  await rename(partial, path);
}

async function syncFolder(path: string): Promise<void> {
  try {
    const folder = await open(path, 'r');
    await folder.sync().finally(() => folder.close());
  } catch (error) {
    // Some filesystems cannot flush a folder, and a drop folder may not be read.
    if (!['EINVAL', 'EACCES'].includes(errnoOf(error) ?? '')) throw error;
  }
}

function exists(path: string): AlreadyExists {
  return new AlreadyExists(`${path} exists. Choose another name, or replace it with --force.`);
}
