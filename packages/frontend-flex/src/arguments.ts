import { join, resolve } from 'node:path';
import { type Attributes, InvalidArgument, type Secrets, z } from '@hawser/sdk';
import { folderName } from './installation.js';

const KUBELET_PREFIX = 'kubernetes.io/';
const SECRET_PREFIX = `${KUBELET_PREFIX}secret/`;

/** A volume's own options overwrite those that kubelet adds, so the volume's author can forge any of these. */
export interface VolumeOptions {
  readonly handle: string | undefined;
  readonly attributes: Attributes;
  readonly secrets: Secrets;
  readonly fsType: string | undefined;
  readonly readOnly: boolean;
  readonly podName: string | undefined;
  readonly namespace: string | undefined;
}

/** Where a pod's volume goes. Only kubelet chooses the path, so these fields can be trusted. */
export interface MountPoint {
  readonly path: string;
  readonly podUid: string;
  /** The PersistentVolume's name, or an inline volume's. */
  readonly volume: string;
}

export function readOptions(json = ''): VolumeOptions {
  const options = parseObject(json);
  const kubeletOption = (name: string): string | undefined => unlessEmpty(options[KUBELET_PREFIX + name]);
  const access = kubeletOption('readwrite') ?? 'rw';
  if (access !== 'rw' && access !== 'ro')
    throw new InvalidArgument(`The option "${KUBELET_PREFIX}readwrite" must be rw or ro.`);
  const entries = Object.entries(options);
  const isHandle = (key: string): boolean => key.toLowerCase() === 'volumeid';
  return {
    handle: unlessEmpty(entries.find(([key]) => isHandle(key))?.[1]),
    attributes: Object.fromEntries(entries.filter(([key]) => !isHandle(key) && !key.startsWith(KUBELET_PREFIX))),
    secrets: Object.fromEntries(
      entries
        .filter(([key]) => key.startsWith(SECRET_PREFIX))
        .map(([key, value]) => [key.slice(SECRET_PREFIX.length), Buffer.from(value, 'base64').toString()]),
    ),
    fsType: kubeletOption('fsType'),
    readOnly: access === 'ro',
    podName: kubeletOption('pod.name'),
    namespace: kubeletOption('pod.namespace'),
  };
}

export function readMountPoint(given: string | undefined, kubeletDir: string, backend: string): MountPoint {
  const path = given?.startsWith('/') ? resolve(given) : '';
  const [podUid = '', , , volume = ''] = path.split('/').slice(-4);
  const expectedPath = (uid: string, name: string): string =>
    join(resolve(kubeletDir), 'pods', uid, 'volumes', folderName(backend), name);
  if (path === expectedPath(podUid, volume)) return { path, podUid, volume };
  throw new InvalidArgument(
    `"${given ?? ''}" is not where kubelet keeps this driver's volumes, ${expectedPath('UID', 'NAME')}. ` +
      'If kubelet has another root folder, give it to Hawser as --kubelet-dir.',
  );
}

export function readSize(text = ''): number {
  if (!/^[1-9]\d{0,15}$/.test(text)) throw new InvalidArgument('The new size must be a number of bytes.');
  return Number(text);
}

function parseObject(json: string): Record<string, string> {
  try {
    return z.record(z.string(), z.string()).parse(JSON.parse(json));
  } catch {
    // The parser's own message quotes the text, which may hold a secret.
    throw new InvalidArgument("The volume's options are not a JSON object of strings, as kubelet sends them.");
  }
}

function unlessEmpty(text: string | undefined): string | undefined {
  return text === '' ? undefined : text;
}
