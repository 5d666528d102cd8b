import { type EventSubject, type Stored, type Watch, WorkQueue } from '@hawser/kube';
import type { Hold, Holder } from '@hawser/sdk/engine';
import { REMINDER_MS, subjectOf } from '../event-subjects.js';
import { Healer } from '../healing/healer.js';
import { CLAIMS, PODS, type PersistentVolume } from '../kinds.js';
import { handleOf, isServedBy } from '../names.js';
import type { ReconcileContext } from './context.js';
import { indexWatch } from './watch-index.js';

/**
 * Shows what a node has found wrong with a volume, such as limits that it cannot enforce, as Events on the claim and on
 * the pods that use it there. The reasons are those of the standard health monitor. A mount that has died also goes to the healer.
 */
export async function reportAbnormalVolumes(
  context: ReconcileContext,
  volumes: Pick<Watch<PersistentVolume>, 'list' | 'onChange'>,
  signal: AbortSignal,
): Promise<void> {
  const { engine, events } = context;
  const abnormal = new Map<string, Holder[]>();
  const withHandle = indexWatch(volumes, (volume) => (isServedBy(engine, volume) ? handleOf(volume) : undefined));
  const volumesOf = ({ handle }: Holder): Stored<PersistentVolume>[] => [...withHandle(handle)];
  const claimsOf = (holder: Holder): EventSubject[] =>
    volumesOf(holder).flatMap(({ spec }) => subjectOf(CLAIMS, spec?.claimRef));
  const healer = new Healer(context, volumesOf);
  volumes.onChange((_name, volume) => healer.onVolume(volume));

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
    healer.onHold(key, hold);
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
  await Promise.all([queue.run(signal), healer.run(signal)]);
}
