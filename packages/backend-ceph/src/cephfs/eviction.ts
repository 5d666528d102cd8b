import { type Call, Refused, z } from '@hawser/sdk';
import { listFilesystems } from '../cluster/maps.js';
import { ignore } from '../native/ceph-error.js';
import type { Connection } from '../native/connection.js';

const SETTING = 'defer_client_eviction_on_laggy_osds';

/**
 * With this setting, a metadata server evicts no client while any OSD is on record as laggy, as one stays long
 * after it was wrongly marked down. Whoever needs a dead client's files waits meanwhile, a restarted manager too.
 */
export async function checkEviction(connection: Connection, call: Call): Promise<string> {
  const filesystems = await listFilesystems(connection, call).catch(ignore('EACCES'));
  if (!filesystems?.length) return 'The user sees no CephFS.';
  const command = { prefix: 'config get', who: 'mds', key: SETTING };
  // A Ceph that lacks the setting always evicts.
  const value = await connection.query('mon', command, z.boolean(), call).catch(ignore('ENOENT'));
  if (!value) return 'The metadata servers evict a client that has died.';
  throw new Refused(
    'Once an OSD has been slow, the metadata servers keep the locks of clients that have died, and CephFS volumes ' +
      `hang. Run \`ceph config set mds ${SETTING} false\`.`,
  );
}
