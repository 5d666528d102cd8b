import type { Parts } from '../backend/parts.js';
import type { Machine } from '../host/machine.js';
import type { Fencing } from '../ledger/fencing.js';
import type { Ledger } from '../ledger/ledger.js';
import type { Logger } from '../log.js';
import type { Catalog } from './catalog.js';
import type { Inventory } from './inventory.js';
import type { Operations } from './operations.js';

/** What the controller's half of the engine and the node's have in common. */
export interface Core {
  readonly backend: Parts;
  readonly machine: Machine;
  readonly catalog: Catalog;
  readonly inventory: Inventory;
  readonly ledger: Ledger;
  readonly fencing: Fencing;
  readonly operations: Operations;
  readonly log: Logger;
}
