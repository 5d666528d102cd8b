import { randomUUID } from 'node:crypto';
import {
  type Access,
  BlockDevices,
  type Call,
  Machine,
  Mounter,
  type Ref,
  Refused,
  type Source,
  Unavailable,
  cleanUp,
  inject,
  waitUntil,
} from '@hawser/sdk';
import { attachSettingsOf, requireFuseForFailover } from '../parameters.js';
import { type Image, headerOf, volumeIdOf } from '../rbd/header.js';
import { PASSING_CLIENT_MS, openElsewhere, watchersOf } from '../rbd/images.js';
import { type Folder, addressIn } from './client.js';
import { Clients } from './clients.js';
import { type Note, Slot } from './slot.js';

const MAPPING_LOCK = 'hawser.mapping';
const MAPPING_SECONDS = 30;

/** What this node has mapped and mounted. */
export class Attachments {
  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(Clients) private readonly clients: Clients,
    @inject(BlockDevices) private readonly devices: BlockDevices,
    @inject(Mounter) private readonly mounter: Mounter,
  ) {}

  async mapImage(ref: Ref, image: Image, access: Access, call: Call): Promise<Source> {
    const slot = new Slot(this.machine, ref);
    const earlier = await this.completeOrCleared(slot, call);
    if (earlier?.device) {
      if (earlier.image === volumeIdOf(image)) return { kind: 'block', device: earlier.device.path };
      throw new Refused(`${earlier.device.path} shows another image that had the name ${ref}. Unmount that first.`);
    }
    const settings = attachSettingsOf(access.attributes);
    const mounter = await this.clients.chooseForImage(settings, call);
    return inTurn(image, access.shared, call, async () => {
      const before = await knownWatchers(image, access, call);
      await slot.write({ mounter });
      const mapped = await this.clients.forImages[mounter].map(
        image,
        { slot, readOnly: access.readOnly, settings },
        call,
      );
      const device = { path: mapped.device, sequence: (await this.devices.inspect(mapped.device))?.sequence ?? '' };
      const note = { mounter, image: volumeIdOf(image), device };
      await slot.write(note);
      await slot.write({ ...note, client: mapped.address ?? (await newWatcher(image, before, call)) });
      return { kind: 'block', device: device.path };
    });
  }

  async mountFolder(ref: Ref, folder: Folder, access: Access, call: Call): Promise<Source> {
    const slot = new Slot(this.machine, ref);
    if (!(await this.completeOrCleared(slot, call))) {
      const settings = attachSettingsOf(access.attributes);
      // A static volume has no class that was checked, and a PersistentVolume's attributes beat its class's.
      if (access.failover === 'auto') requireFuseForFailover(settings);
      const mounter = await this.clients.chooseForFolder(settings, call);
      await slot.write({ mounter });
      await this.mounter.makeMountPoint(slot.mountPoint, 'folder');
      const client = await this.clients.forFolders[mounter].mount(
        folder,
        { slot, readOnly: access.readOnly, settings },
        call,
      );
      await slot.write({ mounter, client });
    }
    return { kind: 'directory', path: slot.mountPoint };
  }

  /** The address and nonce of the Ceph client that carries the volume's I/O. */
  clientOf(ref: Ref): string {
    const client = new Slot(this.machine, ref).read()?.client;
    if (client === undefined) throw new Refused(`Volume ${ref} is not attached on this node.`);
    return client;
  }

  async resize(ref: Ref, size: () => Promise<number>, call: Call): Promise<void> {
    const slot = new Slot(this.machine, ref);
    const note = slot.read();
    if (note?.device) await this.clients.named(note.mounter).resize?.(slot, note.device.path, await size(), call);
  }

  detach(ref: Ref, call: Call): Promise<void> {
    return this.clear(new Slot(this.machine, ref), call);
  }

  private async completeOrCleared(slot: Slot, call: Call): Promise<Note | undefined> {
    const note = slot.read();
    if (note?.client !== undefined && (await this.clients.named(note.mounter).isAlive(slot, note))) return note;
    await this.clear(slot, call);
    return undefined;
  }

  private async clear(slot: Slot, call: Call): Promise<void> {
    const note = slot.read();
    if (note) await this.clients.named(note.mounter).detach(slot, note, call);
    await slot.remove();
  }
}

/** Refuses an image that a client has open which the ledger does not know. */
async function knownWatchers(image: Image, access: Access, call: Call): Promise<string[]> {
  let [watchers, strangers] = [new Array<string>(), new Array<string>()];
  const allKnown = async (): Promise<boolean> => {
    watchers = await watchersOf(image, call);
    const known = await Promise.all(watchers.map((watcher) => access.knows(addressIn(watcher) ?? watcher)));
    strangers = watchers.filter((_, index) => !known[index]);
    return strangers.length === 0;
  };
  if (await waitUntil(allKnown, PASSING_CLIENT_MS, call.signal)) return watchers;
  throw openElsewhere(image, strangers);
}

/**
 * librbd does not tell its address. But it watches an image from the moment that it has opened it, so when just one
 * watcher is new, that is the one.
 */
async function newWatcher(image: Image, before: readonly string[], call: Call): Promise<string> {
  let added: string[] = [];
  const single = async (): Promise<boolean> => {
    added = (await watchersOf(image, call)).filter((watcher) => !before.includes(watcher));
    return added.length === 1;
  };
  const address = (await waitUntil(single, 2 * PASSING_CLIENT_MS, call.signal)) ? addressIn(added.join()) : undefined;
  if (address !== undefined) return address;
  const seen = added.join(' and ') || 'none';
  throw new Unavailable(
    `This node's client of ${image.pool.path(image.name)} cannot be told among the new ones (${seen}). Try again.`,
  );
}

/** Nodes that share an image map it one at a time, or each would see two new watchers. */
async function inTurn<T>(image: Image, shared: boolean, call: Call, work: () => Promise<T>): Promise<T> {
  if (!shared) return work();
  const lock = [headerOf(image), MAPPING_LOCK, randomUUID()] as const;
  await call.step('waiting for another node to map the image', () =>
    waitUntil(() => image.pool.lock(...lock, MAPPING_SECONDS, call), Infinity, call.signal),
  );
  try {
    return await work();
  } finally {
    await cleanUp(call, (late) => image.pool.unlock(...lock, late));
  }
}
