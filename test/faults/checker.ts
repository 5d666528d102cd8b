import { checkReads, checkWriters } from './data-checks.js';
import { type Event, type EventOf, indexBy, only, overlap } from './history.js';
import { checkClosedFiles, checkFreezes, checkGroups } from './snapshot-checks.js';

export const INVARIANTS = {
  durability: 'No acknowledged write is lost',
  zeroing: 'An acknowledged zeroing reads as zeros',
  flushing: 'A frozen snapshot holds what was closed before it',
  instant: 'A group is of one instant',
  wholeness: 'A group that failed leaves nothing',
  thawing: 'Nothing stays frozen',
  keys: 'A key always opens the volume',
  moves: 'A move leaves one volume, where it says',
  exclusion: 'There are never two writers',
  isolation: "No volume sees another's data",
  size: 'No size is below a promise',
  truth: 'Each OK is true in the storage system',
  bystanders: "What is not the driver's is left alone",
  survival: 'No driver dies by itself',
  health: 'Health is truthful',
  convergence: 'After healing, plain retries converge',
  leaks: 'Nothing is leaked',
};
export type Invariant = keyof typeof INVARIANTS;

/** How long a driver has to notice that a volume cannot be written. */
export const NOTICE_MS = 20_000;

/** Problems of one `kind` are reported together. */
type Problem = { kind: string; detail: string };
export type Violation = Problem & { invariant: Invariant; event: Event };
/** Takes one piece of evidence for an invariant, or against it. */
export type Judge = (invariant: Invariant, event: Event, problem: Problem | false | undefined) => void;

const PARTS = [
  ...[checkReads, checkWriters, checkClosedFiles, checkGroups, checkFreezes],
  ...[checkKeys, checkMoves, checkStorage, checkMounts, checkHealth, checkOutcomes],
];

/** Judges one site's history. `checked` counts the evidence, since an invariant that has none was not tested. */
export function check(history: Event[]) {
  const violations: Violation[] = [];
  const checked: Partial<Record<Invariant, number>> = {};
  const judge: Judge = (invariant, event, problem) => {
    checked[invariant] = (checked[invariant] ?? 0) + 1;
    if (problem) violations.push({ invariant, event, ...problem });
  };
  for (const part of PARTS) part(history, judge);
  return { violations, checked };
}

/** Counts each stage after a rekey of that volume or of its origins, however the rekey ended. */
function checkKeys(history: Event[], judge: Judge) {
  const calls = indexBy(only(history, 'call'), ({ rpc }) => rpc);
  const rekeysOf = indexBy(calls('RekeyVolume'), ({ volume }) => volume);
  const declared = indexBy(only(history, 'volume'), ({ volume }) => volume);
  const wasRekeyed = (volume: string | undefined, before: number) =>
    volume && (rekeysOf(volume)[0]?.start < before || wasRekeyed(declared(volume)[0].from?.volume, before));
  for (const stage of calls('NodeStageVolume').filter(({ volume, start }) => wasRekeyed(volume, start))) {
    const isLocked = /passphrase/i.test(stage.error ?? '');
    if (!stage.ok && !isLocked) continue;
    judge('keys', stage, isLocked && { kind: 'its key is refused', detail: `${stage.volume}: ${stage.error}` });
  }
}

/** Its data and its writers are judged as any volume's are, since it keeps its name. */
function checkMoves(history: Event[], judge: Judge) {
  const faults = only(history, 'fault');
  for (const move of only(history, 'move')) {
    const { volume, from, to, phase, problem = '', cancelled, found } = move;
    const detail = `The move of ${volume} from ${from} to ${to} is ${phase}, and it is on [${found}]. ${problem}`;
    const kind = [
      found.join() !== (phase === 'done' ? to : from) && 'it is elsewhere, or on both nodes',
      phase === (cancelled ? 'done' : 'cancelled') && 'it ended against the wish of its user',
      phase === 'failed' && !faults.some((fault) => overlap(fault, move)) && 'it failed with no fault in its way',
    ].find(Boolean);
    judge('moves', move, kind && { kind, detail });
  }
}

function checkStorage(history: Event[], judge: Judge) {
  const calls = only(history, 'call');
  const callsOn = indexBy(calls, ({ rpc, volume, snapshot }) => `${rpc}/${snapshot ?? volume}`);
  const made = calls.filter(({ ok, rpc }) => ok && ['CreateVolume', 'CreateSnapshot'].includes(rpc));
  for (const seen of only(history, 'storage')) {
    const isDone = ({ ok, end }: EventOf<'call'>) => ok && end < seen.start;
    for (const { rpc, volume, snapshot, stored, size } of made.filter(isDone)) {
      const [name, event] = [snapshot ?? volume, { ...seen, volume }];
      const exists = snapshot ? seen.snapshots.includes(stored) : volume in seen.volumes;
      const deletions = callsOn(`${rpc.replace('Create', 'Delete')}/${name}`).filter(({ start }) => start <= seen.end);
      if (deletions.some(isDone)) {
        const kind = `${deletions[0].rpc} left it in the storage`;
        judge('truth', event, exists && { kind, detail: `${name} was deleted, and is still there.` });
      }
      // While a deletion has no answer, either state is right.
      if (deletions.length > 0) continue;
      const kind = `${rpc} of something that the storage lacks`;
      judge('truth', event, !exists && { kind, detail: `${name} was made, and is not there.` });

      const actual = seen.volumes[volume];
      if (snapshot || typeof actual !== 'number') continue;
      const expansions = callsOn(`ControllerExpandVolume/${volume}`).filter(isDone);
      const promised = Math.max(size, ...expansions.map((call) => call.size));
      const detail = `${volume} was promised ${promised} bytes, and has ${actual}.`;
      judge('size', event, actual < promised && { kind: 'the storage has less', detail });
    }
  }
}

