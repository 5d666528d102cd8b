// The file that lists a driver's key providers, and the files that it names. The operator reads none of them.
import { type MountedVolume, CONFIG_DIR, SECRET_MODE } from './backend-config.js';
import type { StorageBackend } from './kinds.js';

const KEYS_DIR = `${CONFIG_DIR}/keys`;
const DEFAULT_CONFIG_MAP = 'hawser-key-providers';
/** As in ceph-csi's ConfigMap. */
const DEFAULT_KEY = 'config.json';

export function keyProvidersFile({ spec: { keyProviders } }: StorageBackend): string | undefined {
  return keyProviders && `${KEYS_DIR}/${keyProviders.key ?? DEFAULT_KEY}`;
}

export function keyProviderVolumes({ spec: { keyProviders } }: StorageBackend): MountedVolume[] {
  if (!keyProviders) return [];
  const { configMap = DEFAULT_CONFIG_MAP, secret } = keyProviders;
  const sources = [{ configMap: { name: configMap } }, ...(secret === undefined ? [] : [{ secret: { name: secret } }])];
  const projected = { sources, ...(secret !== undefined && { defaultMode: SECRET_MODE }) };
  return [[{ name: 'keys', projected }, { mountPath: KEYS_DIR }]];
}
