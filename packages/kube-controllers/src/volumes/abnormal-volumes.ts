import { type EventSubject, type Watch, WorkQueue } from '@hawser/kube';
import type { Hold, Holder } from '@hawser/sdk/engine';
import { CLAIMS, PODS, type PersistentVolume } from '../kinds.js';
import { handleOf, isServedBy } from '../names.js';
import type { ReconcileContext } from './context.js';

/** The API server forgets an Event after an hour. */
const REMINDER_MS = 10 * 60_000;

/**
 * Shows what a node has found wrong with a volume, such as limits that it cannot enforce, as Events on the claim and on
 * the pods that use it there. The reasons are those of the standard health monitor.
 */
export async function reportAbnormalVolumes(
  { engine, events }: ReconcileContext,
  volumes: Pick<Watch<PersistentVolume>, 'list'>,
  signal: AbortSignal,
): Promise<void> {
  const abnormal = new Map<string, Holder[]>();
  const claimsOf = ({ handle }: Holder): EventSubject[] =>
    volumes
      .list()
      .filter((volume) => isServedBy(engine, volume) && handleOf(volume) === handle)
      .flatMap(({ spec }) => subjectOf(CLAIMS, spec?.claimRef));

  const warn = (key: string): Promise<void> => {
    for (const holder of abnormal.get(key) ?? []) {
      const message = `On node ${holder.node}: ${holder.condition ?? ''}`;
      for (const subject of [...claimsOf(holder), ...holder.pods.flatMap((pod) => subjectOf(PODS, pod))])
        events.record(subject, 'Warning', 'VolumeConditionAbnormal', message);
      queue.addAfter(key, REMINDER_MS);
    }
    return Promise.resolve();
  };
  const queue = new WorkQueue(warn, { name: 'abnormal volumes', log: engine.log });

  const onHold = (key: string, hold: Hold | undefined): void => {
    const held = hold?.holders.filter(({ state }) => state === 'held') ?? [];
    const recovered = held.filter(
      ({ token, condition }) => condition === undefined && abnormal.get(key)?.some((one) => one.token === token),
    );
    for (const holder of recovered)
      for (const claim of claimsOf(holder))
        events.record(claim, 'Normal', 'VolumeConditionNormal', `On node ${holder.node}: The problem has ended.`);
    const troubled = held.filter(({ condition }) => condition !== undefined);
    if (troubled.length === 0) return void abnormal.delete(key);
    abnormal.set(key, troubled);
    queue.add(key);
  };
  await engine.holds.watch(onHold, signal);
  await queue.run(signal);
}

/** A PV may have no claim, and a mount by hand has no pod. */
function subjectOf(
  { apiVersion, kind }: Omit<EventSubject, 'metadata'>,
  { name, namespace, uid }: Partial<EventSubject['metadata']> = {},
): EventSubject[] {
  return name && namespace ? [{ apiVersion, kind, metadata: { name, namespace, uid } }] : [];
}
