// What a StorageBackend passes to its back end: settings, files and a Secret.
import type { KubeClient, Plain, Stored } from '@hawser/kube';
import { CONFIG_MAPS, type Role } from '@hawser/kube-controllers/internal';
import { AlreadyExists, InvalidArgument } from '@hawser/sdk';
import type { V1Volume, V1VolumeMount } from '@kubernetes/client-node';
import { BACKEND_DEFAULTS } from './backend-defaults.js';
import type { BackendFile, StorageBackend } from './kinds.js';

export type MountedVolume = readonly [Plain<V1Volume>, Omit<Plain<V1VolumeMount>, 'name'>];
export type Config = readonly (readonly [key: string, value: string])[];

type Backend = Stored<StorageBackend>;

export const CONFIG_DIR = '/etc/hawser';
const SECRET_DIR = `${CONFIG_DIR}/secret`;
export const SECRET_MODE = 0o440;

/** The back end's settings: the paths of its mounted files, and `spec.config`, which overrides them. */
export function configOf(backend: Backend, role: Role): Config {
  const given = Object.entries(backend.spec.config ?? {}).map(([key, value]) => {
    if (/^[\w.-]+$/.test(key) && (typeof value === 'string' || typeof value === 'number' || typeof value === 'boolean'))
      return [key, String(value)] as const;
    throw new InvalidArgument(`The config entry "${key}" must have a plain name, and text, a number or a boolean.`);
  });
  const isGiven = (key: string): boolean => given.some(([other]) => other.toLowerCase() === key.toLowerCase());
  return [...pathSettings(backend, role).filter(([key]) => !isGiven(key)), ...given];
}

/** ConfigMaps and Secrets are mounted whole, and not by `subPath`, so that kubelet passes changes on to running pods. */
export function configVolumes(backend: Backend, role: Role): MountedVolume[] {
  const secretName = secretOf(backend, role);
  const { files, folder } = filesOf(backend);
  const secrets = namesIn(files, 'secret');
  const sources = [
    ...namesIn(files, 'configMap').map((name) => ({ configMap: { name } })),
    ...secrets.map((name) => ({ secret: { name } })),
  ];
  const volumes: MountedVolume[] = [];
  if (sources.length > 0) {
    const projected = { sources, ...(secrets.length > 0 && { defaultMode: SECRET_MODE }) };
    volumes.push([{ name: folder, projected }, { mountPath: `${CONFIG_DIR}/${folder}` }]);
  }
  if (secretName !== undefined)
    volumes.push([{ name: 'secret', secret: { secretName, defaultMode: SECRET_MODE } }, { mountPath: SECRET_DIR }]);
  return volumes;
}

/** Creates the missing ConfigMaps that have an `initialContent`. They get no owner, so they outlive the StorageBackend. */
export async function createInitialFiles(
  client: KubeClient,
  backend: Backend,
  namespace: string,
  signal: AbortSignal,
): Promise<void> {
  const files = filesOf(backend).files.filter(({ initialContent }) => initialContent !== undefined);
  for (const name of namesIn(files, 'configMap')) {
    const own = files.filter(({ configMap }) => configMap === name);
    const data = Object.fromEntries(own.map(({ key, initialContent = '' }) => [key, initialContent]));
    try {
      await client.create(CONFIG_MAPS, { metadata: { name, namespace }, data }, signal);
    } catch (error) {
      if (!(error instanceof AlreadyExists)) throw error;
    }
  }
}

function secretOf({ spec }: Backend, role: Role): string | undefined {
  return spec[`${role}SecretName`] ?? spec.secretName;
}

function filesOf({ metadata, spec }: Backend): { files: readonly BackendFile[]; folder: string } {
  const defaults = BACKEND_DEFAULTS.get(metadata.name);
  if (!spec.files && defaults) return { files: defaults.files, folder: defaults.filesFolder };
  return { files: spec.files ?? [], folder: 'files' };
}

function namesIn(files: readonly BackendFile[], kind: 'configMap' | 'secret'): string[] {
  return [...new Set(files.flatMap((file) => file[kind] ?? []))];
}

function pathSettings(backend: Backend, role: Role): Config {
  const { files, folder } = filesOf(backend);
  const paths = new Map<string, Config[number]>();
  for (const { setting, key } of files) {
    if (setting === undefined) continue;
    if (paths.has(setting.toLowerCase()))
      throw new InvalidArgument(`Two entries of spec.files have the setting "${setting}". Remove it from one.`);
    paths.set(setting.toLowerCase(), [setting, `${CONFIG_DIR}/${folder}/${key}`]);
  }
  const secretDir = secretOf(backend, role) && BACKEND_DEFAULTS.get(backend.metadata.name)?.secretDirSetting;
  if (secretDir && !paths.has(secretDir.toLowerCase())) paths.set(secretDir.toLowerCase(), [secretDir, SECRET_DIR]);
  return [...paths.values()];
}
