// Writing a back end.
export { CONFIG, inject, type Class, type Injection, type Token } from './backend/inject.js';
export { defineBackend, type Backend, type BackendDefinition } from './backend/define.js';
export { InvalidSetting, parseSettings, type Schema } from './backend/settings.js';
export { formatSize, parseSize } from './backend/size.js';
export { z } from 'zod';
export type * from './contracts/abilities.js';
export { backgroundCall, type Call, type Secrets } from './contracts/call.js';
export type * from './contracts/fencer.js';
export type * from './contracts/node-inventory.js';
export type * from './contracts/service.js';
export * from './contracts/volume-manager.js';
export { fitsHandle } from './engine/handle.js';
export * from './errors.js';
export { Logger, createLogger, type LogFields, type LogLevel } from './log.js';
export { backOff } from './back-off.js';
export { cleanUp } from './clean-up.js';
export { Gate } from './gate.js';
export { abortable, sleep, waitUntil, withTimeout } from './time.js';

// The host, for injection.
export { BlockDevices, type BlockDevice } from './host/block-devices.js';
export { CommandFailed, Executor, type Command, type RunOptions, type RunResult } from './host/executor.js';
export type { GrowthContext } from './host/ext.js';
export { tryLock } from './host/file-lock.js';
export { Filesystems } from './host/filesystems.js';
export { Freezer } from './host/freezer.js';
export { Helpers, type HelperOptions } from './host/helpers.js';
export { LoopDevices, type LoopOptions } from './host/loop-devices.js';
export { Machine, type Role } from './host/machine.js';
export { MountTable, type Mount, type MountEntry } from './host/mount-table.js';
export { Mounter } from './host/mounter.js';
export type { Amount } from './host/usage.js';

// Embedding the engine, and writing a front end or a store.
export { replace, type Replacement } from './backend/container.js';
export { loadBackend } from './backend/load.js';
export type * from './contracts/store.js';
export { runLeadership, type Candidacy, type LeaseTerms } from './store/leadership.js';
export { digest } from './digest.js';
export type * from './engine/api.js';
export type { BackendOptions } from './engine/assembly.js';
export { diagnoseBackend } from './engine/diagnosis.js';
export { startEngine, type Abilities, type Engine, type EngineOptions } from './engine/engine.js';
export { NODE_KEY } from './engine/topology.js';
export type { EventMap, Events, FailoverEvent, HoldEvent, OperationEvent } from './events.js';
export type { Hold, Holder, HoldingPod, Pod } from './ledger/hold.js';
export type { HoldFilter } from './ledger/ledger.js';
export type { AccessMode } from './ledger/modes.js';
