import type { KubeClient, KubeObject, Plain, Resource, Stored } from '@hawser/kube';
import type { V1OwnerReference } from '@kubernetes/client-node';

const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';

export function isDeleting({ metadata }: KubeObject): boolean {
  return metadata?.deletionTimestamp !== undefined;
}

export function ownedBy({ apiVersion, kind, metadata }: Stored<KubeObject>): Plain<V1OwnerReference>[] {
  return [{ apiVersion, kind, name: metadata.name, uid: metadata.uid, controller: true }];
}

/** Adds or removes a finalizer, if needed, and returns the object as it then is. Throws `Conflict` if it has changed since it was read. */
export async function setFinalizer<T extends KubeObject>(
  client: KubeClient,
  resource: Resource<T>,
  object: Stored<T>,
  { name, present }: { readonly name: string; readonly present: boolean },
  signal: AbortSignal,
): Promise<Stored<T>> {
  const { finalizers: now = [], resourceVersion } = object.metadata;
  if (now.includes(name) === present) return object;
  const finalizers = present ? [...now, name] : now.filter((other) => other !== name);
  const { metadata } = await client.patch<KubeObject>(
    resource,
    object.metadata,
    { metadata: { finalizers, resourceVersion } },
    signal,
  );
  return { ...object, metadata };
}

/** Removes those of the finalizers that the object has. Throws `Conflict` if it has changed since it was read. */
export async function removeFinalizers(
  client: KubeClient,
  resource: Resource<KubeObject>,
  { metadata }: Stored<KubeObject>,
  names: readonly string[],
  signal: AbortSignal,
): Promise<void> {
  const { finalizers: now = [], resourceVersion } = metadata;
  const finalizers = now.filter((name) => !names.includes(name));
  if (finalizers.length < now.length)
    await client.patch(resource, metadata, { metadata: { finalizers, resourceVersion } }, signal);
}

/** Whether the object has an annotation whose value does not matter. */
export function isMarked({ metadata }: KubeObject, annotation: string): boolean {
  return annotation in (metadata?.annotations ?? {});
}

/** Adds or removes such an annotation, if needed, and returns the object as it then is. */
export async function setMark(
  client: KubeClient,
  resource: Resource<KubeObject>,
  object: Stored<KubeObject>,
  { name, present }: { readonly name: string; readonly present: boolean },
  signal: AbortSignal,
): Promise<Stored<KubeObject>> {
  if (isMarked(object, name) === present) return object;
  return client.patch(
    resource,
    object.metadata,
    { metadata: { annotations: { [name]: present ? 'yes' : null } } },
    signal,
  );
}

/** For a watch's `trim`. `kubectl apply` keeps a second copy of an object in an annotation. */
export function withoutLastApplied<T extends Stored<KubeObject>>(object: T): T {
  if (!isMarked(object, LAST_APPLIED)) return object;
  const others = Object.entries(object.metadata.annotations ?? {}).filter(([key]) => key !== LAST_APPLIED);
  object.metadata.annotations = Object.fromEntries(others);
  return object;
}
