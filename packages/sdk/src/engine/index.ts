// `@hawser/sdk/engine`: for a program that embeds the engine, and for a front end.
export { loadKeyProvider } from '../backend/key-providers.js';
export { loadBackend } from '../backend/load.js';
export { replace, wrap, type Replacement, type Resolve, type Wrapper } from '../backend/replacements.js';
export { readNodes } from '../cluster/nodes.js';
export type { KeyProviders } from '../contracts/key-provider.js';
export type { EventMap, Events, FailoverEvent, HoldEvent, OperationEvent } from '../events.js';
export type { IoLimits } from '../host/io-limits.js';
export type { Hold, Holder, HoldingPod, Pod } from '../ledger/hold.js';
export type { HoldFilter } from '../ledger/ledger.js';
export type { AccessMode } from '../ledger/modes.js';
export type {
  Caller,
  ClassParameters,
  CreateVolumeRequest,
  Disk,
  ForeignRequest,
  GroupSnapshotInfo,
  GroupSnapshots,
  HandleRequest,
  Health,
  Holds,
  Job,
  Jobs,
  MountRequest,
  Mounts,
  NodeInfo,
  Nodes,
  OperationStatus,
  ProbeEndpoint,
  PublishRequest,
  SizeRange,
  SnapshotInfo,
  StageRequest,
  Usage,
  VolumeInfo,
  VolumeOrigin,
  VolumeStats,
} from './api.js';
export type { BackendOptions } from './assembly.js';
export { groupSnapshotHandle } from './controller/groups.js';
export type { Controller, VolumeOperations } from './controller/table.js';
export { diagnoseBackend } from './diagnosis.js';
export { driverName } from './driver-name.js';
export type { ImportRequest, Move, MoveOrchestrator, MovePhase, Transfers } from './transfer/api.js';
export type { TransferOptions } from './transfer/context.js';
export type { TransferMark } from './volumes/transfer-mark.js';
export { looksLikeHandle } from './volumes/handle.js';
export { startEngine, type Abilities, type Engine, type EngineOptions } from './engine.js';
export { totalSpace } from './volumes/inventory.js';
export { NODE_KEY } from './volumes/topology.js';
