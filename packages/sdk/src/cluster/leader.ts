import { randomUUID } from 'node:crypto';
import { backgroundCall } from '../contracts/call.js';
import type { Cluster, LeaderHalf } from '../contracts/service.js';
import { callLogger } from '../engine/operations/redaction.js';
import { Loop } from '../util/loop.js';
import { abortable, withTimeout } from '../util/time.js';
import type { TaskClient } from './task-client.js';
import type { Core } from '../engine/core.js';
import type { Membership } from './membership.js';

/** The limit for one refresh, which may wait for agents. */
const REFRESH_MS = 10 * 60_000;

/** Campaigns for a service's lease until the signal aborts, and runs its leader half while it has the lease. */
export function lead(
  core: Core,
  service: string,
  half: LeaderHalf & { onWatched?(): void },
  { membership, tasks }: { membership: Membership; tasks: TaskClient },
  stopping: AbortSignal,
): Promise<void> {
  const { machine, store } = core;
  const log = callLogger(core.log, { service }, undefined);
  const cluster: Cluster = {
    members: () => membership.members(),
    ask: (node, work, call) => tasks.ask(service, node, work, call),
    assign: (node, wanted, call) => tasks.assign(service, node, wanted, call),
  };
  const refresh = (leading: AbortSignal): Promise<void> =>
    withTimeout(REFRESH_MS, leading, (signal) => half.refresh(cluster, backgroundCall(log, signal)));

  const serve = async (leading: AbortSignal): Promise<void> => {
    log.info('This process leads the service.');
    const loop = new Loop({ name: `leading ${service}`, log, intervalMs: half.intervalMs }, refresh);
    const trigger = (): void => loop.trigger();
    const stopListening = membership.onChange(trigger);
    const onWatched = (): void => {
      half.onWatched?.();
      trigger();
    };
    const watches = (half.watches ?? []).map((query) => store.watch(query, onWatched, leading));
    await abortable(Promise.all([membership.ready(), ...watches]), leading).catch(() => undefined);
    await loop.run(leading).finally(stopListening);
    log.info('This process no longer leads the service.');
  };
  return store.lead(service, `${machine.node}_${randomUUID().slice(0, 8)}`, serve, stopping);
}
