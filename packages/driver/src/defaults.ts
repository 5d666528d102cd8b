import { homedir } from 'node:os';
import { join } from 'node:path';

const isRoot = process.geteuid?.() === 0;

/** Where a driver of this user keeps its files, unless it is told otherwise. */
export const DEFAULT_DATA_DIR: string = isRoot
  ? '/var/lib/hawser'
  : join(process.env.XDG_STATE_HOME || join(homedir(), '.local/state'), 'hawser');

/** Where a driver of this user serves CSI, unless it is told otherwise. */
export const DEFAULT_ENDPOINT = `unix://${join(isRoot ? '/run/hawser' : DEFAULT_DATA_DIR, 'csi.sock')}`;
