import type { RemoteDisk } from './remote-disk.js';

/** Where a storage system differs from what the contracts otherwise assume. The engine and the conformance kit adapt. */
export interface BackendTraits {
  /** Sizes are whole multiples of so many bytes, itself a multiple of 1 MiB. The engine rounds up before it asks. */
  readonly sizeStep?: number;
  /**
   * The server chooses ids and refs, so `spec.labels` is given the name instead. If it gives an id out again after a
   * deletion, put the name into the ref as well.
   */
  readonly assignedIds?: boolean;
  /**
   * Deleting a volume would take its snapshots along, so the engine refuses to while it has any. `listSnapshots` must yield
   * them all, whoever took them, each with its `volume`.
   */
  readonly snapshotsGoWithVolume?: boolean;
  /** The most volumes that one node can have attached. Kubernetes schedules by it. */
  readonly volumesPerNode?: number;
  /** It cannot tell how much space is free, so the driver offers no figure. Needs the scope `cluster`. */
  readonly unknownCapacity?: boolean;
  /**
   * With `store`, the engine keeps the labels, and the back end needs no `label`. The engine then knows its volumes and
   * snapshots by their names, so nobody may rename them. It cannot change once there are volumes.
   * A new block volume must read as zeros, or be reported as `empty`.
   */
  readonly labels?: 'volume' | 'store';
  /**
   * With `controller`, nodes need none. They run only `plan`, `attach`, `detach`, `check`, `refresh`, `identify`, `locateNode`,
   * `Lifecycle`, `Diagnostics` and the agent halves of services, and ask the controller for the rest. Needs the scope `cluster`.
   */
  readonly credentials?: 'everywhere' | 'controller';
  /** The kinds of {@link RemoteDisk} that `attach` returns. The engine connects to them. */
  readonly connectors?: readonly RemoteDisk['kind'][];
}
