import type { Parts } from '../../backend/parts.js';
import type { Snapshot } from '../../contracts/abilities.js';
import type { Call } from '../../contracts/call.js';
import type { Attributes, Ref, Volume } from '../../contracts/volume-manager.js';
import { InvalidArgument, NotFound, Unsupported } from '../../errors.js';
import { unlessUnreadable } from '../../store/records.js';
import { PagedListing } from '../../util/paged-listing.js';
import type { SnapshotInfo, VolumeInfo } from '../api.js';
import { encryptionAttributes, headerOf } from '../encryption/encryption.js';
import { INTERRUPTED_ROLLBACK, refuseInTransfer } from '../transfer/marks.js';
import { backendAttributes } from './class-parameters.js';
import { ForeignCatalog, type ForeignHints, driverOf } from './foreign-catalog.js';
import { type Address, formatHandle, groupHandle, homeOf, isPlainRef, looksLikeHandle, parseHandle } from './handle.js';
import { type VolumeMetadata, readMetadata, readSnapshotMetadata } from './labels.js';
import { volumeName } from './names.js';
import { nodeTopology } from './topology.js';

/** A volume, however it was addressed. */
export interface ResolvedVolume {
  readonly handle: string;
  /** What the ledger and the node's journal know it by. */
  readonly key: string;
  readonly volume: Volume;
  /** Absent if Hawser did not make it. */
  readonly metadata: VolumeMetadata | undefined;
  /** It was named by hand, and so is never formatted. */
  readonly isStatic: boolean;
}

export interface OwnedVolume extends ResolvedVolume {
  readonly metadata: VolumeMetadata;
}

export interface OwnedSnapshot {
  readonly handle: string;
  readonly snapshot: Snapshot;
  readonly metadata: VolumeMetadata;
}

/** Maps handles to the back end's volumes and snapshots, and back. What is not Hawser's cannot be reached by a handle. */
export class Catalog {
  /** What goes into the handles that are made here. */
  readonly home: string;
  readonly foreign: ForeignCatalog;
  readonly volumePages = new PagedListing<OwnedVolume>();
  readonly snapshotPages = new PagedListing<OwnedSnapshot>();

  constructor(
    private readonly backend: Parts,
    private readonly node: string,
    takenOver: readonly string[] = [],
  ) {
    this.home = backend.scope === 'node' ? homeOf(node) : '';
    this.foreign = new ForeignCatalog(backend, takenOver, this.home);
  }

  /** The back end's ability, or an error that says what cannot be done. */
  ability<Name extends keyof Parts>(name: Name, doing: string): NonNullable<Parts[Name]> {
    const ability = this.backend[name];
    if (!ability) throw new Unsupported(`The ${this.backend.name} back end cannot ${doing}.`);
    return ability;
  }

  address(handle: string, kind: Address['kind']): Address | undefined {
    const address = parseHandle(handle);
    return address?.kind === kind && address.backend === this.backend.name ? address : undefined;
  }

  /** Whether it has the form of this back end's handles, or of those of a driver that was taken over. */
  couldName(handle: string, kind: Address['kind']): boolean {
    return this.address(handle, kind) !== undefined || this.foreign.candidates(handle, kind).length > 0;
  }

  async findVolume(handle: string, call: Call, hints?: ForeignHints): Promise<OwnedVolume | undefined> {
    const volume = await this.lookUp(handle, 'volume', hints, call, (ref) => this.fetch(ref, call));
    const metadata = volume && readMetadata(volume.labels, volume.id);
    if (!volume || !metadata || !isNamedBy(handle, metadata)) return undefined;
    return { handle, key: this.keyOf(volume), volume, metadata, isStatic: false };
  }

  async volume(handle: string, call: Call): Promise<OwnedVolume> {
    const found = await this.findVolume(handle, call);
    if (found) return found;
    const home = this.address(handle, 'volume')?.home;
    if (!home || !this.home || home === this.home) return notFound('Volume', handle);
    throw new NotFound(
      `Volume ${handle} does not exist on node ${this.node}. It was made on another, which \`hawser volume show\` names.`,
    );
  }

