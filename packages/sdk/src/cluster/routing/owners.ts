import { z } from 'zod';
import { snapshotInfoSchema } from '../../engine/controller/answers.js';
import { type Catalog, notFound } from '../../engine/volumes/catalog.js';
import { type Address, homeOf } from '../../engine/volumes/handle.js';
import { Unavailable, toHawserError } from '../../errors.js';
import type { Membership } from '../membership.js';
import { type Candidate, type FormerOwner, newOwner } from './moved-pools.js';
import type { NodeRpc } from './node-rpc.js';
import type { Placement } from './placement-record.js';
import type { Placements } from './placements.js';

type Kind = Address['kind'];

const NOUNS = { volume: 'Volume', snapshot: 'Snapshot' };

/** What is on record about a volume or a snapshot. `last` is the node that had it, if that is known. */
interface LastKnown {
  readonly ref: string;
  readonly placed: Placement | undefined;
  readonly last: string | undefined;
}

/** Finds the owner of a volume or a snapshot: the node that it was made on, unless its pool was carried to another. */
export class Owners {
  constructor(
    private readonly catalog: Catalog,
    private readonly membership: Membership,
    private readonly placements: Placements,
  ) {}

  async find(handle: string, kind: Kind, rpc: NodeRpc): Promise<string> {
    return this.search(handle, kind, await this.lastKnown(handle, kind, rpc), rpc);
  }

  /** Tries the last known owner first, and searches only if that fails. So `attempt` must fail where the volume is not. */
  async run<T>(handle: string, kind: Kind, rpc: NodeRpc, attempt: (node: string) => Promise<T>): Promise<T> {
    const known = await this.lastKnown(handle, kind, rpc);
    const first = this.membership.live().find(({ name }) => name === known.last)?.name;
    if (first === undefined) return attempt(await this.search(handle, kind, known, rpc));
    return attempt(first).catch(async (error: unknown) => {
      // No time is left for a search, and the error names the step that is stuck.
      if (toHawserError(error).code === 'Timeout') throw error;
      const owner = await this.search(handle, kind, known, rpc);
      if (owner === first) throw error;
      return attempt(owner);
    });
  }

  private async lastKnown(handle: string, kind: Kind, { call }: NodeRpc): Promise<LastKnown> {
    const { catalog, membership, placements } = this;
    if (!catalog.couldName(handle, kind)) notFound(NOUNS[kind], handle);
    // A foreign handle tells neither.
    const { home, ref = '' } = catalog.address(handle, kind) ?? {};
    const placed = await placements.byHandle(handle, call.signal);
    const isLast = (node: string): boolean => (placed ? node === placed.node : homeOf(node) === home);
    const member = (): string | undefined => membership.members().find(({ node }) => isLast(node))?.node;
    if (member() === undefined) await membership.catchUp(call.signal);
    return { ref, placed, last: placed?.node ?? member() };
  }

  private async search(handle: string, kind: Kind, { ref, placed, last }: LastKnown, rpc: NodeRpc): Promise<string> {
    const { membership, placements } = this;
    const record = last === undefined ? undefined : membership.record(last);
    const live = membership.live();
    const ask = (node: string, isByHandle = false): Promise<'has' | 'replica' | 'lacks' | 'failed'> =>
      rpc.send(node, 'has', { handle, kind, isByHandle }, z.boolean().or(z.literal('replica'))).then(
        (has) => (has === 'replica' ? has : has ? 'has' : 'lacks'),
        () => 'failed',
      );
    let state: FormerOwner['state'] = record ? 'silent' : 'left';
    if (record && live.includes(record)) {
      const answer = await ask(record.name, !placed && kind === 'volume');
      if (answer === 'has') return record.name;
      // It was moved, and its placement went when it was deleted there.
      if (answer === 'replica') notFound(NOUNS[kind], handle);
      state = answer === 'failed' ? answer : placed && !placed.deleting ? 'lost' : 'deleted';
    }

    const others = live.filter((node) => node !== record);
    const answers = await Promise.all(others.map(({ name }) => ask(name)));
    const candidates = others
      .filter((_, at) => answers[at] === 'has')
      .map(({ name, pools }) => ({ node: name, pools }));
    const moved =
      newOwner(ref, { state, pools: record?.pools ?? [], poolId: placed?.poolId }, candidates) ??
      (kind === 'snapshot' && !placed ? await this.ownerOfItsVolume(handle, candidates, rpc) : undefined);
    if (moved !== undefined) {
      // An older node does not know the operation, and a pool may be read-only. The volume is to be found all the same.
      if (kind === 'volume') await rpc.send(moved, 'settle', { handle }, z.unknown()).catch(() => undefined);
      await placements.amend(handle, { node: moved }, rpc.call.signal);
      return moved;
    }
    const copies = candidates.map(({ node }) => node).join(' and ');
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
    // If that node could not answer, the operation itself returns its error.
    if (record) return record.name;
    const isAnswered = answers.length > 0 && answers.length === membership.members().length;
    if (ref === '' && !placed && isAnswered && answers.every((answer) => answer === 'lacks'))
      notFound(NOUNS[kind], handle);
    // Not NotFound: a deletion would then count as done, and its node may only be away.
    const rest = copies ? `nodes ${copies} each have a copy of it. Remove all but one` : 'no other one has it';
    throw new Unavailable(`The node of ${handle} is not in the cluster, and ${rest}.`);
  }

  /** The first release recorded no placements for snapshots. One of those has moved if its volume has. */
  private async ownerOfItsVolume(
    handle: string,
    candidates: readonly Candidate[],
    rpc: NodeRpc,
  ): Promise<string | undefined> {
    const [first] = candidates;
    if (!first) return undefined;
    const { volume } = await rpc.send(first.node, 'getSnapshot', { handle }, snapshotInfoSchema);
    const owner = await this.find(volume, 'volume', rpc);
    return candidates.find(({ node }) => node === owner)?.node;
  }
}
