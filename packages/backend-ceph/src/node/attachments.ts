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
import { type AttachSettings, attachSettingsOf, requireFuseForFailover } from '../parameters.js';
import { type Image, mergeJournalledLabels, volumeIdOf } from '../rbd/header.js';
import { MirrorDaemons, refuseReplica } from '../rbd/mirroring.js';
import { overridesOf } from '../rbd/overrides.js';
import { releaseSizeLock } from '../rbd/size-lock.js';
import { AttachmentDir, type ClientRecord } from './attachment-dir.js';
import { chooseMode } from './connection-mode.js';
import { appliedOptions, withoutLibfuse2 } from './mount-options.js';
import type { CephFsPath } from './mounter.js';
import { MounterRegistry } from './mounter-registry.js';
import { clusterOptions, fuseMountOptions, kernelMountOptions, mapOptions } from './parameter-options.js';
import { undoUnsafeOverrides } from './qemu-settings.js';
import { StaleClients, requireBreakableLock } from './stale-clients.js';
import { knownWatchers, newWatcher, withMappingLock } from './watchers.js';

/** Tells attachments of this release from older ones. See `ClientRecord.revision`. */
const REVISION = 2;
const DEFAULT_MAP_OPTIONS = 'rbd_default_map_options';

/** What this node has mapped and mounted. */
export class Attachments {
  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(MounterRegistry) private readonly registry: MounterRegistry,
    @inject(BlockDevices) private readonly devices: BlockDevices,
    @inject(Mounter) private readonly mounter: Mounter,
    @inject(StaleClients) private readonly staleClients: StaleClients,
    @inject(MirrorDaemons) private readonly mirrors: MirrorDaemons,
  ) {}

  async mapImage(ref: Ref, image: Image, access: Access, call: Call): Promise<Source> {
    const dir = new AttachmentDir(this.machine, ref);
    const earlier = await this.reuseOrDetach(ref, dir, access, call);
    if (earlier?.device) {
      if (earlier.image === volumeIdOf(image)) return { kind: 'block', device: earlier.device.path };
      throw new Refused(`${earlier.device.path} shows another image that had the name ${ref}. Unmount that first.`);
    }
    const settings = attachSettingsOf(access.attributes);
    const mounter = await this.registry.chooseForRbd(settings, call);
    await refuseReplica(image, 'mounted', call);
    await mergeJournalledLabels(image, call);
    const mode = await modeForImage(image, settings, call);
    // The kernel does not watch an image that it maps read-only, and so writes nothing.
    if (mounter !== 'krbd' || !access.readOnly) await requireFreeSpace(image, access, call);
    await this.staleClients.evictPrevious(ref, image, call);
    if (!access.readOnly) await releaseSizeLock(image, async (client) => !(await access.knows(client)), call);
    return withMappingLock(image, access.shared, call, async () => {
      const before = await knownWatchers(image, access, this.mirrors, call);
      if (!access.readOnly) await requireBreakableLock(image, before, call);
      if (mounter === 'qemu-storage-daemon' && !access.readOnly) await undoUnsafeOverrides(image, call);
      await dir.write({ mounter });
      const mapped = await this.registry.rbd[mounter].map(
        image,
        { dir, readOnly: access.readOnly, settings, mode },
        call,
      );
      const device = { path: mapped.device, sequence: (await this.devices.inspect(mapped.device))?.sequence ?? '' };
      const record = { mounter, image: volumeIdOf(image), device, server: mapped.server, revision: REVISION };
      await dir.write(record);
      await dir.write({ ...record, client: mapped.address ?? (await newWatcher(image, before, this.mirrors, call)) });
      return { kind: 'block', device: device.path };
    });
  }

  /** `refuseOthers` runs before a new mount, and is told which clients are Hawser's. */
  async mountCephFs(
    ref: Ref,
    folder: CephFsPath,
    access: Access,
    call: Call,
    refuseOthers?: (knows: Access['knows']) => Promise<void>,
  ): Promise<Extract<Source, { kind: 'directory' }>> {
    const dir = new AttachmentDir(this.machine, ref);
    const earlier = await this.reuseOrDetach(ref, dir, access, call);
    if (earlier) {
      const applied = earlier.revision
        ? appliedOptions(earlier.mounter === 'fuse' ? 'fuse' : 'kernel', access.mountOptions)
        : [];
      return { kind: 'directory', path: dir.mountPoint, applied };
    }
    const settings = attachSettingsOf(access.attributes);
    // A static volume has no class that was checked, and a PersistentVolume's attributes override its class's.
    if (access.failover === 'auto') requireFuseForFailover(settings);
    const mounter = await this.registry.chooseForCephFs(settings, call);
    await refuseOthers?.(async (client) => this.staleClients.wasLast(ref, client) || access.knows(client));
    const applied = appliedOptions(mounter, access.mountOptions);
    const { cluster, connection } = folder;
    const configured = {
      kernel: [
        ...clusterOptions(cluster.kernelMountOptions, call.log),
        ...kernelMountOptions(settings.kernelMountOptions),
      ],
      fuse: withoutLibfuse2(
        [...clusterOptions(cluster.fuseMountOptions, call.log), ...fuseMountOptions(settings.fuseMountOptions)],
        call.log,
      ),
    };
    const mode = await chooseMode(connection, [...configured.fuse, ...configured.kernel, ...applied], call);
    await dir.write({ mounter });
    await this.mounter.makeMountPoint(dir.mountPoint, 'folder');
    const request = { dir, readOnly: access.readOnly, mode, options: [...configured[mounter], ...applied] };
    const client = await this.registry.cephfs[mounter].mount(folder, request, call);
    await dir.write({ mounter, client, revision: REVISION });
    return { kind: 'directory', path: dir.mountPoint, applied };
  }

  /** The address and nonce of the Ceph client that carries the volume's I/O. */
  clientOf(ref: Ref): string {
    const client = new AttachmentDir(this.machine, ref).read()?.client;
    if (client === undefined) throw new Refused(`Volume ${ref} is not attached on this node.`);
    return client;
  }

  async resize(ref: Ref, findImage: () => Promise<Image | undefined>, call: Call): Promise<void> {
    const dir = new AttachmentDir(this.machine, ref);
    const record = dir.read();
    const mounter = record && this.registry.named(record.mounter);
    if (!record?.device || record.client === undefined || !mounter?.resize) return;
    const image = await findImage();
    if (!image) throw new NotFound(`Image ${ref} does not exist.`);
    if (volumeIdOf(image) !== record.image) {
      throw new Refused(`${record.device.path} shows another image that had the name ${ref}, so it was not grown.`);
    }
    await mounter.resize(image, { dir, device: record.device.path, client: record.client }, call);
  }

  async detach(ref: Ref, call: Call): Promise<void> {
    const dir = new AttachmentDir(this.machine, ref);
    const record = dir.read();
    if (record) {
      const mounter = this.registry.named(record.mounter);
      // If the filesystem is no longer mounted, an earlier attempt unmounted it, and its client exited cleanly.
      const shown = record.device ?? this.mounter.table().at(await this.mounter.canonical(dir.mountPoint));
      const died = shown !== undefined && !(await mounter.isAlive(dir, record));
      await mounter.detach(dir, record, call);
      if (record.client !== undefined) {
        this.staleClients.remember(ref, record.client);
        if (died) await this.staleClients.tryToEvict(ref, record.client, call);
      }
    }
    await dir.remove();
  }

  private async reuseOrDetach(
    ref: Ref,
    dir: AttachmentDir,
    access: Access,
    call: Call,
  ): Promise<ClientRecord | undefined> {
    const record = dir.read();
    if (record?.client !== undefined) {
      if (await this.registry.named(record.mounter).isAlive(dir, record)) return record;
      if (access.recovering && (await this.isStillInKernel(dir, record))) return record;
    }
    await this.detach(ref, call);
    return undefined;
  }

  /** Whether the kernel still has the device or the mount of a client that has ended. */
  private async isStillInKernel(dir: AttachmentDir, { device }: ClientRecord): Promise<boolean> {
    if (device) return (await this.devices.inspect(device.path))?.sequence === device.sequence;
    return this.mounter.table().at(await this.mounter.canonical(dir.mountPoint)) !== undefined;
  }
}

/** `rbd` adds the default options by itself, but only for the kernel, and only those that it is not given. */
async function modeForImage(image: Image, settings: AttachSettings, call: Call): Promise<string | undefined> {
  const { connection } = image.pool;
  const defaults = [connection.setting(DEFAULT_MAP_OPTIONS), ...(await overridesOf(image, DEFAULT_MAP_OPTIONS, call))];
  const { krbd, nbd } = mapOptions(settings.mapOptions);
  return chooseMode(connection, [...defaults.join(',').split(','), ...nbd, ...krbd], call);
}

/** Opening an image writes a watch to its pool, and a write to a full pool hangs silently until there is space. */
async function requireFreeSpace({ pool, dataPool, name }: Image, { readOnly }: Access, call: Call): Promise<void> {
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
