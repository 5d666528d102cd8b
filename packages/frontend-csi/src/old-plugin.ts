import { existsSync, realpathSync } from 'node:fs';
import { readFile, rm, writeFile } from 'node:fs/promises';
import os from 'node:os';
import { join } from 'node:path';
import { Mounter, errnoOf, undefinedIfMissing, z } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { isListenedOn } from './socket.js';

/** Where kubelet mounts CSI volumes, and where it then keeps its own record of each. */
const MOUNT_PLACES: readonly (readonly [mount: RegExp, record: string])[] = [
  [/^(pods\/[^/]+\/volumes\/kubernetes\.io~csi\/[^/]+)\/mount$/, '$1'],
  [/^(plugins\/kubernetes\.io\/csi\/[^/]+\/[^/]+)\/globalmount(\/.*)?$/, '$1'],
  [/^(plugins\/kubernetes\.io\/csi\/volumeDevices)\/(?:staging|publish)\/([^/]+)(\/.*)?$/, '$1/$2/data'],
];

/** After a restart, a plugin that has not started yet looks like one that has left. */
const START_SECONDS = 600;

const recordSchema = z.object({ driverName: z.string(), volumeHandle: z.string() });

/** What is left on this node of the plugin of a driver that was taken over. */
export class OldPlugin {
  /** The name that the standard registrar gives its socket. */
  private readonly registrationSocket: string;

  constructor(
    private readonly kubeletDir: string,
    private readonly driver: string,
    private readonly engine: Engine,
    /** A file that outlasts a restart of the node. It has the boot in which the plugin was last seen. */
    private readonly sighting: string,
  ) {
    this.registrationSocket = join(kubeletDir, 'plugins_registry', `${driver}-reg.sock`);
  }

  /** Says why Hawser must not take its place yet. */
  async obstacle(): Promise<string | undefined> {
    const { driver, engine, registrationSocket, sighting } = this;
    const { bootId } = engine.machine;
    const seenIn = await readFile(sighting, 'utf8').catch(undefinedIfMissing);
    const socket = await this.liveSocket();
    if (socket) {
      if (seenIn !== bootId) await writeFile(sighting, bootId, { flush: true });
      return `The old plugin of ${driver} still listens on ${socket}. Drain this node, and then remove that plugin from it.`;
    }
    if (seenIn !== undefined && seenIn !== bootId && os.uptime() < START_SECONDS)
      return `The old plugin of ${driver} ran before this node restarted, and has ten minutes to start. If it will not, remove ${sighting}.`;
    await rm(sighting, { force: true });
    if (existsSync(registrationSocket)) {
      // kubelet keeps a driver registered for as long as its socket exists, and takes no second one of that name.
      await rm(registrationSocket);
      return `The old plugin of ${driver} has just gone.`;
    }
    const [first, ...others] = await this.mounts();
    if (first === undefined) return undefined;
    return (
      `The old plugin of ${driver} still has ${first} mounted${others.length > 0 ? `, and ${others.length} more` : ''}. ` +
      'Start that plugin again and drain this node, or restart the node.'
    );
  }

  async liveSocket(): Promise<string | undefined> {
    for (const path of [this.registrationSocket, join(this.kubeletDir, 'plugins', this.driver, 'csi.sock')]) {
      if (await isListenedOn(path)) return path;
    }
    return undefined;
  }

  /** The mounts of the driver's volumes that Hawser did not make. */
  private async mounts(): Promise<string[]> {
    const { driver, engine } = this;
    const root = `${realpathSync(this.kubeletDir)}/`;
    const own = new Set(engine.health().volumes.map(({ handle }) => handle));
    const found: string[] = [];
    for (const { path } of engine.resolve(Mounter).table().all(root)) {
      const place = path.startsWith(root) ? path.slice(root.length) : '';
      const [mount, folder] = MOUNT_PLACES.find(([pattern]) => pattern.test(place)) ?? [];
      const record = mount && folder && (await readRecord(join(root, place.replace(mount, folder), 'vol_data.json')));
      const isOld = record ? record.driverName === driver && !own.has(record.volumeHandle) : false;
      if (isOld) found.push(path);
    }
    return found;
  }
}

/** kubelet writes it before a mount, and removes it afterwards. */
async function readRecord(path: string): Promise<z.infer<typeof recordSchema> | undefined> {
  try {
    return recordSchema.parse(JSON.parse(await readFile(path, 'utf8')));
  } catch (cause) {
    if (errnoOf(cause) === 'ENOENT') return undefined;
    throw new Error(`kubelet's record ${path} cannot be read.`, { cause });
  }
}
