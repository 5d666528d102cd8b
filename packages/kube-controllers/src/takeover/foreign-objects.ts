// What the objects of a driver that was taken over say of its volumes and snapshots.
import type { KubeObject, Plain } from '@hawser/kube';
import { InvalidArgument } from '@hawser/sdk';
import { type ForeignRequest, looksLikeHandle } from '@hawser/sdk/engine';
import type { V1NodeSelectorRequirement } from '@kubernetes/client-node';
import type { PersistentVolume, SnapshotContent, StorageClass } from '../kinds.js';
import { PROVISIONER_SECRET } from '../volumes/persistent-volume.js';
import { SNAPSHOTTER_SECRET, type SecretRef, annotatedSecret, secretRef } from '../volumes/secrets.js';

/** On a PV of a driver that was taken over, since its attributes cannot be edited. */
export const FAILOVER = 'hawser.dev/failover';

/** A volume or a snapshot of another driver, and the Secret with which to ask about it. */
export interface ForeignObject {
  readonly request: ForeignRequest;
  readonly secret: SecretRef | undefined;
}

/** The cluster's other objects, as far as they matter here. */
export interface Surroundings {
  /** Only a `node`-scope back end needs them. */
  readonly nodes: readonly KubeObject[];
  readonly classes: readonly StorageClass[];
  readonly volumes: readonly PersistentVolume[];
}

/** Returns `undefined` for a PV that is not CSI's, or has a handle of Hawser's. */
export function foreignVolume(
  volume: PersistentVolume,
  { nodes, classes }: Omit<Surroundings, 'volumes'>,
): ForeignObject | undefined {
  const csi = volume.spec?.csi;
  if (!csi || looksLikeHandle(csi.volumeHandle)) return undefined;
  const { driver, volumeHandle: handle, volumeAttributes: attributes } = csi;
  const [node, failover] = [nodeOf(volume, nodes), failoverOf(volume)];
  return {
    request: { driver, kind: 'volume', handle, attributes, node, failover },
    secret:
      provisionerSecretOf(volume, classes) ??
      [csi.controllerExpandSecretRef, csi.controllerPublishSecretRef, csi.nodeStageSecretRef].map(whole).find(Boolean),
  };
}

/**
 * Returns `undefined` for a content that has no snapshot yet, or has a handle of Hawser's. The request has no attributes and
 * no node if the volume's PV is gone, or if the content does not name its volume.
 */
export function foreignSnapshot(content: SnapshotContent, surroundings: Surroundings): ForeignObject | undefined {
  const { driver, source } = content.spec;
  const handle = content.status?.snapshotHandle ?? source.snapshotHandle;
  if (handle === undefined || looksLikeHandle(handle)) return undefined;
  const volume = volumeWithHandle(surroundings.volumes, driver, source.volumeHandle);
  const origin = volume && foreignVolume(volume, surroundings);
  return {
    request: { driver, kind: 'snapshot', handle, attributes: origin?.request.attributes, node: origin?.request.node },
    secret: annotatedSecret(content, SNAPSHOTTER_SECRET) ?? origin?.secret,
  };
}

export function volumeWithHandle<T extends PersistentVolume>(
  volumes: readonly T[],
  driver: string,
  handle: string | undefined,
): T | undefined {
  return volumes.find(({ spec }) => spec?.csi?.driver === driver && spec.csi.volumeHandle === handle);
}

/** The Secret that the standard provisioner would delete with. Its older releases left no annotations, and go by the class. */
export function provisionerSecretOf(volume: PersistentVolume, classes: readonly StorageClass[]): SecretRef | undefined {
  const { metadata, spec } = volume;
  if (`${PROVISIONER_SECRET}-name` in (metadata?.annotations ?? {})) return annotatedSecret(volume, PROVISIONER_SECRET);
  const { provisioner, parameters = {} } = classes.find((one) => one.metadata?.name === spec?.storageClassName) ?? {};
  if (provisioner === undefined || provisioner !== spec?.csi?.driver) return undefined;
  const { name, namespace } = spec.claimRef ?? {};
  try {
    return secretRef(parameters, 'provisioner', metadata?.name, { metadata: { name, namespace } });
  } catch (error) {
    // The class may have been replaced since, or its template may need a claim that the PV no longer names.
    if (error instanceof InvalidArgument) return undefined;
    throw error;
  }
}

/** Any value but `auto` means manual. */
export function failoverOf({ metadata }: PersistentVolume): 'auto' | 'manual' {
  return metadata?.annotations?.[FAILOVER] === 'auto' ? 'auto' : 'manual';
}

/** Throws for a mistyped value, which would otherwise be found out during an outage. */
export function checkFailoverAnnotation({ metadata }: PersistentVolume): void {
  const value = metadata?.annotations?.[FAILOVER];
  if (value !== undefined && value !== 'auto' && value !== 'manual')
    throw new InvalidArgument(`The annotation ${FAILOVER} is "${value}", so failover is off. Give auto or manual.`);
}

/** The one node that the PV's affinity allows. */
function nodeOf({ spec }: PersistentVolume, nodes: readonly KubeObject[]): string | undefined {
  const terms = spec?.nodeAffinity?.required?.nodeSelectorTerms ?? [];
  const allowed = nodes.filter(({ metadata: { name = '', labels = {} } = {} }) =>
    terms.some(
      ({ matchExpressions = [], matchFields = [] }) =>
        matchExpressions.length + matchFields.length > 0 &&
        matchExpressions.every((wanted) => meets(labels, wanted)) &&
        matchFields.every((wanted) => meets({ 'metadata.name': name }, wanted)),
    ),
  );
  return allowed.length === 1 ? allowed[0]?.metadata?.name : undefined;
}

/** A provisioner writes no operator but `In`. */
function meets(
  labels: Readonly<Record<string, string>>,
  { key, operator, values = [] }: Plain<V1NodeSelectorRequirement>,
): boolean {
  return operator === 'In' && values.some((value) => labels[key] === value);
}

function whole({ name, namespace }: Partial<SecretRef> = {}): SecretRef | undefined {
  return name && namespace ? { name, namespace } : undefined;
}