function checkMounts(history: Event[], judge: Judge) {
  for (const call of only(history, 'call').filter(({ ok }) => ok)) {
    const { rpc, volume, mounted, size, deviceSize } = call;
    if (mounted !== undefined) {
      const kind = `${rpc} with ${mounted ? 'the mount still there' : 'no mount that kubelet sees'}`;
      const wrong = mounted === rpc.startsWith('NodeUn');
      judge('truth', call, wrong && { kind, detail: `${call.driver} answered OK for ${volume}.` });
    }
    if (deviceSize !== undefined) {
      const detail = `${volume} was promised ${size} bytes, and its device has ${deviceSize}.`;
      judge('size', call, deviceSize < size && { kind: 'the device has less', detail });
    }
  }
}

/** When the storage comes back, a health check can be answered just before a write that was waiting for it. */
const RESUME_MS = 1000;

function checkHealth(history: Event[], judge: Judge) {
  const faults = only(history, 'fault');
  const exits = only(history, 'exit');
  const ofPod = indexBy(only(history, 'write'), ({ pod }) => pod);
  const ofVolume = indexBy(only(history, 'write'), ({ volume }) => volume);
  const declared = indexBy(only(history, 'volume'), ({ volume }) => volume);

  for (const call of only(history, 'call').filter(({ ok }) => ok)) {
    const { rpc, pod, driver, volume } = call;
    const writes = ofPod(pod);
    if (rpc === 'NodeGetVolumeStats') {
      const window = { start: call.start - NOTICE_MS, end: call.end };
      const tried = writes.filter((write) => overlap(write, window));
      // A write can wait for another client's lock on a sound mount: a pod's first one, or any on a shared volume.
      const mayWait = declared(volume)[0].sharing === 'any' || !writes.some(({ ok, end }) => ok && end < window.start);
      const failed = tried.length > 1 && tried.every(({ ok }) => !ok);
      // Nothing on a node shows that an fsync waits for a metadata server, whose journal waits for an OSD.
      const isUnseen =
        declared(volume)[0].flavor === 'CephFS' &&
        faults.some((fault) => fault.target === 'OSD' && tried.some((write) => overlap(fault, write)));
      const stuck =
        !mayWait &&
        !isUnseen &&
        tried.length === 1 &&
        tried[0].start < window.start &&
        tried[0].end > window.end + RESUME_MS;
      const dead = (failed && writes[0].end < window.start && writes.at(-1).end > window.end) || stuck;
      const wasAway =
        faults.some((fault) => fault.target === driver && overlap(fault, window)) ||
        exits.some((exit) => exit.driver === driver && overlap(exit, window));
      const kind = `called healthy while its writes ${stuck ? 'hang' : 'fail'}`;
      const detail = `No write of ${pod} to ${volume} has worked for ${NOTICE_MS / 1000} s.`;
      judge('health', call, dead && !wasAway && !call.abnormal && { kind, detail });
    }
    if (rpc === 'NodePublishVolume' && writes.length > 0) {
      const before = ofVolume(volume).findLast(({ node, end, error }) => node === driver && end < call.start && error);
      const calm = !faults.some((fault) => overlap(fault, { start: call.start, end: writes[0].end }));
      const wasDead = before && !ofVolume(volume).some(({ ok, end }) => ok && end > before.end && end < call.start);
      const detail = `${pod} was given ${volume}, whose writes had failed, and got ${writes[0].error}.`;
      if (wasDead && calm) judge('health', call, writes[0].error && { kind: 'a new pod got a dead mount', detail });
    }
  }
}

function checkOutcomes(history: Event[], judge: Judge) {
  for (const exit of only(history, 'exit')) {
    const kind = `it ended with ${exit.how.split(':')[0]}`;
    judge('survival', exit, exit.cause === 'itself' && { kind, detail: `${exit.driver}: ${exit.how}` });
  }
  for (const event of only(history, 'bystander')) {
    const detail = `The ${event.what} of ${event.volume} is gone.`;
    judge('bystanders', event, !event.intact && { kind: `a ${event.what} was removed`, detail });
  }
  for (const event of only(history, 'recovery')) {
    const kind = `${event.error?.split(':')[0]} never succeeds`;
    const detail = `The step "${event.step}" of ${event.volume} is stuck at ${event.error}`;
    judge('convergence', event, !event.ok && { kind, detail });
  }
  for (const event of only(history, 'leftovers')) {
    const detail = `${event.items.join(', ')}.`;
    judge('leaks', event, event.items.length > 0 && { kind: 'something outlived its deletion', detail });
  }
}
