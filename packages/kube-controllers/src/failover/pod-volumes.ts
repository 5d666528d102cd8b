import type { KubeClient, Plain } from '@hawser/kube';
import { looksLikeHandle } from '@hawser/sdk/engine';
import type { V1Pod, V1Volume } from '@kubernetes/client-node';
import { claimNameOf } from '../claim-users.js';
import { CLAIMS, VOLUMES } from '../kinds.js';
import { type BackendNames, frontEndOf, isDefaultDriverName, isTakenOver } from '../names.js';
import type { PodVolume } from './orchestrator.js';

/** Kinds of volume that end with the pod, or that it cannot write to. Any kind that is not known here may hold data. */
const STATELESS = ['emptyDir', 'configMap', 'secret', 'projected', 'downwardAPI', 'image', 'gitRepo'] as const;

type Options = Readonly<Record<string, string>>;

interface VolumeSource {
  readonly csi?: { readonly driver: string; readonly volumeHandle?: string; readonly volumeAttributes?: Options };
  readonly flexVolume?: { readonly driver: string; readonly options?: Options };
}

/**
 * Follows a pod's claims to their volumes. It ignores their classes, which may have changed and which no node has
 * checked.
 */
export async function volumesOf(
  client: Pick<KubeClient, 'get'>,
  backend: BackendNames,
  pod: Plain<V1Pod>,
  signal: AbortSignal,
): Promise<PodVolume[]> {
  const { namespace } = pod.metadata ?? {};
  const resolve = async (volume: Plain<V1Volume>): Promise<PodVolume> => {
    const { name } = volume;
    const claimName = claimNameOf(pod, volume);
    if (claimName === undefined) return describe(name, volume, backend);
    const bound = (await client.get(CLAIMS, { name: claimName, namespace }, signal))?.spec?.volumeName;
    const spec = bound ? (await client.get(VOLUMES, { name: bound }, signal))?.spec : undefined;
    return describe(name, spec ?? {}, backend);
  };
  return Promise.all((pod.spec?.volumes ?? []).filter((volume) => mayHoldData(volume, pod)).map(resolve));
}

function mayHoldData(volume: Plain<V1Volume>, { spec }: Plain<V1Pod>): boolean {
  if (STATELESS.some((kind) => volume[kind])) return false;
  if (volume.csi) return volume.csi.readOnly !== true;
  if (!volume.hostPath) return true;
  return [...(spec?.containers ?? []), ...(spec?.initContainers ?? [])]
    .flatMap(({ volumeMounts = [] }) => volumeMounts)
    .some(({ name, readOnly }) => name === volume.name && !readOnly);
}

function describe(name: string, { csi, flexVolume }: VolumeSource, backend: BackendNames): PodVolume {
  const handle = csi?.volumeHandle ?? flexVolume?.options?.volumeId;
  // Only its hold knows its policy.
  if (isTakenOver(backend, csi?.driver)) return { name, driver: 'own', handle, auto: false, takenOver: true };
  const isOwn = frontEndOf(backend, csi?.driver ?? flexVolume?.driver) !== undefined;
  // Only the handle shows that a driver with a name of its own is Hawser's. So its static volumes count as foreign.
  const isHawsers =
    isDefaultDriverName(csi?.driver, 'csi') ||
    isDefaultDriverName(flexVolume?.driver, 'flex') ||
    looksLikeHandle(csi?.volumeHandle ?? '');
  if (!isOwn && !isHawsers) return { name, driver: 'foreign', auto: false };
  return {
    name,
    driver: isOwn ? 'own' : 'sibling',
    handle,
    auto: Object.entries(csi?.volumeAttributes ?? flexVolume?.options ?? {}).some(
      ([key, value]) => key.toLowerCase() === 'failover' && value.toLowerCase() === 'auto',
    ),
  };
}
