import type { Store } from '../contracts/store.js';

/** Resolves if the store answers a read that any role has the right to make. It changes nothing. */
export async function pingStore(store: Store, signal: AbortSignal): Promise<void> {
  await store.get('nodes', 'ping', signal);
}
