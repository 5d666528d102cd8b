import {
  type Access,
  type AttachmentFault,
  type Attributes,
  type Call,
  type Expansion,
  InvalidArgument,
  type Labels,
  NotFound,
  type Plan,
  type Ref,
  Refused,
  type Source,
  type StaticVolumes,
  type Volume,
  type VolumeManager,
  type VolumeSpec,
  inject,
} from '@hawser/sdk';
import { type RbdAddress, type SubvolumeAddress, formatRef, parseRef } from './address.js';
import { accessToTakenOver } from './ceph-csi/attributes.js';
import { FilesystemFinder } from './cephfs/filesystems.js';
import { OtherClients } from './cephfs/other-clients.js';
import { Subvolumes, folderVolume } from './cephfs/subvolumes.js';
import { splitAtSnapshot } from './cephfs/views.js';
import { ConnectionCache } from './cluster/connection-cache.js';
import { ClusterRegistry } from './cluster/registry.js';
import { Attachments } from './node/attachments.js';
import { AttachmentHealth } from './node/health.js';
import { knownWatchers } from './node/watchers.js';
import { type Parameters, clusterOf, planOf, poolOf, readStatic } from './parameters.js';
import { Images } from './rbd/images.js';
import { MirrorDaemons } from './rbd/mirroring.js';

/** Parses the ref of an image or a subvolume. Throws for a static CephFS path, which Hawser never changes. */
export function managedAddress(ref: Ref): RbdAddress | SubvolumeAddress {
  const address = parseRef(ref);
  if (!address) throw new NotFound(`${ref} does not exist.`);
  if (address.type === 'path') throw new Refused(`${ref} is a static volume, which Hawser only mounts.`);
  return address;
}

/** Joins lists without duplicates, which occur when two configured clusters are the same one. */
export async function* distinct<T extends { readonly ref: Ref }>(lists: readonly AsyncIterable<T>[]): AsyncIterable<T> {
  const seen = new Set<Ref>();
  for (const list of lists) {
    for await (const item of list) {
      if (!seen.has(item.ref)) yield item;
      seen.add(item.ref);
    }
  }
}

/** Sends each call to RBD or to CephFS. */
export class CephVolumes implements VolumeManager<Parameters>, Expansion, StaticVolumes {
  constructor(
    @inject(ClusterRegistry) private readonly clusters: ClusterRegistry,
    @inject(ConnectionCache) private readonly connections: ConnectionCache,
    @inject(Images) private readonly images: Images,
    @inject(FilesystemFinder) private readonly filesystems: FilesystemFinder,
    @inject(Subvolumes) private readonly subvolumes: Subvolumes,
    @inject(Attachments) private readonly attachments: Attachments,
    @inject(AttachmentHealth) private readonly health: AttachmentHealth,
    @inject(OtherClients) private readonly otherClients: OtherClients,
    @inject(MirrorDaemons) private readonly mirrors: MirrorDaemons,
  ) {}

  plan(parameters: Parameters): Plan {
    return planOf(parameters);
  }

  create(spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    return spec.parameters.fsName === undefined ? this.images.create(spec, call) : this.subvolumes.create(spec, call);
  }

  async get(ref: Ref, call: Call): Promise<Volume | undefined> {
    const address = parseRef(ref);
    if (address?.type === 'rbd') return this.images.get(address, call);
    if (address?.type === 'subvolume') return this.subvolumes.get(address, call);
    // Only mounting it can tell whether the folder exists.
    const context = address && (await this.filesystems.at(address, call));
    return context && folderVolume(ref, context, address.path);
  }

  list(call: Call): AsyncIterable<Volume> {
    return this.listNamed('', call);
  }

  /** A class may have put any prefix before the name. */
  listNamed(name: string, call: Call): AsyncIterable<Volume> {
    return distinct(
      this.clusters
        .all()
        .flatMap((cluster) => [this.images.list(cluster, call, name), this.subvolumes.list(cluster, call)]),
    );
  }

  async label(ref: Ref, labels: Labels, call: Call): Promise<void> {
    const address = managedAddress(ref);
    await (address.type === 'rbd'
      ? this.images.label(address, labels, call)
      : this.subvolumes.label(address, labels, call));
  }

