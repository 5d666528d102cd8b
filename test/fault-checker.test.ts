import { describe, expect, test } from '@jest/globals';
import { INVARIANTS, NOTICE_MS, check } from './faults/checker.js';
import { type Event, TORN, ZEROS } from './faults/history.js';
import { report } from './faults/report.js';
import { FROZEN_MS } from './faults/snapshot-checks.js';

/** An event about the volume `a`, which lasts from `start` for one millisecond unless it says otherwise. */
const at = (start: number, type: string, facts: object) => ({ type, start, end: start + 1, volume: 'a', ...facts });
const volume = (facts = {}) => at(0, 'volume', { flavor: 'test', sharing: 'one node', ...facts });
const call = (start: number, rpc: string, facts = {}) => at(start, 'call', { rpc, driver: 'n1', ok: true, ...facts });
const write = (start: number, value: string, facts = {}) =>
  at(start, 'write', { pod: 'p1', node: 'n1', block: 0, value, ok: true, ...facts });
const read = (start: number, value: string, facts = {}) => at(start, 'read', { blocks: { 0: value }, ...facts });
const storage = (start: number, volumes: object, snapshots = []) => at(start, 'storage', { volumes, snapshots });
const fault = (start: number, end: number, target = 'disk') => at(start, 'fault', { end, kind: 'test', target });
const stats = (start: number, abnormal: boolean) => call(start, 'NodeGetVolumeStats', { pod: 'p1', abnormal });

const FAILED = { ok: false, error: 'EIO' };
const LATE = NOTICE_MS + 100;
const made = call(2, 'CreateVolume', { size: 10 });
const snapped = call(20, 'CreateSnapshot', { snapshot: 's', stored: 'snap' });
const failing = [10, 5000, 15_000, LATE + 10].map((start) => write(start, `a/${start}`, FAILED));
const hanging = [write(10, 'a/1'), write(20, 'a/2', { end: LATE + 2000 })];
const rival = (facts: object) => [write(10, 'a/1'), write(20, 'a/2', { pod: 'p2', ...facts }), write(30, 'a/3')];
const newPod = (facts: object) => [
  write(10, 'a/1', FAILED),
  call(20, 'NodePublishVolume', { pod: 'p2' }),
  write(30, 'a/2', { pod: 'p2', ...facts }),
];
const restored = (value: string) => [
  ...[write(4, 'a/1'), write(10, 'a/2'), snapped, write(30, 'a/3')],
  volume({ volume: 'b', from: { volume: 'a', snapshot: 's' } }),
  read(50, value, { volume: 'b' }),
];
const closedFile = (closed: number | undefined, facts = {}, afterwards = {}) => [
  ...[at(5, 'closed', { pod: 'p1' }), at(10, 'closed', { pod: 'p1' })],
  { ...snapped, frozen: true, ...facts },
  write(30, 'a/1', afterwards),
  volume({ volume: 'b', from: { volume: 'a', snapshot: 's' } }),
  at(50, 'files', { volume: 'b', names: [], closed }),
];
/** `a` and `c` are written in turn while their group is taken, and their restores read these. */
const group = (ofA: string, ofC: string) => [
  ...[volume(), volume({ volume: 'c' })],
  ...['a', 'c'].flatMap((name, index) => [
    call(5, 'CreateSnapshot', { end: 100, volume: name, snapshot: `s${name}`, group: 'g' }),
    ...[1, 2, 3].map((round) => write(20 * round + 10 * index, `${name}/${round}`, { volume: name })),
    volume({ volume: `copy of ${name}`, from: { volume: name, snapshot: `s${name}` } }),
    read(200, [ofA, ofC][index], { volume: `copy of ${name}` }),
  ]),
];
const refusal = (left: string[]) => at(10, 'refusal', { end: 20, group: 'g', left });
const frozen = (lengthMs: number) => at(10, 'frozen', { end: 10 + lengthMs, pod: 'p1' });
const afterRekey = (error?: string) => [
  call(5, 'RekeyVolume', FAILED),
  call(10, 'NodeStageVolume', { ok: !error, error }),
];
const moved = (phase: string, found: string[], cancelled = false) =>
  at(10, 'move', { end: 20, from: 'n1', to: 'n2', phase, found, cancelled });

