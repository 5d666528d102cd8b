import { type Call, z } from '@hawser/sdk';
import { ignore } from '../native/ceph-error.js';
import type { FilesystemContext } from './filesystems.js';

const infoSchema = z.object({ pending_subvolume_deletions: z.number().default(0) });

/** How many deleted subvolumes the manager has yet to purge, Hawser's or not. It does not tell their size. */
export async function pendingPurges({ connection, filesystem }: FilesystemContext, call: Call): Promise<number> {
  const command = { prefix: 'fs volume info', vol_name: filesystem.name };
  // The first releases of Ceph 16 lack the command.
  return (
    (await connection.query('mgr', command, infoSchema, call).catch(ignore('EINVAL')))?.pending_subvolume_deletions ?? 0
  );
}
