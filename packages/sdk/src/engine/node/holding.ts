import type { Call } from '../../contracts/call.js';
import type { Source } from '../../contracts/volume-manager.js';
import { HawserError } from '../../errors.js';
import type { Holder } from '../../ledger/hold.js';
import type { AccessMode } from '../../ledger/modes.js';
import type { ResolvedVolume } from '../volumes/catalog.js';
import type { NodeCore } from './node-core.js';
import { type AttachmentRecord, RECORD_VERSION } from './record.js';

// The steps that attaching a volume and recovering one have in common.

/** The record of an attachment that is about to begin. */
export function newRecord(
  { machine, journal }: NodeCore,
  found: ResolvedVolume,
  mode: AccessMode,
  failover: Holder['failover'],
): AttachmentRecord {
  return {
    version: RECORD_VERSION,
    key: found.key,
    holder: {
      token: journal.newToken(),
      node: machine.node,
      bootId: machine.bootId,
      handle: found.handle,
      ref: found.volume.ref,
      mode,
      failover: found.metadata?.failover === 'auto' ? 'auto' : failover,
      state: 'held',
      ...(found.volume.kind === 'block' && { readLimits: true }),
      pods: [],
      since: new Date().toISOString(),
    },
    phase: 'attaching',
    layers: [],
    onePod: found.metadata?.pods === 'one',
    pool: found.volume.pool,
    ...(found.metadata?.takenOver && !found.isStatic && { takenOver: true }),
    trimMs: found.metadata?.trimMs,
    limits: found.metadata?.limits,
    stages: [],
    targets: [],
  };
}

/** A hold from before this node's last boot has no attachment left, and is released first. */
export async function takeHold(
  { ledger, fencing }: NodeCore,
  { key, holder }: AttachmentRecord,
  call: Call,
): Promise<void> {
  try {
    await ledger.take(key, holder, call);
  } catch (error) {
    if (!(error instanceof HawserError) || error.code !== 'InUse') throw error;
    const stale = (await ledger.get(key, call))?.holders.find((other) => isFromEarlierBoot(other, holder));
    if (!stale) throw error;
    await fencing.release(key, stale, call);
    await ledger.take(key, holder, call);
  }
}

export function isFromEarlierBoot(holder: Holder, { node, bootId }: Pick<Holder, 'node' | 'bootId'>): boolean {
  return holder.node === node && holder.bootId !== bootId && holder.mode !== 'Delete';
}

export function identify(
  { backend }: NodeCore,
  { holder }: AttachmentRecord,
  source: Source,
  call: Call,
): Promise<string | undefined> {
  return call.step('identifying the client', async () => backend.fencer?.identify(holder.ref, source, call));
}
