import { defineBackend } from '@hawser/sdk';
import { LocalCopies } from './copies.js';
import { LocalDiagnostics } from './diagnostics.js';
import { LocalPool } from './pool.js';
import { LocalLifecycle } from './lifecycle.js';
import { LocalVolumes, parameters } from './volumes.js';

/** Volumes in a folder of one machine: sparse image files on loop devices, and plain directories. */
export default defineBackend({
  name: 'local',
  scope: 'node',
  parameters,
  volumes: LocalVolumes,
  expansion: LocalVolumes,
  snapshots: LocalCopies,
  cloning: LocalCopies,
  classes: LocalCopies,
  inventory: LocalPool,
  lifecycle: LocalLifecycle,
  diagnostics: LocalDiagnostics,
});
