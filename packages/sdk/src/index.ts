// `@hawser/sdk`: what a back end needs.
export {
  defineBackend,
  defineRemoteBackend,
  type Backend,
  type BackendDefinition,
  type RemoteBackendDefinition,
} from './backend/define.js';
export { CONFIG, inject, type Class, type Injection } from './backend/inject.js';
export { defineKeyProvider, type KeyProviderDefinition } from './backend/key-providers.js';
export { InvalidSetting, parseSettings, type Schema } from './backend/settings.js';
export { formatSize, parseSize } from './backend/size.js';
export { fitsHandle } from './engine/volumes/handle.js';
export {
  AlreadyExists,
  ERROR_CODES,
  HawserError,
  InUse,
  InvalidArgument,
  NoSpace,
  NotFound,
  OutOfRange,
  PermissionDenied,
  Refused,
  Timeout,
  Unavailable,
  Unsupported,
  errnoOf,
  messageOf,
  toHawserError,
  undefinedIfMissing,
  type ErrorCode,
} from './errors.js';
export { Logger, createLogger, type LogFields, type LogLevel } from './log.js';
export { z } from 'zod';

// The contracts. Each that a back end implements is both an interface and an injection token.
export {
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
  type Finding,
  type Grantee,
  type PoolSpec,
  type Snapshot,
  type SnapshotSpec,
} from './contracts/abilities.js';
export { backgroundCall, withSignal, type Call, type Secrets } from './contracts/call.js';
export { Fencer } from './contracts/fencer.js';
export { JobRunner, type JobSpec } from './contracts/job-runner.js';
export { Takeover, type Foreign, type ForeignDriver, type ForeignHandle } from './contracts/takeover.js';
export { Classes, Replication, Rollback, type Pass } from './contracts/transfer.js';
export type { KeyProvider, StoredKey } from './contracts/key-provider.js';
export {
  NodeInventory,
  type Initiator,
  type NodeIdentity,
  type NodeLocation,
  type NodeReport,
  type PoolReport,
} from './contracts/node-inventory.js';
export type {
  ChapAccount,
  DiskIdentity,
  IscsiDisk,
  NvmeDisk,
  PluggedDisk,
  RemoteDisk,
} from './contracts/remote-disk.js';
export type {
  RemoteCloning,
  RemoteSnapshot,
  RemoteSnapshots,
  RemoteVolume,
  RemoteVolumes,
} from './contracts/remote.js';
export type { AgentHalf, Cluster, LeaderHalf, Member, Service } from './contracts/service.js';
export type { Json, Query } from './contracts/store.js';
export { Supervisor, type BackgroundTask } from './contracts/supervisor.js';
export type { Token } from './contracts/token.js';
export type { BackendTraits } from './contracts/traits.js';
export {
  MAX_REF_LENGTH,
  VolumeManager,
  type Access,
  type AttachmentFault,
  type Attributes,
  type Claim,
  type ClientId,
  type Labels,
  type Plan,
  type Ref,
  type Source,
  type Topology,
  type Traits,
  type Volume,
  type VolumeSpec,
} from './contracts/volume-manager.js';

// The host, for injection.
export { BlockDevices, type BlockDevice } from './host/block-devices.js';
export { Connectors } from './host/connectors/connectors.js';
export { CommandFailed, Executor, type Command, type RunOptions, type RunResult } from './host/executor.js';
export type { GrowthContext } from './host/ext.js';
export { tryLock } from './host/file-lock.js';
export { Filesystems } from './host/filesystems.js';
export { Freezer } from './host/freezer.js';
export { Helpers, type HelperOptions } from './host/helpers.js';
export { holdersOf, type DeviceHolder } from './host/holders.js';
export { LoopDevices, backingFileOf, type LoopOptions } from './host/loop-devices.js';
export { Machine, type Role } from './host/machine.js';
export { MountTable, type Mount, type MountEntry } from './host/mount-table.js';
export { Mounter } from './host/mounter.js';
export { TemporaryMounts, type TemporaryMount } from './host/temporary-mounts.js';
export type { Amount } from './host/usage.js';

// Names that have an entry of their own.
export {
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  NODE_KEY,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  diagnoseBackend,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  loadBackend,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  replace,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  startEngine,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Abilities,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type AccessMode,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type BackendOptions,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Caller,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type ClassParameters,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Controller,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type CreateVolumeRequest,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Disk,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Engine,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type EngineOptions,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type EventMap,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Events,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type FailoverEvent,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type HandleRequest,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Health,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Hold,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type HoldEvent,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type HoldFilter,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Holder,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type HoldingPod,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Holds,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type MountRequest,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Mounts,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type NodeInfo,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Nodes,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type OperationEvent,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type OperationStatus,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Pod,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type PublishRequest,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Replacement,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type SizeRange,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type SnapshotInfo,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type StageRequest,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type Usage,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type VolumeInfo,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type VolumeOrigin,
  /** @deprecated Import it from `@hawser/sdk/engine`. */
  type VolumeStats,
} from './engine/index.js';
export {
  /** @deprecated Import it from `@hawser/sdk/store`. */
  runLeadership,
  /** @deprecated Import it from `@hawser/sdk/store`. */
  type Candidacy,
  /** @deprecated Import it from `@hawser/sdk/store`. */
  type Collection,
  /** @deprecated Import it from `@hawser/sdk/store`. */
  type Entry,
  /** @deprecated Import it from `@hawser/sdk/store`. */
  type LeaseTerms,
  /** @deprecated Import it from `@hawser/sdk/store`. */
  type Store,
  /** @deprecated Import it from `@hawser/sdk/store`. */
  type StoredValue,
  /** @deprecated Import it from `@hawser/sdk/store`. */
  type Write,
} from './store/index.js';
export {
  /** @deprecated Import it from `@hawser/sdk/util`. */
  abortable,
  /** @deprecated Import it from `@hawser/sdk/util`. */
  backOff,
  /** @deprecated Import it from `@hawser/sdk/util`. */
  cleanUp,
  /** @deprecated Import it from `@hawser/sdk/util`. */
  digest,
  /** @deprecated Import it from `@hawser/sdk/util`. */
  sleep,
  /** @deprecated Import it from `@hawser/sdk/util`. */
  waitUntil,
  /** @deprecated Import it from `@hawser/sdk/util`. */
  withTimeout,
} from './util/index.js';
// eslint-disable-next-line @typescript-eslint/no-deprecated
export { Gate } from './util/semaphore.js';
