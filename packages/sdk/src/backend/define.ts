import type {
  Capacity,
  Cloning,
  Diagnostics,
  Expansion,
  Grants,
  Lifecycle,
  Modification,
  Pools,
  Snapshots,
  StaticVolumes,
} from '../contracts/abilities.js';
import type { Fencer } from '../contracts/fencer.js';
import type { NodeInventory, NodeReport } from '../contracts/node-inventory.js';
import type { RemoteCloning, RemoteSnapshots, RemoteVolumes } from '../contracts/remote.js';
import type { Service } from '../contracts/service.js';
import type { Takeover } from '../contracts/takeover.js';
import type { BackendTraits } from '../contracts/traits.js';
import type { Classes, Replication, Rollback } from '../contracts/transfer.js';
import type { VolumeManager } from '../contracts/volume-manager.js';
import type { Class } from './inject.js';
import type { Schema } from './settings.js';

/** Goes up when a back end that was written for the earlier contracts would no longer work. */
export const CONTRACT_VERSION = 1;

/** A back end, as its author describes it. A class that is named for several parts is built once. */
export interface BackendDefinition<Parameters = unknown, SnapshotParameters = unknown, MutableParameters = unknown> {
  /** Up to 20 characters from `a-z0-9-`. It is part of the driver's name and of every handle, so it cannot change. */
  readonly name: string;
  /** Whether any node can reach a volume, or only the one that has it. */
  readonly scope: 'cluster' | 'node';
  readonly traits?: BackendTraits;
  /** What `--set` and the config file may say. Injected as `CONFIG`. */
  readonly config?: Schema<unknown>;
  /** What a StorageClass may say, besides the engine's own parameters, such as `fstype`. */
  readonly parameters?: Schema<Parameters>;
  /** What a VolumeSnapshotClass may say. */
  readonly snapshotParameters?: Schema<SnapshotParameters>;
  /**
   * What `modification` can change, besides the engine's I/O limits. Each is optional, with no default, and is also one of the
   * `parameters`, which is how a new volume gets it.
   */
  readonly mutableParameters?: Schema<MutableParameters>;

  readonly volumes: Class<VolumeManager<NoInfer<Parameters>>>;
  readonly inventory: Class<NodeInventory>;
  readonly fencer?: Class<Fencer<NoInfer<Parameters>>>;
  readonly snapshots?: Class<Snapshots<NoInfer<Parameters>, NoInfer<SnapshotParameters>>>;
  readonly cloning?: Class<Cloning<NoInfer<Parameters>>>;
  readonly expansion?: Class<Expansion>;
  readonly modification?: Class<Modification<NoInfer<MutableParameters>>>;
  readonly statics?: Class<StaticVolumes>;
  readonly takeover?: Class<Takeover<NoInfer<Parameters>>>;
  readonly classes?: Class<Classes>;
  readonly rollback?: Class<Rollback>;
  readonly replication?: Class<Replication>;
  readonly capacity?: Class<Capacity<NoInfer<Parameters>>>;
  readonly pools?: Class<Pools>;
  readonly grants?: Class<Grants>;
  readonly lifecycle?: Class<Lifecycle>;
  readonly diagnostics?: Class<Diagnostics>;
  readonly services?: readonly Class<Service>[];
}

/** A back end for a storage server, which leaves to the engine whatever its traits say. */
export interface RemoteBackendDefinition<
  Parameters = unknown,
  SnapshotParameters = unknown,
  MutableParameters = unknown,
> extends Omit<
  BackendDefinition<Parameters, SnapshotParameters, MutableParameters>,
  'scope' | 'volumes' | 'inventory' | 'snapshots' | 'cloning'
> {
  /** `cluster` by default. */
  readonly scope?: 'cluster' | 'node';
  readonly volumes: Class<RemoteVolumes<NoInfer<Parameters>>>;
  /** Without one it has no pools, so it needs `capacity` or the trait `unknownCapacity`. */
  readonly inventory?: Class<NodeInventory>;
  readonly snapshots?: Class<RemoteSnapshots<NoInfer<Parameters>, NoInfer<SnapshotParameters>>>;
  readonly cloning?: Class<RemoteCloning<NoInfer<Parameters>>>;
}

/** What a back end's package exports by default. */
export interface Backend extends BackendDefinition {
  /** The version of the contracts that it was written for. */
  readonly contract: number;
}

/** The back ends that this copy of the sdk defined. Another copy's classes and tokens would not match this one's. */
export const definedHere = new WeakSet<object>();

/** Declares a back end. The compiler checks its classes against its schemas. */
export function defineBackend<Parameters = unknown, SnapshotParameters = unknown, MutableParameters = unknown>(
  definition: BackendDefinition<Parameters, SnapshotParameters, MutableParameters>,
): Backend {
  const backend = Object.freeze({ ...definition, contract: CONTRACT_VERSION });
  definedHere.add(backend);
  return backend;
}

/** Declares a back end for a storage server. The compiler checks its classes against its schemas. */
export function defineRemoteBackend<Parameters = unknown, SnapshotParameters = unknown, MutableParameters = unknown>(
  definition: RemoteBackendDefinition<Parameters, SnapshotParameters, MutableParameters>,
): Backend {
  const { scope = 'cluster', inventory = NoPools, traits = {} } = definition;
  // Their tokens give the whole contracts, since the engine completes the parts of any back end that has traits.
  return defineBackend({ ...definition, scope, inventory, traits } as BackendDefinition);
}

export class NoPools implements NodeInventory {
  describe(): Promise<NodeReport> {
    return Promise.resolve({ pools: [] });
  }
}
