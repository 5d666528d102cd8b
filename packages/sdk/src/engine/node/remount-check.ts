import { type Call, backgroundCall } from '../../contracts/call.js';
import { messageOf } from '../../errors.js';
import { abortable, withTimeout } from '../../util/time.js';
import { findPool } from '../volumes/inventory.js';
import { ANSWER_MS } from './layers/faults.js';
import type { HealthState } from './layers/layer.js';
import type { NodeCore } from './node-core.js';
import type { AttachmentRecord } from './record.js';

/** One report serves all of a node's dead volumes. */
const REPORT_AGE_MS = 5000;

/**
 * Why a new mount of the volume would not work either. An outage or a full pool can be what killed the old one, and its
 * pods are then better left running. It has no secrets, which a volume with `failover: auto` does not need.
 */
export async function findRemountObstacle(
  node: NodeCore,
  record: AttachmentRecord,
  state: HealthState,
  call: Call,
): Promise<string | undefined> {
  const pending = (state.remountCheck ??= withTimeout(ANSWER_MS, undefined, (signal) =>
    askStorage(node, record, backgroundCall(call.log, signal)),
  ).finally(() => (state.remountCheck = undefined)));
  return withTimeout(ANSWER_MS, call.signal, (signal) => abortable(pending, signal)).catch((error: unknown) => {
    call.signal.throwIfAborted();
    return `The storage system could not be asked for it: ${messageOf(error)}`;
  });
}

async function askStorage(
  { backend, inventory }: NodeCore,
  { holder, pool: name }: AttachmentRecord,
  call: Call,
): Promise<string | undefined> {
  // Mounting needs no report, and a node may lack the rights for one. The volume's own lookup shows an outage.
  const report = await inventory.report(call, REPORT_AGE_MS).catch(() => undefined);
  const pool = name === undefined ? undefined : findPool(report?.pools ?? [], name);
  if (pool?.health === 'failed') return pool.problem ?? `Pool ${pool.name} has failed.`;
  const volume = await backend.volumes.get(holder.ref, call);
  return volume ? volume.problem : 'The volume no longer exists.';
}
