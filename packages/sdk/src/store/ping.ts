import type { Store } from '../contracts/store.js';

const upUntil = new WeakMap<Store, number>();

/** Lets an answer stand in for pings for a while. Every node's readiness probe would otherwise cost the store a request. */
export function noteAnswer(store: Store, validMs: number): void {
  upUntil.set(store, performance.now() + validMs);
}

/**
 * Resolves if the store answers a read that any role has the right to make, or has just taken this node's heartbeat. It
 * changes nothing.
 */
export async function pingStore(store: Store, signal: AbortSignal): Promise<void> {
  if (performance.now() < (upUntil.get(store) ?? 0)) return;
  await store.get('nodes', 'ping', signal);
}
