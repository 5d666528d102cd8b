import {
  type Access,
  BlockDevices,
  type Call,
  Machine,
  Mounter,
  type Ref,
  Refused,
  type Source,
  NoSpace,
  NotFound,
  inject,
} from '@hawser/sdk';
import { hasFlag, listPools } from '../cluster/maps.js';
import { attachSettingsOf, requireFuseForFailover } from '../parameters.js';
import { type Image, volumeIdOf } from '../rbd/header.js';
import { releaseSize } from '../rbd/size-lock.js';
import type { Folder } from './client.js';
import { Clients } from './clients.js';
import { EndedClients, requireBreakableLock } from './ended-clients.js';
import { appliedOptions } from './mount-options.js';
import { type Note, Slot } from './slot.js';
import { knownWatchers, newWatcher, withMappingLock } from './watchers.js';
import { makeDiscardsExact, skipsDiscards } from './zeroing.js';

const REVISION = 2;

/** What this node has mapped and mounted. */
export class Attachments {
  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(Clients) private readonly clients: Clients,
    @inject(BlockDevices) private readonly devices: BlockDevices,
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(EndedClients) private readonly ended: EndedClients,
  ) {}

  async mapImage(ref: Ref, image: Image, access: Access, call: Call): Promise<Source> {
    const slot = new Slot(this.machine, ref);
    const earlier = await this.completeOrCleared(ref, slot, access, call);
    if (earlier?.device) {
      if (earlier.image === volumeIdOf(image)) return { kind: 'block', device: earlier.device.path };
      throw new Refused(`${earlier.device.path} shows another image that had the name ${ref}. Unmount that first.`);
    }
    const settings = attachSettingsOf(access.attributes);
    const mounter = await this.clients.chooseForImage(settings, call);
    // The kernel does not watch an image that it maps read-only, and so writes nothing.
    if (mounter !== 'krbd' || !access.readOnly) await requireRoom(image, access, call);
    await this.ended.clearAway(ref, image, call);
    if (!access.readOnly) await releaseSize(image, async (client) => !(await access.knows(client)), call);
    return withMappingLock(image, access.shared, call, async () => {
      const before = await knownWatchers(image, access, call);
      if (!access.readOnly) await requireBreakableLock(image, before, call);
      if (mounter === 'qemu-storage-daemon' && !access.readOnly && (await skipsDiscards(image, call))) {
        call.log.warn('Turning rbd_skip_partial_discard off for an image, or zeroing would leave old data.', { ref });
        await makeDiscardsExact(image, call);
      }
      await slot.write({ mounter });
      const mapped = await this.clients.forImages[mounter].map(
        image,
        { slot, readOnly: access.readOnly, settings },
        call,
      );
      const device = { path: mapped.device, sequence: (await this.devices.inspect(mapped.device))?.sequence ?? '' };
      const note = { mounter, image: volumeIdOf(image), device, server: mapped.server, revision: REVISION };
      await slot.write(note);
      await slot.write({ ...note, client: mapped.address ?? (await newWatcher(image, before, call)) });
      return { kind: 'block', device: device.path };
    });
  }

  async mountFolder(ref: Ref, folder: Folder, access: Access, call: Call): Promise<Source> {
    const slot = new Slot(this.machine, ref);
    const earlier = await this.completeOrCleared(ref, slot, access, call);
    if (earlier) {
      const applied = earlier.revision
        ? appliedOptions(earlier.mounter === 'fuse' ? 'fuse' : 'kernel', access.mountOptions)
        : [];
      return { kind: 'directory', path: slot.mountPoint, applied };
    }
    const settings = attachSettingsOf(access.attributes);
    // A static volume has no class that was checked, and a PersistentVolume's attributes beat its class's.
    if (access.failover === 'auto') requireFuseForFailover(settings);
    const mounter = await this.clients.chooseForFolder(settings, call);
    const applied = appliedOptions(mounter, access.mountOptions);
    await slot.write({ mounter });
    await this.mounter.makeMountPoint(slot.mountPoint, 'folder');
    const request = { slot, readOnly: access.readOnly, settings, mountOptions: applied };
    const client = await this.clients.forFolders[mounter].mount(folder, request, call);
    await slot.write({ mounter, client, revision: REVISION });
    return { kind: 'directory', path: slot.mountPoint, applied };
  }

  /** The address and nonce of the Ceph client that carries the volume's I/O. */
  clientOf(ref: Ref): string {
    const client = new Slot(this.machine, ref).read()?.client;
    if (client === undefined) throw new Refused(`Volume ${ref} is not attached on this node.`);
    return client;
  }

  async resize(ref: Ref, findImage: () => Promise<Image | undefined>, call: Call): Promise<void> {
    const slot = new Slot(this.machine, ref);
    const note = slot.read();
    const mounter = note && this.clients.named(note.mounter);
    if (!note?.device || note.client === undefined || !mounter?.resize) return;
    const image = await findImage();
    if (!image) throw new NotFound(`Image ${ref} does not exist.`);
    if (volumeIdOf(image) !== note.image) {
      throw new Refused(`${note.device.path} shows another image that had the name ${ref}, so it was not grown.`);
    }
    await mounter.resize(image, { slot, device: note.device.path, client: note.client }, call);
  }

  async detach(ref: Ref, call: Call): Promise<void> {
    const slot = new Slot(this.machine, ref);
    const note = slot.read();
    if (note) {
      const mounter = this.clients.named(note.mounter);
      // A filesystem that is no longer mounted was unmounted by an earlier attempt, and its client left in good order.
      const shown = note.device ?? this.mounter.table().at(await this.mounter.canonical(slot.mountPoint));
      const died = shown !== undefined && !(await mounter.isAlive(slot, note));
      await mounter.detach(slot, note, call);
      if (note.client !== undefined) {
        this.ended.remember(ref, note.client);
        if (died) await this.ended.tryToEvict(ref, note.client, call);
      }
    }
    await slot.remove();
  }

  private async completeOrCleared(ref: Ref, slot: Slot, access: Access, call: Call): Promise<Note | undefined> {
    const note = slot.read();
    if (note?.client !== undefined) {
      if (await this.clients.named(note.mounter).isAlive(slot, note)) return note;
      if (access.recovering && (await this.hasRemains(slot, note))) return note;
    }
    await this.detach(ref, call);
    return undefined;
  }

  /** Whether the kernel still has the device or the mount of a client that has ended. */
  private async hasRemains(slot: Slot, { device }: Note): Promise<boolean> {
    if (device) return (await this.devices.inspect(device.path))?.sequence === device.sequence;
    return this.mounter.table().at(await this.mounter.canonical(slot.mountPoint)) !== undefined;
  }
}

/** Opening an image writes a watch to its pool, and a write to a full pool waits for room without a word. */
async function requireRoom({ pool, dataPool, name }: Image, { readOnly }: Access, call: Call): Promise<void> {
  const needed = readOnly ? [pool.id] : [pool.id, dataPool];
  const full = (await listPools(pool.connection, call)).find(
    (entry) => needed.includes(entry.pool) && hasFlag(entry, 'full'),
  );
  if (!full) return;
  throw new NoSpace(
    `Image ${pool.path(name)} cannot be mapped, because the pool "${full.pool_name}" is full. Delete something, raise ` +
      "the pool's quota, or add OSDs.",
  );
}
