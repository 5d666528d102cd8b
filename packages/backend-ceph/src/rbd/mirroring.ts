import { type Call, Executor, Refused, inject } from '@hawser/sdk';
import { addressIn } from '../cluster/client-address.js';
import { runTool } from '../cluster/tools.js';
import { ignore } from '../native/ceph-error.js';
import { withImage } from '../native/librbd.js';
import type { ImageId } from './header.js';

/** The object in which a pool's namespace lists its mirrored images. */
const MIRRORING = 'rbd_mirroring';

/** Takes one round trip. Opening the image would take eight. */
export async function isMirrored({ pool, id }: ImageId, call: Call): Promise<boolean> {
  return (await pool.read(MIRRORING, [['mirror_image_get', id]], call).catch(ignore('ENOENT'))) !== undefined;
}

/** Whether the image is mirrored, and not primary. */
export async function isReplica(image: ImageId, call: Call): Promise<boolean> {
  return (await isMirrored(image, call)) && !(await withImage(image, 'read', call, (open) => open.isPrimary()));
}

/** A replica has its primary's labels, changes under whoever reads it, and may be the last copy of the data. */
export async function refuseReplica(image: ImageId, action: 'mounted' | 'deleted', call: Call): Promise<void> {
  if (!(await isReplica(image, call))) return;
  const path = image.pool.path(image.name);
  throw new Refused(
    `Image ${path} is a mirror that is not primary, so it was not ${action}. Do that where it is primary, or demote ` +
      `it there and run \`rbd mirror image promote ${path}\` here.`,
  );
}

/**
 * rbd-mirror keeps each mirrored image open, and never writes data to a primary one. Its clients also watch the object
 * `rbd_mirroring`, which no mapping does. librbd tells them apart in the same way before it removes an image.
 */
export class MirrorDaemons {
  constructor(@inject(Executor) private readonly executor: Executor) {}

  /** Those of an image's watchers that are not rbd-mirror. A client is matched by its address and nonce. */
  async without(image: ImageId, watchers: readonly string[], call: Call): Promise<readonly string[]> {
    if (watchers.length === 0 || !(await isMirrored(image, call))) return watchers;
    const { connection, name, namespace } = image.pool;
    const place = [`--pool=${name}`, ...(namespace === '' ? [] : [`--namespace=${namespace}`])];
    const listed = await runTool(this.executor, connection, ['rados', ...place, 'listwatchers', MIRRORING], call);
    const daemons = listed.split('\n').flatMap((line) => addressIn(line) ?? []);
    return watchers.filter((watcher) => !daemons.includes(addressIn(watcher) ?? watcher));
  }
}
