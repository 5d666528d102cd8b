import { Refused } from '../../errors.js';
import type { AttachmentRecord } from './record.js';

/**
 * A node's own volumes are in the ledger under its name. With another name it would not see their holds, and would
 * attach them a second time. A container that lacks the host's name gets a new one whenever it is replaced.
 */
export function refuseOtherName(inThisBoot: readonly AttachmentRecord[], node: string): void {
  const holder = inThisBoot.find((record) => record.phase !== 'detached' && record.holder.node !== node)?.holder;
  if (!holder) return;
  throw new Refused(
    `Volume ${holder.handle} is attached here under the node name ${holder.node}, so Hawser does not start as ${node}. ` +
      `Start it with --node-id ${holder.node}. To change the name, unmount all volumes first.`,
  );
}