/** The invariants that a history breaks. It may begin with its own declaration of the volume. */
function broken(events: object[]) {
  const history = (events[0]['type'] === 'volume' ? events : [volume(), ...events]) as Event[];
  return [...new Set(check(history).violations.map(({ invariant }) => invariant))];
}

const WRONG: [string, string, object[]][] = [
  ['durability', 'a write that vanished', [write(10, 'a/1'), read(20, ZEROS)]],
  ['moves', 'an original that stays', [moved('done', ['n1', 'n2'])]],
  ['moves', 'a cancelled move that took the volume', [moved('cancelled', ['n2'], true)]],
  ['moves', 'a cancel that was accepted in vain', [moved('done', ['n2'], true)]],
  ['moves', 'a move that fails by itself', [moved('failed', ['n1'])]],
  ['durability', 'noise in a new volume', [read(5, TORN)]],
  [
    'durability',
    'noise after a write to an encrypted device',
    [volume({ noisy: true }), write(10, 'a/1'), read(20, TORN)],
  ],
  ['durability', 'an older write', [write(10, 'a/1'), write(20, 'a/2'), read(30, 'a/1')]],
  ['durability', 'a block that tore by itself', [write(10, 'a/1'), read(20, TORN)]],
  ['durability', 'a loss beside a failed write', [write(10, 'a/1'), write(20, 'a/2', FAILED), read(30, ZEROS)]],
  ['durability', 'a restore that lacks a write', restored('a/1')],
  ['durability', 'a restore that has a later write', restored('a/3')],
  ['zeroing', 'old data after a zeroing', [write(10, 'a/1'), write(20, ZEROS), read(30, 'a/1')]],
  ['flushing', 'an older closed file', closedFile(5)],
  ['flushing', 'no closed file', closedFile(undefined)],
  ['instant', 'a member that is ahead', group('a/1', 'c/2')],
  ['instant', 'a member that is behind', group('a/3', 'c/1')],
  ['instant', 'a member from before any write', group(ZEROS, 'c/1')],
  ['wholeness', 'a member that stays', [refusal(['s'])]],
  ['thawing', 'a long freeze', [frozen(FROZEN_MS + 1)]],
  ['thawing', 'a freeze that waits for a paused driver', [stats(1, false), fault(5, 24_000, 'n1'), frozen(24_000)]],
  [
    'keys',
    'a passphrase that is refused',
    afterRekey('PERMISSION_DENIED The secret encryptionPassphrase does not open it'),
  ],
  ['exclusion', 'writers on two nodes', rival({ node: 'n2' })],
  ['exclusion', 'two pods where one may be', [volume({ sharing: 'one pod' }), ...rival({})]],
  ['isolation', "another volume's block", [read(10, 'b/1')]],
  ['isolation', 'foreign files', [at(10, 'files', { names: ['volumes'] })]],
  ['size', 'a volume that was made too small', [made, storage(10, { a: 9 })]],
  ['size', 'a volume that shrank', [made, call(5, 'ControllerExpandVolume', { size: 20 }), storage(10, { a: 10 })]],
  ['size', 'a device that did not grow', [call(5, 'NodeExpandVolume', { size: 20, deviceSize: 10 })]],
  ['truth', 'a volume that was not made', [made, storage(10, {})]],
  ['truth', 'a volume that was not deleted', [made, call(5, 'DeleteVolume'), storage(10, { a: 10 })]],
  ['truth', 'a snapshot that was not taken', [snapped, storage(30, {})]],
  [
    'truth',
    'a snapshot that stays',
    [snapped, call(25, 'DeleteSnapshot', { snapshot: 's' }), storage(30, {}, ['snap'])],
  ],
  ['truth', 'a mount that kubelet does not see', [call(5, 'NodePublishVolume', { mounted: false })]],
  ['truth', 'a mount that stays', [call(5, 'NodeUnpublishVolume', { mounted: true })]],
  ['bystanders', 'a replica that is gone', [at(5, 'bystander', { what: 'replica', intact: false })]],
  ['survival', 'a crash', [at(5, 'exit', { cause: 'itself', how: 'SIGSEGV' })]],
  ['health', 'a failing volume called healthy', [...failing, stats(LATE, false)]],
  ['health', 'a hanging volume called healthy', [...hanging, stats(LATE, false)]],
  ['health', 'a dead mount for a new pod', newPod(FAILED)],
  [
    'convergence',
    'a step that never ends',
    [at(5, 'recovery', { step: 'move', ok: false, error: 'DeleteVolume: no' })],
  ],
  ['leaks', 'a loop device that is left', [at(5, 'leftovers', { items: ['/dev/loop9'] })]],
];

