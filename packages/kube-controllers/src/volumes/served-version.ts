import type { KubeClient, KubeObject, Resource, Stored } from '@hawser/kube';
import { Refused } from '@hawser/sdk';

/** Reads a cluster-wide object in the first of its kind's versions that the cluster serves. Throws `Refused` if it serves none. */
export async function getServed<T extends KubeObject>(
  client: KubeClient,
  versions: readonly Resource<T>[],
  name: string,
  signal: AbortSignal,
): Promise<{ resource: Resource<T>; object: Stored<T> | undefined }> {
  for (const resource of versions) {
    try {
      return { resource, object: await client.get(resource, { name }, signal) };
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
    }
  }
  const tried = versions.map(({ apiVersion }) => apiVersion).join(' or ');
  throw new Refused(`This cluster does not serve ${versions[0]?.kind ?? 'that kind'} in ${tried}.`);
}