  async delete(ref: Ref, call: Call): Promise<void> {
    if (!parseRef(ref)) return;
    const address = managedAddress(ref);
    await (address.type === 'rbd' ? this.images.delete(address, call) : this.subvolumes.delete(address, call));
  }

  async attach(ref: Ref, access: Access, call: Call): Promise<Source> {
    const address = parseRef(ref);
    if (address?.type === 'rbd') {
      const image = await this.images.forMapping(address, call);
      const usable = image.metadata?.takenOver ? accessToTakenOver(access, 'rbd', call.log) : access;
      return this.attachments.mapImage(ref, image, usable, call);
    }
    const found = address?.type === 'subvolume' ? await this.subvolumes.ready(address, call) : undefined;
    const [context, path] =
      address?.type === 'path'
        ? [await this.filesystems.at(address, call), address.path]
        : [found?.context, found?.record.value.path];
    if (!context || path === undefined) throw new NotFound(`${ref} does not exist.`);
    if (address?.type === 'subvolume' && !/^\/.*[^/.]/.test(path)) {
      throw new Refused(`Volume ${ref} has no path in its record, so mounting it would show all of the filesystem.`);
    }
    const folder = {
      cluster: context.cluster,
      connection: context.connection,
      filesystem: context.filesystem.name,
      path,
    };
    const { root, below } = splitAtSnapshot(path);
    if (address?.type === 'subvolume' && below !== undefined) {
      const mounted = await this.attachments.mountCephFs(
        ref,
        { ...folder, path: root },
        { ...access, readOnly: true },
        call,
      );
      return { ...mounted, path: mounted.path + below };
    }
    if (address?.type !== 'subvolume' || !address.inJournal)
      return this.attachments.mountCephFs(ref, folder, access, call);
    return this.attachments.mountCephFs(
      ref,
      folder,
      accessToTakenOver(access, 'cephfs', call.log),
      call,
      async (knows) => {
        if (!access.shared) await this.otherClients.refuse(context, path, knows, call);
      },
    );
  }

  detach(ref: Ref, call: Call): Promise<void> {
    return this.attachments.detach(ref, call);
  }

  check(ref: Ref, _source: Source, call: Call): Promise<AttachmentFault | undefined> {
    return this.health.check(ref, call);
  }

  async expand(ref: Ref, size: number, call: Call, ledger?: Pick<Access, 'knows'>): Promise<number> {
    const address = managedAddress(ref);
    if (address.type === 'rbd')
      return this.images.expand(
        address,
        size,
        call,
        ledger && ((image) => knownWatchers(image, ledger, this.mirrors, call)),
      );
    return this.subvolumes.expand(address, size, call);
  }

  async refresh(ref: Ref, _source: Source, call: Call): Promise<void> {
    const address = parseRef(ref);
    if (address?.type === 'rbd') await this.attachments.resize(ref, () => this.images.find(address, call), call);
  }

  /** Takes ceph-csi's static volumes, whose handle is the image's name, and the options of Rook's Flex volumes. */
  async resolve(name: string, attributes: Attributes, call: Call): Promise<Ref | undefined> {
    if (!Object.keys(attributes).some((key) => /^(staticVolume|image|rootPath)$/i.test(key))) return undefined;
    const given = readStatic(attributes);
    if (given.rootPath !== undefined) {
      const { cluster, filesystem } = await this.filesystems.named(clusterOf(given), given.fsName, call);
      return formatRef({ type: 'path', cluster: cluster.id, filesystem: filesystem.id, path: given.rootPath });
    }
    if (given.fsName !== undefined) throw new InvalidArgument('A static CephFS volume needs the attribute "rootPath".');
    const image = given.image ?? (given.staticVolume ? name : '');
    if (image === '') return undefined;
    if (/[/@]/.test(image)) throw new InvalidArgument(`"${image}" is not an image's name. Give its pool as "pool".`);
    const cluster = this.clusters.forClass(clusterOf(given));
    const { id, namespace } = await this.connections.poolNamed(cluster, poolOf(given), call, given.radosNamespace);
    return formatRef({ type: 'rbd', cluster: cluster.id, pool: id, namespace, name: image });
  }
}