const RIGHT: [string, object[]][] = [
  [
    'a volume called healthy as its writes resume',
    [write(10, 'a/1'), write(20, 'a/2', { end: LATE + 20 }), stats(LATE, false)],
  ],
  ['the last write', [read(5, ZEROS), write(10, 'a/1'), write(20, 'a/2'), read(30, 'a/2')]],
  ['noise where an encrypted device was never written', [volume({ noisy: true }), read(5, TORN)]],
  ['a zeroing', [write(10, 'a/1'), write(20, ZEROS), read(30, ZEROS)]],
  ...['a/1', 'a/2', TORN].flatMap((value): [string, object[]][] => [
    [`${value} after a failed write`, [write(10, 'a/1'), write(20, 'a/2', FAILED), read(30, value)]],
    [`${value} during a write`, [write(10, 'a/1'), write(20, 'a/2', { end: 40 }), read(30, value)]],
  ]),
  ['either of two writes at once', [write(10, 'a/1', { end: 25 }), write(20, 'a/2'), read(30, 'a/1')]],
  ['a restore as of its snapshot', restored('a/2')],
  ['the last closed file', closedFile(10)],
  ['an older closed file where no freeze was required', closedFile(5, { frozen: false })],
  ['an older closed file of a mount that died', closedFile(5, {}, FAILED)],
  ['a group between two writes', group('a/2', 'c/1')],
  ['a group after two writes', group('a/2', 'c/2')],
  ['a group that failed and left nothing', [refusal([])]],
  ['a member that stays while its node is down', [refusal(['s']), fault(5, 15, 'n1')]],
  ['a move that is done', [moved('done', ['n2'])]],
  ['a move that fails at a fault', [moved('failed', ['n1']), fault(5, 15)]],
  ['a short freeze', [frozen(5000)]],
  ['a freeze that waits for the storage', [fault(5, 24_000, 'OSD'), frozen(25_000)]],
  ['a volume that opens after a rekey was cut short', afterRekey()],
  ['a stage that fails for another reason', afterRekey('UNAVAILABLE No connection')],
  ['two pods on one node', rival({})],
  ['two nodes on a shared volume', [volume({ sharing: 'any' }), ...rival({ node: 'n2' })]],
  ['one node after another', [write(10, 'a/1'), write(20, 'a/2', { pod: 'p2', node: 'n2' })]],
  ['an expansion that timed out', [made, call(5, 'ControllerExpandVolume', FAILED), storage(10, { a: 10 })]],
  ['a deletion that timed out', [made, call(5, 'DeleteVolume', FAILED), storage(10, {}), storage(20, { a: 10 })]],
  ['a look that began before the answer', [made, { ...storage(1, {}), end: 10 }]],
  ['a refusal of a damaged state file', [at(5, 'exit', { cause: 'refused', how: 'code 1' })]],
  ['a failure that is reported', [...failing, stats(LATE, true)]],
  ['a failure that is still new', [...failing, stats(NOTICE_MS - 100, false)]],
  ['a failure while the driver was away', [...failing, fault(100, 9000, 'n1'), stats(LATE, false)]],
  ['a new pod that can write', newPod({})],
  ['a new pod that meets a new fault', [...newPod(FAILED), fault(25, 40)]],
];

describe("the fault suite's checker", () => {
  test.each(WRONG)('finds %s broken by %s', (invariant, _, events) => expect(broken(events)).toEqual([invariant]));

  test.each(RIGHT)('accepts %s', (_, events) => expect(broken(events)).toEqual([]));

  test('has a history that breaks each invariant', () => {
    expect(new Set(WRONG.map(([invariant]) => invariant))).toEqual(new Set(Object.keys(INVARIANTS)));
  });

  test('counts an invariant with no evidence as neither passed nor failed, and a broken site as failed', () => {
    const history = [volume(), write(10, 'a/1'), read(20, ZEROS)] as Event[];
    const { text, passed, failed } = report([{ name: 'one', kind: 'local', history, breakdown: 'it hung.' }]);
    expect({ passed, failed }).toEqual({ passed: 2, failed: 2 });
    expect(text).toContain('| Nothing is leaked | not tested | 0 |');
    expect(text).toContain('Block 0 of a reads as zeros, and not as a/1.');
  });
});
