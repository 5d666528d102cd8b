import type { Judge } from './checker.js';
import { type Event, type EventOf, type Span, TORN, ZEROS, indexBy, only, overlap } from './history.js';

/** A freeze lasts 5 s at most, and its guard ends it when the driver has been silent for 15 s. */
export const FROZEN_MS = 20_000;

/** A killed pod's last write to the closed file may not be in the history. */
const RIVAL_MS = 2000;

/** Each volume that was restored from a snapshot, with that snapshot's calls up to the first OK. */
function restoresOf(history: Event[]) {
  const calls = indexBy(only(history, 'call'), ({ rpc, snapshot }) => `${rpc}/${snapshot}`);
  return only(history, 'volume')
    .filter(({ from }) => from?.snapshot)
    .map(({ volume, from }) => {
      const tries = calls(`CreateSnapshot/${from.snapshot}`);
      const { group, frozen, start } = tries[0];
      return { volume, origin: from.volume, group, frozen, start, end: tries.find(({ ok }) => ok)?.end ?? Infinity };
    });
}

/** Judged only if the pod wrote on after the snapshot, since a mount that dies loses what was not flushed. */
export function checkClosedFiles(history: Event[], judge: Judge) {
  const closedIn = indexBy(only(history, 'closed'), ({ volume }) => volume);
  const writesOf = indexBy(only(history, 'write'), ({ volume }) => volume);
  const filesOf = indexBy(only(history, 'files'), ({ volume }) => volume);
  for (const { volume, origin, start, end } of restoresOf(history).filter(({ frozen }) => frozen)) {
    const [found] = filesOf(volume);
    const last = closedIn(origin).findLast((closed) => closed.end < start);
    if (!found || !last) continue;
    const writes = writesOf(origin);
    const lived = writes.some(({ pod, ok, start: began }) => pod === last.pod && ok && began > end);
    const hadRival = writes.some(
      (write) => write.pod !== last.pod && overlap(write, { start: last.start - RIVAL_MS, end }),
    );
    if (!lived || hadRival) continue;
    const detail = `${last.pod} closed a file of ${origin} at ${last.start}, and ${volume} has that of ${found.closed}.`;
    judge('flushing', found, !(found.closed >= last.start) && { kind: 'a closed file is missing or old', detail });
  }
}

/** What a restore reads first says when its snapshot can have been taken. Those spans must share an instant. */
export function checkGroups(history: Event[], judge: Judge) {
  const writesOf = indexBy(only(history, 'write'), ({ volume, block }) => `${volume}/${block}`);
  const readsOf = indexBy(only(history, 'read'), ({ volume }) => volume);

  function instantOf(origin: string, { blocks }: EventOf<'read'>): Span {
    const span = { start: -Infinity, end: Infinity };
    for (const [block, value] of Object.entries(blocks)) {
      const writes = writesOf(`${origin}/${block}`);
      const seen = writes.filter((write) => write.value === value);
      // Zeros do not say which zeroing made them, and a write that failed may have landed at any time.
      if (value === ZEROS && seen.length > 0) continue;
      span.start = Math.max(span.start, seen[0]?.start ?? -Infinity);
      if (value === TORN || seen[0]?.ok === false) continue;
      const missing = writes.filter(({ ok, start }) => ok && start > (seen[0]?.end ?? -Infinity));
      span.end = Math.min(span.end, ...missing.map(({ end }) => end));
    }
    return span;
  }

  const members = restoresOf(history)
    .filter(({ group, volume }) => group && readsOf(volume).length > 0)
    .map((member) => ({ ...member, ...instantOf(member.origin, readsOf(member.volume)[0]) }));
  const ofGroup = indexBy(members, ({ group }) => group);
  for (const member of members) {
    const [first] = ofGroup(member.group);
    if (first.origin === member.origin) continue;
    const detail = `In ${member.group}, ${first.origin} is of ${first.start} to ${first.end}, and ${member.origin} of ${member.start} to ${member.end}.`;
    const [read] = readsOf(member.volume);
    judge('instant', read, !overlap(first, member) && { kind: 'its members are of two instants', detail });
  }

  // A driver that is killed, or has lost its store or storage, cannot clean up. The caller's retry must then.
  const faults = only(history, 'fault').filter(({ target }) => !/^(v\d+|mounts)$/.test(target));
  for (const refusal of only(history, 'refusal').filter((one) => !faults.some((fault) => overlap(fault, one)))) {
    const detail = `${refusal.group} failed, and left ${refusal.left.join(', ')}.`;
    judge('wholeness', refusal, refusal.left.length > 0 && { kind: 'a snapshot stays', detail });
  }
}

/** Freezing writes the filesystem out, which lasts for as long as the storage does not answer. */
export function checkFreezes(history: Event[], judge: Judge) {
  const drivers = new Set(only(history, 'call').map(({ driver }) => driver));
  const outages = only(history, 'fault').filter(
    ({ target }) => !drivers.has(target) && !/^(v\d+|mounts|etcd)$/.test(target),
  );
  for (const frozen of only(history, 'frozen')) {
    const since = Math.max(frozen.start, ...outages.filter((fault) => overlap(fault, frozen)).map(({ end }) => end));
    const detail = `${frozen.pod} waited ${Math.round((frozen.end - frozen.start) / 1000)} s for ${frozen.volume} to thaw.`;
    judge('thawing', frozen, frozen.end - since > FROZEN_MS && { kind: 'a writer waits too long', detail });
  }
}
