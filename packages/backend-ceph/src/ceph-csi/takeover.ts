import {
  type Attributes,
  type Call,
  type Foreign,
  type ForeignDriver,
  type ForeignHandle,
  type Labels,
  type Ref,
  type Takeover,
  inject,
} from '@hawser/sdk';
import { type Address, parseRef } from '../address.js';
import { ClusterRegistry } from '../cluster/registry.js';
import type { Parameters } from '../parameters.js';
import { isMigrationHandle, parseHandle, siblingHandle, storageOf } from './handle.js';
import { CsiImages } from './images.js';
import { type JournalEntry, defaultName, notTakenOver, readEntry, removeEntry } from './journal.js';
import type { CsiStorage, Subject } from './storage.js';
import { CsiSubvolumes } from './subvolumes.js';

interface Recorded {
  readonly storage: CsiStorage;
  readonly subject: Subject;
  readonly entry: JournalEntry;
}

/** Serves the volumes and snapshots of ceph-csi's RBD and CephFS drivers, under Rook's names too. */
export class CephCsiTakeover implements Takeover<Parameters> {
  constructor(
    @inject(ClusterRegistry) private readonly clusters: ClusterRegistry,
    @inject(CsiImages) private readonly rbd: CsiImages,
    @inject(CsiSubvolumes) private readonly cephfs: CsiSubvolumes,
  ) {}

  foreignDriver(driver: string): ForeignDriver | undefined {
    if (!storageOf(driver)) return undefined;
    return { isHandle: (handle) => parseHandle(handle) !== undefined || isMigrationHandle(handle) };
  }

  async findForeign(
    foreign: ForeignHandle,
    call: Call,
    attributes?: Attributes,
  ): Promise<Foreign<Parameters> | undefined> {
    const recorded = await this.read(foreign, call, attributes);
    const found = await recorded?.storage.find(recorded.subject, recorded.entry, call, attributes);
    if (!recorded || !found) return undefined;
    const { ref, claim, encryption, parameters } = found;
    const { request, name, source } = recorded.entry;
    return { ref, name: request ?? name, claim, encryption, parameters, volume: siblingHandle(foreign.handle, source) };
  }

  async adoptForeign(foreign: ForeignHandle, ref: Ref, labels: Labels, call: Call): Promise<void> {
    const recorded = await this.read(foreign, call);
    const found = await recorded?.storage.find(recorded.subject, recorded.entry, call);
    if (found?.ref === ref) await found.adopt(labels);
  }

  async forgetForeign(foreign: ForeignHandle, call: Call): Promise<void> {
    const recorded = await this.read(foreign, call);
    if (!recorded) return;
    const { storage, subject, entry } = recorded;
    if (await storage.clear(subject, entry, call)) await removeEntry(entry, subject.cluster, call);
  }

  async isForeignUnused(ref: Ref, call: Call): Promise<boolean> {
    const address = parseRef(ref);
    return address?.type === 'rbd' && this.rbd.isUnused(address, call);
  }

  private async read(foreign: ForeignHandle, call: Call, attributes?: Attributes): Promise<Recorded | undefined> {
    const [type, handle] = [storageOf(foreign.driver), parseHandle(foreign.handle)];
    if (isMigrationHandle(foreign.handle)) {
      const reason = "it is a migration handle, of Kubernetes's in-tree RBD plugin";
      throw notTakenOver(foreign, reason, 'Mount its image as a static volume.');
    }
    if (!type || !handle) return undefined;
    const { cluster, location, uuid } = handle;
    const address: Address =
      type === 'rbd'
        ? { type, cluster, pool: location, namespace: '', name: uuid }
        : { type: 'subvolume', cluster, filesystem: location, name: uuid };
    const mapped = (): Error =>
      notTakenOver(foreign, "only a cluster mapping leads to it, from a mirrored peer's handle");
    const subject = { foreign, cluster: this.clusters.locate(address).cluster, location, uuid };
    if (subject.cluster.id !== cluster) throw mapped();

    const storage = this[type];
    const pool = await storage.journalPool(subject, call);
    const entry = pool && (await readEntry(pool, foreign, uuid, call));
    if (entry) return { storage, subject, entry };

    // To call it gone would let its deletion succeed, and leave its data behind.
    const name = attributes?.imageName ?? attributes?.subvolumeName ?? defaultName(foreign.kind, uuid);
    if (pool && name.endsWith(uuid) && (await storage.exists(subject, pool, name, call))) {
      const remedy = `Check the "radosNamespace" of cluster ${cluster}, or mount it as a static volume.`;
      throw notTakenOver(foreign, `${name} exists, and ceph-csi's journal in ${pool.path('')} lacks it`, remedy);
    }
    // Rook gives both sites one clusterID, and maps only their pools.
    const mirror = this.clusters.mirrorOf(address);
    if (!mirror) return undefined;
    const there = mirror.address.type === 'rbd' ? mirror.address.pool : mirror.address.filesystem;
    const mirrorPool = await storage.journalPool({ ...subject, cluster: mirror.cluster, location: there }, call);
    if (mirrorPool && (await readEntry(mirrorPool, foreign, uuid, call))) throw mapped();
    return undefined;
  }
}
