import { withTimeout } from '@hawser/sdk/util';
import { type ProbeTarget, type Prober, type Reply, type Witness, agentOf } from './prober.js';

/** More would add little, and each is asked again and again while a node is silent. */
export const WITNESSES = 3;

/** A witness takes `PROBE_MS` itself if a target is silent. */
const ASK_MS = 1500;

/** What the witnesses say of one node. */
export interface Testimony {
  /** The reply that each got from it. */
  readonly replies: readonly Reply[];
  /** Whether most of them answered, and all of those reach each other. If not, their silence proves nothing. */
  readonly isSound: boolean;
}

/** Has the witnesses probe the target, and each other. */
export async function hearWitnesses(
  prober: Prober,
  witnesses: readonly Witness[],
  target: ProbeTarget,
  signal: AbortSignal,
): Promise<Testimony> {
  const targets = [target, ...witnesses.map(agentOf)];
  const answers = await withTimeout(ASK_MS, signal, (limit) =>
    Promise.all(witnesses.map((witness) => prober.ask(witness, targets, limit).catch(() => undefined))),
  );
  const given = answers.filter((answer) => answer !== undefined);
  const reachesTheRest = (answer: Reply[]): boolean =>
    answers.every((other, index) => !other || answer[index + 1] === 'connected');
  return {
    replies: given.flatMap(([reply]) => reply ?? []),
    isSound: given.length * 2 > witnesses.length && given.every(reachesTheRest),
  };
}
