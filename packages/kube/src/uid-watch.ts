import type { Logger } from '@hawser/sdk';
import type { KubeClient, Selector } from './client.js';
import { Reflector } from './reflector.js';
import type { KubeObject, Resource } from './resource.js';

/**
 * Follows which objects exist, for a kind that has too many for a `Watch`. It receives only their metadata, and keeps only
 * their UIDs. It resolves as `Watch.start` does, to a function that tells whether a UID is known. That may lag, and
 * knows none while the watch fails.
 */
export async function watchUids(
  client: KubeClient,
  resource: Resource<KubeObject>,
  options: Selector & { readonly log: Logger },
  signal: AbortSignal,
): Promise<(uid: string) => boolean> {
  let uids = new Set<string>();
  const reflector = new Reflector(
    client,
    resource,
    { ...options, metadataOnly: true },
    {
      async replace(objects) {
        const found = new Set<string>();
        for await (const { metadata } of objects) found.add(metadata.uid);
        uids = found;
      },
      change: ({ metadata }, isGone) => uids[isGone ? 'delete' : 'add'](metadata.uid),
    },
  );
  await reflector.start(signal);
  return (uid) => reflector.isFollowing && uids.has(uid);
}
