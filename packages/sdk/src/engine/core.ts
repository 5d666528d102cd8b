import type { Parts } from '../backend/parts.js';
import type { JobRunner } from '../contracts/job-runner.js';
import type { Store } from '../contracts/store.js';
import type { Supervisor } from '../contracts/supervisor.js';
import type { Events } from '../events.js';
import type { Executor } from '../host/executor.js';
import type { Machine } from '../host/machine.js';
import type { Fencing } from '../ledger/fencing.js';
import type { Ledger } from '../ledger/ledger.js';
import type { Logger } from '../log.js';
import type { NodeInfo } from './api.js';
import type { VolumeKeys } from './encryption/keys.js';
import type { JobTracker } from './jobs/tracker.js';
import type { NodeWork } from './node/work.js';
import type { OperationRunner } from './operations/runner.js';
import type { Catalog } from './volumes/catalog.js';
import type { Inventory } from './volumes/inventory.js';

/** What every part of the engine works with. */
export interface Core {
  readonly backend: Parts;
  readonly machine: Machine;
  readonly catalog: Catalog;
  readonly inventory: Inventory;
  readonly store: Store;
  readonly ledger: Ledger;
  readonly fencing: Fencing;
  readonly keys: VolumeKeys;
  readonly operations: OperationRunner;
  readonly jobs: JobTracker;
  /** The tracker, with any wrappers. */
  readonly jobRunner: JobRunner;
  readonly supervisor: Supervisor;
  readonly executor: Executor;
  readonly events: Events;
  readonly log: Logger;
}

/** What the controller's operations work with. */
export interface ControllerCore extends Core {
  /** The way to a node's attachments, be it this process or another. */
  readonly onNode: (node: string) => NodeWork;
  /** The nodes that are heard from. It is empty with the embedded store. */
  readonly liveNodes: () => readonly NodeInfo[];
}