  /** Like `volume`, and refuses one that a transfer has. */
  async steadyVolume(handle: string, call: Call): Promise<OwnedVolume> {
    const found = await this.volume(handle, call);
    refuseInTransfer(found);
    return found;
  }

  /** Like `volume`, and finds static volumes too. */
  async locate(handle: string, attributes: Attributes | undefined, call: Call): Promise<ResolvedVolume> {
    const [{ statics }, driver] = [this.backend, driverOf(call)];
    if (looksLikeHandle(handle)) return this.volume(handle, call);
    const takenOver = driver && (await this.findVolume(handle, call, { driver, attributes }));
    if (takenOver) return takenOver;
    const ref = await statics?.resolve(handle, backendAttributes(this.backend, attributes ?? {}), call);
    if (ref === undefined) return driver ? notFound('Volume', handle) : this.volume(handle, call);
    if (!isPlainRef(ref)) throw new InvalidArgument(`"${ref}" cannot be the name of a static volume.`);
    const volume = (await this.fetch(ref, call)) ?? notFound('Static volume', ref);
    const metadata = readMetadata(volume.labels, volume.id);
    return { handle: handle || ref, key: this.keyOf(volume), volume, metadata, isStatic: true };
  }

  /** As it is now. Throws if it is gone, or if another volume has its ref. */
  async reread(found: ResolvedVolume, call: Call): Promise<ResolvedVolume> {
    const volume = await this.fetch(found.volume.ref, call);
    if (volume?.id !== found.volume.id) return notFound('Volume', found.handle);
    return { ...found, volume, metadata: readMetadata(volume.labels, volume.id) };
  }

  async findSnapshot(handle: string, call: Call, hints?: ForeignHints): Promise<OwnedSnapshot | undefined> {
    const snapshots = this.ability('snapshots', 'take snapshots');
    const snapshot = await this.lookUp(handle, 'snapshot', hints, call, (ref) =>
      call.step('finding the snapshot', () => snapshots.getSnapshot(ref, call)),
    );
    const metadata = snapshot && readSnapshotMetadata(snapshot);
    return snapshot && metadata && isNamedBy(handle, metadata) ? { handle, snapshot, metadata } : undefined;
  }

  async snapshot(handle: string, call: Call): Promise<OwnedSnapshot> {
    return (await this.findSnapshot(handle, call)) ?? notFound('Snapshot', handle);
  }

  /** All volumes, or those of this name. The handle of one that was taken over looks like a name, and counts as one. */
  async volumes(call: Call, name?: string): Promise<OwnedVolume[]> {
    const { volumes } = this.backend;
    // Another driver has its own way to name volumes in the storage system.
    const isDirect = name !== undefined && this.foreign.drivers.length === 0;
    const owned = [];
    for await (const volume of (isDirect && volumes.listNamed?.(volumeName(name), call)) || volumes.list(call)) {
      owned.push(unlessUnreadable(call.log, () => this.own(volume)));
    }
    return byHandle(owned).filter(
      ({ handle, metadata }) => name === undefined || [metadata.name, handle].includes(name),
    );
  }

  async snapshots(call: Call): Promise<OwnedSnapshot[]> {
    const owned = [];
    for await (const snapshot of this.ability('snapshots', 'take snapshots').listSnapshots(call)) {
      owned.push(unlessUnreadable(call.log, () => this.ownSnapshot(snapshot)));
    }
    return byHandle(owned);
  }

  own(volume: Volume): OwnedVolume | undefined {
    const metadata = readMetadata(volume.labels, volume.id);
    const handle = metadata && this.handleOf('volume', metadata, volume.ref);
    return metadata && handle ? { handle, key: this.keyOf(volume), volume, metadata, isStatic: false } : undefined;
  }

