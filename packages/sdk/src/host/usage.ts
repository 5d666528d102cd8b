import { stat, statfs } from 'node:fs/promises';
import { z } from 'zod';
import type { Call } from '../contracts/call.js';
import type { Executor } from './executor.js';

/** How much of something there is. */
export interface Amount {
  readonly total: number;
  readonly used: number;
  readonly available: number;
}

export interface FilesystemUsage {
  readonly bytes: Amount;
  readonly inodes: Amount;
}

const IN_MEMORY = new Set(['ext2', 'ext3', 'ext4', 'xfs', 'btrfs', 'tmpfs']);

/** Whether a filesystem answers `statfs` from the kernel's memory. Any other may wait for a server or a daemon. */
export function answersAtOnce(type: string): boolean {
  return IN_MEMORY.has(type);
}

export async function usageOf(path: string): Promise<FilesystemUsage> {
  // An XFS that has shut down still answers `statfs`, and fails `stat`.
  const [{ bsize, blocks, bfree, bavail, files, ffree }] = await Promise.all([statfs(path), stat(path)]);
  return toUsage([bsize, blocks, bfree, bavail, files, ffree]);
}

const count = z.coerce.number();
const figures = z.lazy(() => z.tuple([count, count, count, count, count, count]));

/**
 * Runs `statfs` in a child process, which can be killed. In this one, a call that hangs keeps its mount busy and blocks
 * a thread.
 */
export async function usageByCommand(executor: Executor, path: string, call: Call): Promise<FilesystemUsage> {
  const { stdout } = await executor.run(['stat', '--file-system', '--format=%S %b %f %a %c %d', '--', path], call);
  return toUsage(figures.parse(stdout.trim().split(' ')));
}

function toUsage([unit, blocks, free, available, files, freeFiles]: z.infer<typeof figures>): FilesystemUsage {
  // CephFS has no limit on inodes, and says so with a count of free ones that is -1 or the largest number.
  const limited = freeFiles >= 0 && freeFiles <= files;
  return {
    bytes: { total: blocks * unit, used: (blocks - free) * unit, available: available * unit },
    inodes: limited ? { total: files, used: files - freeFiles, available: freeFiles } : NO_INODES,
  };
}

const NO_INODES: Amount = { total: 0, used: 0, available: 0 };
