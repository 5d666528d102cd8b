import { looksLikeHandle } from '@hawser/sdk/engine';
import type { FailoverContext } from './context.js';
import type { KeyedHolder } from './plan.js';

/** Long enough for a storage system to elect a new leader. A fence that takes longer is started again. */
const FENCE_MS = 30_000;

/** Takes a volume from its holder. The engine emits an event for each step, and for a failure. */
export async function fence(
  { engine, orchestrator }: FailoverContext,
  holder: KeyedHolder,
  reason: string,
  signal: AbortSignal,
): Promise<void> {
  await engine.holds.revoke({ key: holder.key, token: holder.token, reason }, { signal, timeoutMs: FENCE_MS });
  // An old driver may have VolumeAttachments even if the back end needs none.
  const isAttached = engine.abilities.grants || (engine.takenOver.length > 0 && !looksLikeHandle(holder.handle));
  if (isAttached) await orchestrator.deleteAttachment(holder.node, holder.handle, signal);
}
