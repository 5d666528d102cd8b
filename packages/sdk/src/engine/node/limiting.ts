import type { Caller } from '../api.js';
import { KernelView } from './kernel-view.js';
import { type NodeCore, volumeLock } from './node-core.js';
import type { Held } from './work.js';

/** Gives an attachment the limits that its hold has, or else its record. One that has ended needs none. */
export function refreshLimits(node: NodeCore, { key, token }: Held, caller: Caller): Promise<{ unenforced?: string }> {
  const { journal, ledger, limiter, operations } = node;
  // The request is never the same, since one that joined an earlier one could miss the latest limits.
  const spec = { name: 'limit', subject: key, locks: volumeLock(key), request: performance.now() };
  return operations.run(spec, caller, async (operation) => {
    let record = journal.get(key);
    if (record?.holder.token !== token || record.phase !== 'ready') return {};
    const limits = (await ledger.holder(key, token, operation))?.limits;
    if (limits) record = await journal.save({ ...record, limits });
    if (await new KernelView(node, record).hasOwnDevice()) await limiter.apply(record, operation);
    return { unenforced: limiter.problemOf(record) };
  });
}
