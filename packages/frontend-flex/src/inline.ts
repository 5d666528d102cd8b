import { HawserError, PermissionDenied, toHawserError } from '@hawser/sdk';
import type { Pod } from '@hawser/sdk/engine';

/**
 * Gives the names of the Flex volumes that are written into a pod's own spec, or `undefined` if no pod has that name,
 * namespace and UID. kubelet's call looks the same for those as for a PersistentVolume, so only the API server knows.
 */
export type InlineVolumes = (pod: Required<Pod>, signal: AbortSignal) => Promise<readonly string[] | undefined>;

/** Without this check, anyone who may create a pod could mount any volume whose handle they know. */
export async function refuseInline(
  lookUp: InlineVolumes,
  pod: Pod,
  volume: string,
  signal: AbortSignal,
): Promise<void> {
  const { uid, name, namespace } = pod;
  const inline = await (name && namespace ? lookUp({ uid, name, namespace }, signal) : undefined)?.catch(
    (cause: unknown) => {
      const { code, message } = toHawserError(cause);
      throw new HawserError(code, `The pod could not be read, to check that ${volume} is not inline. ${message}`, {
        cause,
      });
    },
  );
  if (inline && !inline.includes(volume)) return;
  const reason = inline ? "is written into the pod's own spec" : 'is for a pod that the API server does not know';
  throw new PermissionDenied(
    `Volume ${volume} ${reason}, and inline volumes are not allowed. Use a PersistentVolumeClaim, or have the ` +
      'administrator start Hawser with --flex-inline allow.',
  );
}
