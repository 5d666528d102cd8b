import type { Fencer } from '../contracts/fencer.js';
import { type Holder, type HoldingPod, describePod } from './hold.js';
import { MODES } from './modes.js';

type Reach = Fencer['reach'] | undefined;
type Candidate = Pick<Holder, 'node' | 'mode' | 'handle'>;

/** Why `candidate` may not join these holders, or `undefined` if it may. This is the one-writer rule. */
export function refusalOf(candidate: Candidate, holders: readonly Holder[], reach: Reach): string | undefined {
  const blocker = holders.find((holder) => blocks(holder, candidate, reach));
  return blocker && `Volume ${candidate.handle} ${explain(blocker, candidate, reach)}`;
}

function blocks(holder: Holder, candidate: Candidate, reach: Reach): boolean {
  if (holder.state !== 'held' && reach !== 'client') return true;
  if (holder.mode === 'Delete' || candidate.mode === 'Delete') {
    // Deleting twice is harmless, so a retry need not wait for a controller that died holding the volume.
    return mayWrite(holder) && holder.mode !== candidate.mode;
  }
  // A node has one attachment per volume, and must drop a dead one before it makes another.
  if (holder.node === candidate.node) return holder.detached !== true;
  return mayWrite(holder) && !(holder.mode === candidate.mode && MODES[holder.mode].manyNodes);
}

function mayWrite(holder: Holder): boolean {
  return holder.state !== 'fenced' && holder.detached !== true;
}

function explain(holder: Holder, candidate: Candidate, reach: Reach): string {
  const { node, handle } = holder;
  const fence = `\`hawser volume fence ${handle}\``;
  if (holder.mode === 'Delete') return 'is being deleted. If that was interrupted, delete it again to finish.';
  if (holder.state === 'revoking' && holder.detached !== true) {
    return holder.problem === undefined
      ? `is being taken from node ${node}, and is free once the fence is in place.`
      : `cannot be taken from node ${node}, because the fence failed: ${holder.problem} Fix that, and run ${fence}.`;
  }
  if (holder.state !== 'held') {
    return `was fenced on node ${node}. Stop its pods there: it is free once that node has detached it and is unfenced.`;
  }
  const held = `is held by node ${node} (${[holder.mode, ...holder.pods.map(describePod)].join(', ')}).`;
  if (node === candidate.node && candidate.mode !== 'Delete') {
    return `${held} This node has no record of that attachment, as if its data folder was wiped. Reboot the node to free it.`;
  }
  return `${held} Stop using it there${reach ? `, or if that node is lost, run ${fence}` : ' first'}.`;
}

/** Why `holder` may not have these pods, where only one of the nodes that share a volume may write. */
export function secondWriter(
  holder: Holder,
  pods: readonly HoldingPod[],
  others: readonly Holder[],
): string | undefined {
  if (holder.mode !== 'ReadManyWriteOnce' || pods.every((pod) => pod.readOnly)) return undefined;
  const writer = others.find((other) => mayWrite(other) && other.pods.some((pod) => !pod.readOnly));
  return (
    writer && `Volume ${holder.handle} has its one writer on node ${writer.node}. Stop that, or mount it read-only.`
  );
}
