import { defineBackend } from '@hawser/sdk';
import { ZfsClasses } from './classes.js';
import { Copies } from './copies.js';
import { ZfsDiagnostics } from './diagnostics.js';
import { ZfsExpansion } from './expansion.js';
import { ZfsFencer } from './fencer.js';
import { ZfsInventory } from './inventory.js';
import { ZfsModification } from './modification.js';
import { mutableParameters, parameters, snapshotParameters } from './parameters.js';
import { ZfsPools } from './pools.js';
import { ZfsReplication } from './replication/replication.js';
import { ZfsRollback } from './rollback.js';
import { ZfsSnapshots } from './snapshots.js';
import { Sweeper } from './sweeper.js';
import { ZfsTakeover } from './takeover.js';
import { ZfsVolumes } from './volumes.js';

/** Datasets and zvols in the OpenZFS pools of one node. */
export default defineBackend({
  name: 'zfs',
  scope: 'node',
  parameters,
  mutableParameters,
  snapshotParameters,
  volumes: ZfsVolumes,
  statics: ZfsVolumes,
  takeover: ZfsTakeover,
  snapshots: ZfsSnapshots,
  cloning: Copies,
  classes: ZfsClasses,
  rollback: ZfsRollback,
  replication: ZfsReplication,
  expansion: ZfsExpansion,
  modification: ZfsModification,
  fencer: ZfsFencer,
  inventory: ZfsInventory,
  capacity: ZfsInventory,
  pools: ZfsPools,
  lifecycle: Sweeper,
  diagnostics: ZfsDiagnostics,
});
