import type { KubeClient, Plain, Resource } from '@hawser/kube';
import type { V1PersistentVolume, V1PersistentVolumeClaim, V1Pod, V1Volume } from '@kubernetes/client-node';
import type { PodVolume } from './orchestrator.js';

const CLAIMS: Resource<Plain<V1PersistentVolumeClaim>> = {
  apiVersion: 'v1',
  kind: 'PersistentVolumeClaim',
  plural: 'persistentvolumeclaims',
};
const VOLUMES: Resource<Plain<V1PersistentVolume>> = {
  apiVersion: 'v1',
  kind: 'PersistentVolume',
  plural: 'persistentvolumes',
};

/** Kinds of volume that die with the pod, or that it cannot write to. Any kind that is not known here may hold data. */
const STATELESS = ['emptyDir', 'configMap', 'secret', 'projected', 'downwardAPI', 'image', 'gitRepo'] as const;

type Options = Readonly<Record<string, string>>;

interface Source {
  readonly csi?: { readonly driver: string; readonly volumeHandle?: string; readonly volumeAttributes?: Options };
  readonly flexVolume?: { readonly driver: string; readonly options?: Options };
}

/** Follows a pod's claims to their volumes. A class says nothing: it may have changed, and no node has checked it. */
export async function volumesOf(
  client: Pick<KubeClient, 'get'>,
  backend: string,
  pod: Plain<V1Pod>,
  signal: AbortSignal,
): Promise<PodVolume[]> {
  const { name: podName = '', namespace } = pod.metadata ?? {};
  const resolve = async (volume: Plain<V1Volume>): Promise<PodVolume> => {
    const { name, ephemeral, persistentVolumeClaim } = volume;
    const claimName = ephemeral ? `${podName}-${name}` : persistentVolumeClaim?.claimName;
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

function describe(name: string, { csi, flexVolume }: Source, backend: string): PodVolume {
  const owner = (/^(.+)\.hawser\.dev$/.exec(csi?.driver ?? '') ??
    /^hawser\.dev\/(.+)$/.exec(flexVolume?.driver ?? ''))?.[1];
  if (owner === undefined) return { name, driver: 'foreign', auto: false };
  return {
    name,
    driver: owner === backend ? 'own' : 'sibling',
    handle: csi?.volumeHandle ?? flexVolume?.options?.volumeId,
    auto: Object.entries(csi?.volumeAttributes ?? flexVolume?.options ?? {}).some(
      ([key, value]) => key.toLowerCase() === 'failover' && value.toLowerCase() === 'auto',
    ),
  };
}
