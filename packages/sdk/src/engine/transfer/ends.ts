import type { Endpoint } from '../../cluster/channels.js';
import { type Call, withSignal } from '../../contracts/call.js';
import { Unavailable, toHawserError } from '../../errors.js';
import { Loop } from '../../util/loop.js';
import { abortable, sleep, withTimeout } from '../../util/time.js';
import type { VolumeInfo } from '../api.js';
import { nodeFor } from '../controller/upkeep.js';
import type { TransferContext } from './context.js';
import { TRANSFER_WORK_VERSION } from './work.js';

// Bringing the two ends of a transfer together, and keeping an eye on them.

const WATCH_MS = 2000;
const ANSWER_MS = 10_000;

/** An end whose connection has broken waits this long for the other to say why. */
const GRACE_MS = 5000;

/** An older node would overlook a transfer's marks. */
export async function refuseOlderNodes({ membership }: TransferContext, call: Call): Promise<void> {
  await abortable(membership.ready(), call.signal);
  const older = membership.live().find(({ workVersion = 0 }) => workVersion < TRANSFER_WORK_VERSION);
  if (older) throw new Unavailable(`Node ${older.name} runs a Hawser that knows no transfers. Upgrade it.`);
}

export function nodeOf(context: TransferContext, volume: VolumeInfo): string {
  return volume.node ?? nodeFor(context, volume);
}

/** Has a node wait for another node, or else for this process. */
export async function listenFor(
  context: TransferContext,
  node: string,
  peer: string | undefined,
  call: Call,
): Promise<Endpoint> {
  const { channels, machine, membership } = context;
  const isSameProcess = peer === undefined ? node === machine.node && machine.role === 'all' : peer === node;
  const key = peer === undefined ? await channels.publicKey() : membership.record(peer)?.publicKey;
  if (isSameProcess) return context.onNode(node).listen({ peers: [] }, call);
  if (key === undefined) throw new Unavailable(`Node ${peer ?? ''} is not in the cluster.`);
  return withTimeout(3 * ANSWER_MS, call.signal, (signal) =>
    context.onNode(node).listen({ peers: [key] }, withSignal(call, signal)),
  );
}

export interface Ends<T> {
  /** The nodes that take part. */
  readonly nodes: readonly string[];
  /** The node to ask for progress, and about what. */
  readonly sender?: { readonly node: string; readonly via: Endpoint };
  send(call: Call): Promise<unknown>;
  receive(call: Call): Promise<T>;
}

/** Runs both ends. If one fails or its node goes silent, it stops the other, and throws the error that tells the cause. */
export async function runEnds<T>(context: TransferContext, ends: Ends<T>, call: Call): Promise<T> {
  const stop = new AbortController();
  const limited = withSignal(call, AbortSignal.any([call.signal, stop.signal]));
  const failures: unknown[] = [];
  const isCause = (error: unknown): boolean => !['Unavailable', 'Timeout'].includes(toHawserError(error).code);
  const fail = (error: unknown, isUrgent = isCause(error)): void => {
    if (!limited.signal.aborted) failures.push(error);
    const abort = (): void => stop.abort(new Unavailable('The other end of the transfer has stopped.'));
    if (isUrgent) abort();
    else sleep(GRACE_MS, limited.signal).then(abort, () => undefined);
  };
  const loop = new Loop({ name: 'watching a transfer', log: call.log, intervalMs: WATCH_MS }, (signal) =>
    watch(context, ends, withSignal(call, signal), (error) => fail(error, true)),
  );
  sleep(WATCH_MS / 2, limited.signal).then(
    () => loop.run(limited.signal),
    () => undefined,
  );

  const [, received] = await Promise.all([
    ends.send(limited).catch(fail),
    ends.receive(limited).then((result) => ({ result }), fail),
  ]);
  stop.abort();
  call.signal.throwIfAborted();
  if (received && failures.length === 0) return received.result;
  throw failures.find(isCause) ?? failures[0];
}

async function watch(
  { membership, onNode, store }: TransferContext,
  { nodes, sender }: Ends<unknown>,
  call: Call,
  giveUp: (error: Error) => void,
): Promise<void> {
  for (const node of store.shared ? nodes : []) {
    if (!membership.record(node) || (await membership.confirmSilent(node, call.signal))) {
      giveUp(new Unavailable(`Node ${node} has gone silent.`));
      return;
    }
  }
  if (!sender) return;
  const { done, total } = await withTimeout(ANSWER_MS, call.signal, (signal) =>
    onNode(sender.node).progress({ channel: sender.via.channel }, withSignal(call, signal)),
  );
  if (done !== undefined && total !== undefined) call.progress?.(done, total);
}
