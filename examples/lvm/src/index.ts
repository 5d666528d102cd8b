import { defineBackend } from '@hawser/sdk';
import { Copies } from './copies.js';
import { Pools } from './pools.js';
import { Volumes, parameters } from './volumes.js';

/** Thin volumes in LVM thin pools. */
export default defineBackend({
  name: 'lvm',
  scope: 'node',
  parameters,
  volumes: Volumes,
  expansion: Volumes,
  snapshots: Copies,
  cloning: Copies,
  classes: Copies,
  inventory: Pools,
});
