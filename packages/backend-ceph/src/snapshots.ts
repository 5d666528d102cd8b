import {
  type Call,
  type Cloning,
  type Ref,
  type Snapshot,
  type SnapshotSpec,
  type Snapshots,
  type Volume,
  type VolumeSpec,
  inject,
} from '@hawser/sdk';
import { parseRef } from './address.js';
import { SubvolumeSnapshots } from './cephfs/snapshots.js';
import { ClusterRegistry } from './cluster/registry.js';
import type { Parameters, SnapshotParameters } from './parameters.js';
import { ImageCopies } from './rbd/copies.js';
import { ImageSnapshots } from './rbd/snapshots.js';
import { distinct, managedAddress } from './volumes.js';

/** Sends each call to RBD or to CephFS. */
export class CephSnapshots implements Snapshots<Parameters, SnapshotParameters>, Cloning<Parameters> {
  constructor(
    @inject(ClusterRegistry) private readonly clusters: ClusterRegistry,
    @inject(ImageSnapshots) private readonly rbd: ImageSnapshots,
    @inject(ImageCopies) private readonly rbdCopies: ImageCopies,
    @inject(SubvolumeSnapshots) private readonly cephfs: SubvolumeSnapshots,
  ) {}

  async createSnapshot(volume: Ref, spec: SnapshotSpec<SnapshotParameters>, call: Call): Promise<Snapshot> {
    const address = managedAddress(volume);
    return address.type === 'rbd' ? this.rbd.create(address, spec, call) : this.cephfs.create(address, spec, call);
  }

  async getSnapshot(ref: Ref, call: Call): Promise<Snapshot | undefined> {
    const address = parseRef(ref);
    if (address?.type === 'rbd') return this.rbd.get(address, call);
    return address?.type === 'subvolume' ? this.cephfs.get(address, call) : undefined;
  }

  listSnapshots(call: Call): AsyncIterable<Snapshot> {
    return distinct(
      this.clusters.all().flatMap((cluster) => [this.rbd.list(cluster, call), this.cephfs.list(cluster, call)]),
    );
  }

  async deleteSnapshot(ref: Ref, call: Call): Promise<void> {
    const address = parseRef(ref);
    if (address?.type === 'rbd') await this.rbd.delete(address, call);
    if (address?.type === 'subvolume') await this.cephfs.delete(address, call);
  }

  async restore(snapshot: Ref, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const address = managedAddress(snapshot);
    return address.type === 'rbd'
      ? this.rbdCopies.restore(address, spec, call)
      : this.cephfs.restore(address, spec, call);
  }

  async clone(volume: Ref, spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const address = managedAddress(volume);
    return address.type === 'rbd' ? this.rbdCopies.clone(address, spec, call) : this.cephfs.clone(address, spec, call);
  }
}
