import { type Call, PermissionDenied, Refused, z } from '@hawser/sdk';
import { listFilesystems } from '../cluster/maps.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import type { Connection } from '../native/connection.js';

const SETTING = 'defer_client_eviction_on_laggy_osds';
const REMEDY = `Run \`ceph config set mds ${SETTING} false\`.`;

/**
 * With this setting, a metadata server times out no client while any OSD is on record as laggy, as one stays long
 * after it was wrongly marked down. Whoever needs a dead client's files waits meanwhile, a restarted manager too.
 */
export async function checkEviction(connection: Connection, call: Call): Promise<string> {
  const filesystems = await listFilesystems(connection, call).catch(ignore('EACCES'));
  if (!filesystems?.length) return 'The user sees no CephFS.';
  const command = { prefix: 'config get', who: 'mds', key: SETTING };
  // A Ceph that lacks the setting behaves as if it were off.
  const on = await connection.query('mon', command, z.boolean(), call).catch((cause: unknown) => {
    if (failedWith(cause, 'ENOENT')) return false;
    if (!failedWith(cause, 'EACCES')) throw cause;
    throw new PermissionDenied(`The user may not read whether dead clients keep their locks. ${REMEDY}`, { cause });
  });
  if (!on) return `${SETTING} is off for "mds".`;
  throw new Refused(
    `Once an OSD has been slow, the metadata servers keep the locks of dead clients, and CephFS volumes hang. ${REMEDY}`,
  );
}
