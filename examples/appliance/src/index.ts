import { defineRemoteBackend } from '@hawser/sdk';
import { config } from './api.js';
import { Appliance, GIB } from './appliance.js';

export default defineRemoteBackend({
  name: 'acme',
  config,
  traits: {
    sizeStep: GIB, // The engine rounds sizes up.
    assignedIds: true, // The appliance chooses the refs.
    snapshotsGoWithVolume: true, // The engine deletes no volume that has snapshots.
    volumesPerNode: 16, // Kubernetes schedules by it.
    unknownCapacity: true, // The appliance reports no free space.
    labels: 'store', // The appliance has no tags.
    credentials: 'controller', // Nodes never call the API.
    connectors: ['iscsi'], // `attach` only says where the volume is.
  },
  volumes: Appliance,
  snapshots: Appliance,
  expansion: Appliance,
  grants: Appliance,
  fencer: Appliance,
  inventory: Appliance,
});
