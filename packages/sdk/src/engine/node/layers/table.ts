import { encryptionLayer } from './encryption.js';
import { backendMountLayer, filesystemLayer } from './filesystem.js';
import type { Layer } from './layer.js';
import { rawLayer } from './raw.js';
import { readOnlyViewLayer } from './read-only-view.js';
import type { LayerRecord } from './records.js';
import { sourceLayer } from './source.js';

export const LAYERS: Readonly<Record<LayerRecord['kind'], Layer>> = {
  source: sourceLayer,
  encryption: encryptionLayer,
  'read-only-view': readOnlyViewLayer,
  raw: rawLayer,
  filesystem: filesystemLayer,
  'backend-mount': backendMountLayer,
};
