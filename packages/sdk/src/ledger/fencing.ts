import type { Call } from '../contracts/call.js';
import type { Fencer } from '../contracts/fencer.js';
import { HawserError, Refused, Unsupported, messageOf, toHawserError } from '../errors.js';
import { cleanUp } from '../util/clean-up.js';
import { type Hold, type Holder, isCutOff } from './hold.js';
import type { Ledger } from './ledger.js';

/** Has the back end set or lift a fence for one holder, on whichever machine can. */
export type FenceRoute = (action: 'fence' | 'unfence', holder: Holder, client: string, call: Call) => Promise<void>;

/** Takes volumes from their holders, and lifts fences. Any process may run any of it, twice, or die halfway. */
export class Fencing {
  /** Replaced on a cluster where each volume can be reached only from its own node. */
  route: FenceRoute = async (action, { ref, token }, client, call) => this.fencer?.[action](ref, client, call, token);

  constructor(
    private readonly ledger: Ledger,
    private readonly fencer: Fencer | undefined,
  ) {}

  /** Marks the hold, so that it can record no client and admit no pod; fences its client; and only then counts it as fenced. */
  async revoke(key: string, token: string, reason: string, call: Call): Promise<void> {
    const { fencer, ledger } = this;
    if (!fencer) {
      throw new Unsupported(
        'This back end cannot fence, so its volumes are never taken from a holder. Unmount it there.',
      );
    }
    const marking = `Revoking the hold: ${reason}`;
    const { before, after: holder } = await ledger.changeHolder(key, token, call, markRevoking, marking);
    if (holder?.state !== 'revoking') return;
    if (before !== holder) ledger.emit('revoking', holder, marking);

    const { client, node } = holder;
    if (client !== undefined) {
      await call
        .step(`fencing ${client}`, () => this.route('fence', holder, client, call))
        .catch((error: unknown) => this.fail(key, holder, error, call));
    }

    const step = client === undefined ? `Node ${node} never got to write.` : `Fenced client ${client} of node ${node}.`;
    const { after } = await ledger.changeHolder(key, token, call, markFenced, step);
    if (after) ledger.emit('fenced', after, step);
    // The holder detached and was removed while the fence was on its way, so no record accounts for that fence.
    else await this.unfence(key, holder, await ledger.get(key, call), call);
  }

  /** Sets a node's fence again, in case something has undone it. Returns whether that node is to stay cut off. */
  async renew(key: string, node: string, call: Call): Promise<boolean> {
    const { ledger } = this;
    const cutOffIn = (hold: Hold | undefined): Holder | undefined =>
      hold?.holders.find((holder) => holder.node === node && isCutOff(holder));
    const holder = cutOffIn(await ledger.get(key, call));
    if (holder?.client === undefined) return holder !== undefined;
    await this.route('fence', holder, holder.client, call);
    const hold = await ledger.get(key, call);
    if (cutOffIn(hold)) return true;
    // It has detached meanwhile, and its fence may have been lifted just before this one landed.
    await this.unfence(key, holder, hold, call);
    return false;
  }

  /** Lifts the fence of a holder that has proved its attachment gone, and removes that holder. */
  async lift(key: string, token: string, call: Call): Promise<void> {
    for (;;) {
      const hold = await this.ledger.get(key, call);
      const holder = hold?.holders.find((candidate) => candidate.token === token);
      if (holder?.detached !== true) return;
      await this.unfence(key, holder, hold, call);
      const step = `Lifted the fence of node ${holder.node}.`;
      // If the state has moved on, a fence landed meanwhile, perhaps after the unfence.
      const remove = (now: Holder): Holder | undefined => (now.state === holder.state ? undefined : now);
      const { before, after } = await this.ledger.changeHolder(key, token, call, remove, step);
      if (before && !after) this.ledger.emit('unfenced', holder, step);
    }
  }

  /** Releases a hold whose attachment is gone. If a fence stays, the record has it, and it is lifted later. */
  async release(key: string, holder: Holder, call: Call): Promise<void> {
    if (!(await this.ledger.release(key, holder, call))) return;
    await this.lift(key, holder.token, call).catch((error: unknown) => {
      call.log.warn('The fence could not be lifted yet.', { handle: holder.handle, error: messageOf(error) });
    });
  }

  /** Leaves the fence up while another holder, which has not detached, is behind the same one. */
  private async unfence(key: string, holder: Holder, hold: Hold | undefined, call: Call): Promise<void> {
    const { client } = holder;
    const { fencer } = this;
    if (!fencer || client === undefined) return;
    const needed = hold?.holders.some(
      (other) =>
        isCutOff(other) && other.client !== undefined && (fencer.reach === 'volume' || other.client === client),
    );
    if (needed) return;
    try {
      await call.step(`unfencing ${client}`, () => this.route('unfence', holder, client, call));
    } finally {
      // A client may have one name for all its attachments, so an unfence that was slow may have lifted a later fence.
      if (fencer.reach === 'client') await cleanUp(call, (late) => this.renew(key, holder.node, late));
    }
  }

  private async fail(key: string, holder: Holder, cause: unknown, call: Call): Promise<never> {
    const { code, message: problem } = toHawserError(cause);
    const message = `Node ${holder.node} could not be fenced, so it keeps volume ${holder.handle}: ${problem}`;
    this.ledger.emit('fence-failed', holder, message);
    const explain = (now: Holder): Holder =>
      now.state === 'revoking' && now.problem !== problem ? { ...now, problem } : now;
    // The fence may have failed by using up the call's time.
    await cleanUp(call, (late) => this.ledger.changeHolder(key, holder.token, late, explain, message), RECORD_MS);
    throw new HawserError(code, message, { cause });
  }
}

const RECORD_MS = 5000;

function markRevoking(holder: Holder): Holder {
  if (holder.mode === 'Delete')
    throw new Refused(`Volume ${holder.handle} is being deleted. Delete it again to finish.`);
  return holder.state === 'held' ? { ...holder, state: 'revoking' } : holder;
}

function markFenced(holder: Holder): Holder {
  return { ...holder, state: 'fenced', problem: undefined };
}
