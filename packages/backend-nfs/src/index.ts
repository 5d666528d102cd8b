import { defineBackend } from '@hawser/sdk';
import { NfsDiagnostics } from './diagnostics.js';
import { config, parameters } from './settings.js';
import { Shares } from './shares.js';
import { NfsStatics } from './statics.js';
import { NfsVolumes } from './volumes.js';

/** A folder for each volume, on NFS servers that exist already. */
export default defineBackend({
  name: 'nfs',
  scope: 'cluster',
  config,
  parameters,
  volumes: NfsVolumes,
  statics: NfsStatics,
  inventory: Shares,
  capacity: Shares,
  lifecycle: Shares,
  diagnostics: NfsDiagnostics,
});
