import { Refused } from '../../errors.js';
import type { AttachmentRecord } from './record.js';

/**
 * A node's own volumes are in the ledger under its name. With another name it would not see their holds, and would
 * attach them a second time. A container that lacks the host's name gets a new one whenever it is replaced.
 */
export function refuseOtherName(inThisBoot: readonly AttachmentRecord[], node: string): void {
  const holders = inThisBoot.filter(({ phase }) => phase !== 'detached').map(({ holder }) => holder);
  const [holder] = holders;
  // The first release could leave attachments under two names. Either name must start, so that they can be unmounted.
  if (!holder || holders.some((one) => one.node === node)) return;
  throw new Refused(
    `Volume ${holder.handle} is attached here under the node name ${holder.node}, so Hawser does not start as ${node}. ` +
      `Start it with --node-id ${holder.node}. To change the name, unmount all volumes first.`,
  );
}
