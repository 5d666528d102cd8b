import { randomUUID } from 'node:crypto';
import { backgroundCall } from '../contracts/call.js';
import type { Cluster, LeaderHalf } from '../contracts/service.js';
import { callLogger } from '../engine/redaction.js';
import { Loop } from '../loop.js';
import { abortable, withTimeout } from '../time.js';
import type { Asker } from './asker.js';
import type { ClusterContext } from './context.js';
import type { Membership } from './membership.js';

/** The limit for one refresh, which may wait for agents. */
const REFRESH_MS = 10 * 60_000;

/** Stands for a service's lease until the signal aborts, and runs its leader half for as long as it has the lease. */
export function lead(
  context: ClusterContext,
  service: string,
  half: LeaderHalf,
  { membership, asker }: { membership: Membership; asker: Asker },
  stopping: AbortSignal,
): Promise<void> {
  const { machine, store } = context;
  const log = callLogger(context.log, { service }, undefined);
  const cluster: Cluster = {
    members: () => membership.members(),
    ask: (node, work, call) => asker.ask(service, node, work, call),
    assign: (node, wanted, call) => asker.assign(service, node, wanted, call),
  };
  const refresh = (term: AbortSignal): Promise<void> =>
    withTimeout(REFRESH_MS, term, (signal) => half.refresh(cluster, backgroundCall(log, signal)));

  const govern = async (term: AbortSignal): Promise<void> => {
    log.info('This process leads the service.');
    const loop = new Loop(`leading ${service}`, refresh, log, half.intervalMs);
    const trigger = (): void => loop.trigger();
    const stopListening = membership.onChange(trigger);
    const watches = (half.watches ?? []).map((query) => store.watch(query, trigger, term));
    await abortable(Promise.all([membership.ready(), ...watches]), term).catch(() => undefined);
    await loop.run(term).finally(stopListening);
    log.info('This process no longer leads the service.');
  };
  return store.lead(service, `${machine.node}_${randomUUID().slice(0, 8)}`, govern, stopping);
}
