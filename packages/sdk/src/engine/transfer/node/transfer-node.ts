import type { Channels } from '../../../cluster/channels.js';
import type { NodeCore } from '../../node/node-core.js';
import type { Operation } from '../../operations/operation.js';

/** What a node's part in a transfer works with. */
export interface TransferNode extends NodeCore {
  readonly channels: Channels;
  /** Of what is being sent, by channel. */
  readonly sending: Map<string, { done: number; total: number }>;
}

export type Step<Request, Result> = (node: TransferNode, request: Request, operation: Operation) => Promise<Result>;

/** Runs `work` with an operation whose `progress` the controller can ask for. */
export function reportingProgress<T>(
  { sending }: TransferNode,
  channel: string,
  operation: Operation,
  work: () => Promise<T>,
): Promise<T> {
  const { log, secrets, signal, step } = operation;
  const progress = (done: number, total: number): void => void sending.set(channel, { done, total });
  return operation.asJob({ log, secrets, signal, step, progress }, work).finally(() => sending.delete(channel));
}
