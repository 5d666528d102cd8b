import { join } from 'node:path';
import { digest } from '../../util/digest.js';
import type { BlockDevices } from '../../host/block-devices.js';
import type { Filesystems } from '../../host/filesystems.js';
import type { Freezer } from '../../host/freezer.js';
import type { LoopDevices } from '../../host/loop-devices.js';
import type { Luks } from '../../host/luks.js';
import type { Mounter } from '../../host/mounter.js';
import type { Core } from '../core.js';
import type { LockKey } from '../../util/keyed-lock.js';
import type { AttachmentJournal } from './journal.js';
import type { Limiter } from './limiter.js';
import type { MountUsers } from './mount-users.js';

/** What the node's half of the engine works with. */
export interface NodeCore extends Core {
  readonly journal: AttachmentJournal;
  readonly mounter: Mounter;
  readonly filesystems: Filesystems;
  readonly devices: BlockDevices;
  readonly loops: LoopDevices;
  readonly freezer: Freezer;
  readonly luks: Luks;
  readonly limiter: Limiter;
  readonly mountUsers: MountUsers;
  /** Where the engine and the back end keep their files. */
  readonly ownFolders: readonly string[];
  /** The folder of the implicit stages. */
  readonly stagingDir: string;
}

/** A volume can have several handles, so whatever changes its record locks its key. */
export function volumeLock(key: string): LockKey[] {
  return [{ key: `key ${key}` }];
}

export function implicitStagePath({ stagingDir }: NodeCore, key: string): string {
  return join(stagingDir, digest(key, 24));
}

/** How long unmounting waits for the store before it leaves the ledger to the janitor. */
export const STORE_WAIT_MS = 3000;
