import { type Backend, defineBackend } from '@hawser/sdk';
import { CephCsiTakeover } from './ceph-csi/takeover.js';
import { configSchema } from './config.js';
import { CephDiagnostics } from './diagnostics.js';
import { CephFencer } from './fencing/fencer.js';
import { Housekeeping } from './housekeeping.js';
import { CephInventory } from './inventory.js';
import { parametersSchema, snapshotParametersSchema } from './parameters.js';
import { CephPools } from './pools.js';
import { CephSnapshots } from './snapshots.js';
import { CephTransfers } from './transfers.js';
import { CephVolumes } from './volumes.js';

/** RBD images and CephFS subvolumes in an existing Ceph cluster. */
const ceph: Backend = defineBackend({
  name: 'ceph',
  scope: 'cluster',
  config: configSchema,
  parameters: parametersSchema,
  snapshotParameters: snapshotParametersSchema,
  volumes: CephVolumes,
  expansion: CephVolumes,
  statics: CephVolumes,
  snapshots: CephSnapshots,
  cloning: CephSnapshots,
  classes: CephTransfers,
  rollback: CephTransfers,
  fencer: CephFencer,
  inventory: CephInventory,
  capacity: CephInventory,
  pools: CephPools,
  takeover: CephCsiTakeover,
  lifecycle: Housekeeping,
  diagnostics: CephDiagnostics,
});

export default ceph;
