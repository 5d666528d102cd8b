import { messageOf, toHawserError } from '@hawser/sdk';
import { type ConditionState, isReady, withConditions } from '../conditions.js';
import { POOLS } from '../kinds.js';
import { isDeleting } from '../metadata.js';
import type { ReconcileContext } from './context.js';

/** Makes a StoragePool's pool, once. If the pool vanishes later, its disks may still hold data, so it is not made again. */
export async function reconcilePool(
  { client, controller, engine }: ReconcileContext,
  name: string,
  signal: AbortSignal,
): Promise<void> {
  const pool = await client.get(POOLS, { name }, signal);
  if (pool?.spec.backend !== engine.name || isReady(pool) || isDeleting(pool)) return;
  const report = async (state: ConditionState): Promise<void> => {
    const status = { conditions: withConditions(pool, { Ready: state }) };
    await client.patchStatus(POOLS, pool.metadata, { metadata: { uid: pool.metadata.uid }, status }, signal);
  };
  const { name: poolName = name, node, devices, parameters } = pool.spec;
  try {
    await controller.createPool({ name: poolName, node, devices, parameters }, { signal });
  } catch (error) {
    await report({ ok: false, reason: toHawserError(error).code, message: messageOf(error) });
    throw error;
  }
  await report({ ok: true, reason: 'Created', message: `The pool ${poolName} exists.` });
}
