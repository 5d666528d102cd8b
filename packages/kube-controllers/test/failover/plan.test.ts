import { describe, expect, it } from '@jest/globals';
import { planFailover, planRecovery, holdersOn } from '../../src/failover/plan.js';

const own = (name, auto = true) => ({ name, driver: 'own', handle: name, auto });
const pod = (name, volumes, more = {}) => ({ uid: name, uidOnNode: name, name, namespace: 'shop', volumes, ...more });
const holder = (handle, uids, more = {}) => ({
  handle,
  node: 'a',
  state: 'held',
  failover: 'auto',
  pods: uids.map((uid) => ({ uid })),
  ...more,
});
const MANUAL = { failover: 'manual' };

const summary = ({ fence, move, leave }) => ({
  fence: fence.map(({ holder }) => holder.handle),
  move: move.map(({ pod }) => pod.name),
  leave: Object.fromEntries(leave.map(({ pod, why }) => [pod.name, why])),
});
const plan = (fence, move, leave = {}) => ({ fence, move, leave });
const because = expect.stringContaining;

describe('a silent node', () => {
  it.each([
    ['loses a volume that opted in', [holder('x', ['p'])], [pod('p', [own('x')])], plan(['x'], ['p'])],
    [
      'keeps a volume that did not, and the others of its pod',
      [holder('x', ['p']), holder('y', ['p'], MANUAL)],
      [pod('p', [own('x'), own('y')])],
      plan([], [], { p: because('"y" does not have') }),
    ],
    [
      'keeps a pod with a foreign volume, and every pod that is tied to it',
      [holder('x', ['p', 'q']), holder('y', ['q', 'r']), holder('z', ['s'])],
      [
        pod('r', [own('y')]),
        pod('q', [own('x'), own('y')]),
        pod('p', [own('x'), { name: 'nfs', driver: 'foreign' }]),
        pod('s', [own('z')]),
      ],
      plan(['z'], ['s'], { p: because('"nfs"'), q: because('with pod shop/p'), r: because('with pod shop/q') }),
    ],
    [
      "moves a pod with another back end's volume only if that opted in",
      [holder('x', ['p']), holder('y', ['q'])],
      [true, false].map((auto, at) => pod('pq'[at], [own('xy'[at]), { name: 'other', driver: 'sibling', auto }])),
      plan(['x'], ['p'], { q: because('"other"') }),
    ],
    [
      "loses a transfer's hold, and keeps a pod that only waits for that volume",
      [holder('x', [], { ...MANUAL, transfer: true })],
      [pod('p', [own('x', false)])],
      plan(['x'], [], { p: because('"x" does not have') }),
    ],
    ['believes the hold over the class', [holder('x', ['p'])], [pod('p', [own('x', false)])], plan(['x'], ['p'])],
    ["loses a force-deleted pod's volume, whatever its class", [holder('x', ['p'], MANUAL)], [], plan(['x'], [])],
    [
      'loses the replacement of a force-deleted pod too',
      [holder('x', ['p'], MANUAL)],
      [pod('p2', [own('x', false)])],
      plan(['x'], ['p2']),
    ],
    [
      'keeps a volume that is staged for a pod that did not opt in',
      [holder('x', [], MANUAL)],
      [pod('p', [own('x', false)])],
      plan([], [], { p: because('"x"') }),
    ],
    ['keeps a mount that was made by hand', [holder('x', ['/mnt/x'], MANUAL)], [], plan([], [])],
    [
      'loses a pod that never got its volume, unless it would come back',
      [],
      [pod('p', [own('x')]), pod('q', [own('y')], { pinned: true }), pod('r', [])],
      plan([], ['p']),
    ],
    [
      'loses the pod that an earlier controller only fenced',
      [holder('x', ['p'], { state: 'fenced' })],
      [pod('p', [own('x')])],
      plan([], ['p']),
    ],
  ])('%s', (_name, holders, pods, expected) => {
    expect(summary(planFailover('silent', holders, pods))).toEqual(expected);
  });
});

it.each(['out of service', 'deleted'])('takes every volume of a node that is %s', (problem) => {
  const pods = [pod('p', [own('x', false), { name: 'nfs', driver: 'foreign' }]), pod('q', [])];
  expect(summary(planFailover(problem, [holder('x', ['p'], MANUAL)], pods))).toEqual(plan(['x'], ['p']));
});

it('finishes what was begun on a node that is back, and no more', () => {
  const holders = [holder('x', ['p'], { state: 'revoking' }), holder('y', ['q'])];
  expect(summary(planRecovery(holders, [pod('p', [own('x')]), pod('q', [own('y')])]))).toEqual(plan(['x'], ['p']));
});

it("takes neither a deletion nor another node's hold for an attachment", () => {
  const holders = [holder('x', []), holder('x', [], { node: 'b' }), holder('x', [], { mode: 'Delete' })];
  expect(holdersOn([{ key: 'k', holders }], 'a')).toEqual([{ ...holders[0], key: 'k' }]);
});

describe('a volume that was taken over', () => {
  const old = (name) => ({ ...own(name, false), takenOver: true });
  const mount = (uid) => `/var/lib/kubelet/pods/${uid}/volumes/kubernetes.io~csi/pv/mount`;
  const raw = (uid) => `/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/pv/${uid}`;
  const p = pod('p', [old('x')]);
  const unheld = { p: because('was not mounted by Hawser') };

  it.each([
    ['moves if its hold opted in', [holder('x', [mount('p')])], [p], plan(['x'], ['p'])],
    ['stays if it did not', [holder('x', [raw('p')], MANUAL)], [p], plan([], [], { p: because('does not have') })],
    ['is fenced once its pod is gone', [holder('x', [mount('p')], MANUAL)], [], plan(['x'], [])],
    ['is fenced once its raw pod is gone', [holder('x', [raw('p')], MANUAL)], [], plan(['x'], [])],
    ['stays if it was mounted by hand', [holder('x', ['/mnt/x'], MANUAL)], [], plan([], [])],
    ['stays if Hawser does not hold it', [], [p], plan([], [], unheld)],
    [
      'stays if Hawser held it for an earlier pod',
      [holder('x', [mount('o')], { state: 'fenced' })],
      [p],
      plan([], [], unheld),
    ],
    ["keeps its pod's other volumes too", [holder('y', ['p'])], [pod('p', [old('x'), own('y')])], plan([], [], unheld)],
  ])('on a silent node %s', (_name, holders, pods, expected) => {
    expect(summary(planFailover('silent', holders, pods))).toEqual(expected);
  });

  it('leaves its pod to Kubernetes on a node that is out of service, if Hawser does not hold it', () => {
    expect(summary(planFailover('out of service', [], [p]))).toEqual(plan([], []));
  });
});