  ownSnapshot(snapshot: Snapshot): OwnedSnapshot | undefined {
    const metadata = readSnapshotMetadata(snapshot);
    const handle = metadata && this.handleOf('snapshot', metadata, snapshot.ref);
    return metadata && handle ? { handle, snapshot, metadata } : undefined;
  }

  describe({ handle, volume, metadata }: OwnedVolume, problem?: string): VolumeInfo {
    const local = this.backend.scope === 'node';
    const { origin = '', originKind = parseHandle(origin)?.kind, takenOver, transfer } = metadata;
    return {
      handle,
      name: metadata.name,
      size: volume.size - headerOf(metadata.encryption),
      kind: volume.kind,
      // Another back end's failover sees only the PersistentVolume, which these become part of.
      attributes: {
        ...volume.attributes,
        ...(metadata.failover === 'auto' && { failover: 'auto' }),
        ...encryptionAttributes(metadata.encryption),
      },
      node: local ? this.node : undefined,
      topology: local ? nodeTopology(this.node) : volume.topology,
      origin: originKind && { kind: originKind, handle: origin },
      fsType: metadata.fsType,
      claim: metadata.claim,
      failover: metadata.failover,
      recycle: metadata.recycle,
      ...(metadata.encryption && { encrypted: true }),
      ...(metadata.limits && { limits: metadata.limits }),
      ...(takenOver && { takenOverFrom: takenOver.driver }),
      ...(transfer && { transfer }),
      problem: transfer?.state === 'rewinding' ? INTERRUPTED_ROLLBACK : (volume.problem ?? problem),
    };
  }

  describeSnapshot({ handle, snapshot, metadata }: OwnedSnapshot): SnapshotInfo {
    const { name, origin = '', encryption, group, groupName, attempt } = metadata;
    return {
      handle,
      name,
      volume: origin,
      size: snapshot.size - headerOf(encryption),
      createdAt: snapshot.createdAt.toISOString(),
      ...(group !== undefined && { group: groupHandle(this.backend.name, group), groupName }),
      ...(attempt !== undefined && { attempt }),
    };
  }

  private async lookUp<T extends Volume | Snapshot>(
    handle: string,
    kind: Address['kind'],
    hints: ForeignHints | undefined,
    call: Call,
    get: (ref: Ref) => Promise<T | undefined>,
  ): Promise<T | undefined> {
    const address = this.address(handle, kind);
    if (looksLikeHandle(handle)) return address && get(address.ref);
    return this.foreign.find({ handle, kind }, hints ?? { driver: driverOf(call) }, call, get);
  }

  private fetch(ref: Ref, call: Call): Promise<Volume | undefined> {
    return call.step('finding the volume', () => this.backend.volumes.get(ref, call));
  }

  /** The ids of a `node`-scope back end need only be unique on their node. */
  private keyOf({ id }: Volume): string {
    return this.backend.scope === 'node' ? `${this.node}/${id}` : id;
  }

  /** What was taken over has only its old handle, and none once it has been given back. */
  private handleOf(kind: Address['kind'], { home, takenOver }: VolumeMetadata, ref: Ref): string | undefined {
    if (takenOver) return this.couldName(takenOver.handle, kind) ? takenOver.handle : undefined;
    return formatHandle({ kind, backend: this.backend.name, home, ref });
  }
}

/** Two nodes can each have a volume at one ref. A pool that moved to another machine brings its `home` along. */
export function isNamedBy(handle: string, { home, takenOver }: VolumeMetadata): boolean {
  return takenOver ? takenOver.handle === handle : home === parseHandle(handle)?.home;
}

export function notFound(what: string, name: string): never {
  throw new NotFound(`${what} ${name} does not exist, or is not this driver's.`);
}

export function byHandle<T extends { readonly handle: string }>(items: readonly (T | undefined)[]): T[] {
  return items.filter((item) => item !== undefined).sort((a, b) => (a.handle < b.handle ? -1 : 1));
}
