import type { Call } from '../../contracts/call.js';
import { notFound } from '../../engine/volumes/catalog.js';
import { type Address, homeOf } from '../../engine/volumes/handle.js';
import { Unavailable } from '../../errors.js';
import type { Core } from '../../engine/core.js';
import type { Membership } from '../membership.js';
import { type Claimant, type FormerOwner, newOwner } from './moved-pools.js';
import type { Placer } from './scheduler.js';
import type { Send } from '../remote.js';

/** Finds the node that has a volume or a snapshot. */
export class Owners {
  constructor(
    private readonly context: Core,
    private readonly membership: Membership,
    private readonly placer: Placer,
  ) {}

  /** The node that it was made on, unless its pool has since been carried to another. */
  async of(handle: string, kind: Address['kind'], send: Send, call: Call): Promise<string> {
    const { context, membership, placer } = this;
    const { home, ref } =
      context.catalog.address(handle, kind) ?? notFound(kind === 'volume' ? 'Volume' : 'Snapshot', handle);
    const placed = await placer.find(handle, call);
    const isLast = (node: string): boolean => (placed ? node === placed.node : homeOf(node) === home);
    const member = (): string | undefined => membership.members().find(({ node }) => isLast(node))?.node;
    if (member() === undefined) await membership.catchUp(call.signal);
    const last = placed?.node ?? member();
    const record = last === undefined ? undefined : membership.record(last);
    const live = membership.live();
    const ask = (node: string): Promise<'has' | 'lacks' | 'failed'> =>
      send(node, 'has', { handle }).then(
        (has) => (has ? 'has' : 'lacks'),
        () => 'failed',
      );
    let state: FormerOwner['state'] = record ? 'silent' : 'left';
    if (record && live.includes(record)) {
      const answer = await ask(record.name);
      if (answer === 'has') return record.name;
      state = answer === 'failed' ? answer : placed && !placed.deleting ? 'lost' : 'deleted';
    }

    const others = live.filter((node) => node !== record);
    const answers = await Promise.all(others.map(({ name }) => ask(name)));
    const claimants = others.filter((_, at) => answers[at] === 'has').map(({ name, pools }) => ({ node: name, pools }));
    const moved =
      newOwner(ref, { state, pools: record?.pools ?? [], poolId: placed?.poolId }, claimants) ??
      (kind === 'snapshot' && !placed ? await this.besideItsVolume(handle, claimants, send, call) : undefined);
    if (moved !== undefined) {
      await placer.amend(handle, { node: moved }, call);
      return moved;
    }
    const copies = claimants.map(({ node }) => node).join(' and ');
    if (copies && state === 'lost') {
      throw new Unavailable(
        `Node ${last ?? ''} no longer has ${handle}. What node ${copies} has under that handle is in another pool, so it ` +
          'is taken for a replica and left alone. Bring the pool back, or remove the replica.',
      );
    }
    if (state === 'lost' && placed?.poolId !== undefined && !record?.pools.some(({ id }) => id === placed.poolId)) {
      // A data folder whose disk is not mounted looks like a pool that is empty.
      throw new Unavailable(`Node ${last ?? ''} does not have the pool that ${handle} was made in. Bring that back.`);
    }
    // If it cannot say, the operation itself brings that error back.
    if (record) return record.name;
    // Not NotFound: a deletion would then count as done, and its node may only be away.
    const rest = copies ? `nodes ${copies} each have a copy of it. Remove all but one` : 'no other one has it';
    throw new Unavailable(`The node of ${handle} is not in the cluster, and ${rest}.`);
  }

  /** The first release kept no record of snapshots. One of those has moved if its volume has. */
  private async besideItsVolume(
    handle: string,
    claimants: readonly Claimant[],
    send: Send,
    call: Call,
  ): Promise<string | undefined> {
    const [first] = claimants;
    if (!first) return undefined;
    const { volume } = await send(first.node, 'getSnapshot', { handle });
    const owner = await this.of(volume, 'volume', send, call);
    return claimants.find(({ node }) => node === owner)?.node;
  }
}
