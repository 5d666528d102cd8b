import type { KubeClient, KubeObject, Resource, Stored } from '@hawser/kube';
import { HawserError, Unavailable, messageOf, toHawserError } from '@hawser/sdk';
import type { Caller } from '@hawser/sdk/engine';
import { MissingSecret, type SecretRef, annotatedSecret, readSecret } from './secrets.js';

/** Says that the driver's own credentials found what an object stands for. It holds the uid, so that no copy inherits it. */
const FOUND = 'hawser.dev/found-without-secret';

/** The removal of a volume, a snapshot or a grant. */
export interface Removal {
  /** The object that stands for it. */
  readonly resource: Resource<KubeObject>;
  readonly object: Stored<KubeObject>;
  /** The object names its Secret in the annotations `STEM-name` and `STEM-namespace`. */
  readonly secretStem: string;
  /** For an object that lacks those. */
  readonly defaultSecret?: Partial<SecretRef>;
  /** Fails unless the caller's credentials find it. */
  readonly find: (caller: Caller) => Promise<unknown>;
  /** Also succeeds if they do not. */
  readonly remove: (caller: Caller) => Promise<void>;
}

/**
 * Removes with the object's Secret, and returns the object as it then is.
 *
 * A namespace that is being deleted loses its Secrets first, so the driver's own credentials may stand in. But a Secret can
 * choose the account, and in another account a removal finds nothing and succeeds. So they must be seen to find the thing.
 */
export async function removeWithSecret(
  client: KubeClient,
  { resource, object, secretStem, defaultSecret, find, remove }: Removal,
  signal: AbortSignal,
): Promise<Stored<KubeObject>> {
  const ref = annotatedSecret(object, secretStem) ?? defaultSecret;
  const secrets = await readSecret(client, ref, signal).catch((error: unknown) => {
    if (error instanceof MissingSecret) return error;
    throw error;
  });
  if (!(secrets instanceof MissingSecret)) {
    await remove({ secrets, signal });
    return object;
  }

  const gone = `The Secret ${ref?.namespace ?? ''}/${ref?.name ?? ''} is gone`;
  const remedy = `Create the Secret again, or name another in the annotations ${secretStem}-name and -namespace.`;
  const { uid, resourceVersion, annotations } = object.metadata;
  let marked = object;
  if (annotations?.[FOUND] !== uid) {
    await find({ signal }).catch((cause: unknown) => {
      const byHand = `If nothing is left to remove, delete this ${resource.kind} and remove its finalizers.`;
      const message = `${gone}, and the driver's own credentials did not find what is to be removed.`;
      throw new Unavailable(`${message} ${remedy} ${byHand} They got: ${messageOf(cause)}`, { cause });
    });
    // Recorded first, since a retry after a removal that worked finds nothing.
    const metadata = { resourceVersion, annotations: { [FOUND]: uid } };
    marked = await client.patch(resource, object.metadata, { metadata }, signal);
  }
  await remove({ signal }).catch((cause: unknown) => {
    const { code, message } = toHawserError(cause);
    const advice = code === 'PermissionDenied' ? ` ${remedy}` : '';
    throw new HawserError(code, `${message} ${gone}, so the driver's own credentials were used.${advice}`, { cause });
  });
  return marked;
}
