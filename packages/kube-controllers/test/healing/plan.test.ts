import { describe, expect, it } from '@jest/globals';
import { whyNotTogether } from '../../src/eviction.js';
import { EVICTIONS_ANNOTATION, delayOf, nextRound } from '../../src/healing/back-off.js';
import { planHealing } from '../../src/healing/plan.js';

const NOW = Date.parse('2026-01-01T12:00:00Z');

const pod = (name, metadata = {}, status = {}) => ({
  metadata: { name, namespace: 'app', uid: `uid-${name}`, ownerReferences: [{ controller: true }], ...metadata },
  status: { phase: 'Running', ...status },
});
const mount = (name) => ({ uid: `uid-${name}`, name, namespace: 'app' });
const holder = (handle, pods, rest = {}) => ({
  handle,
  state: 'held',
  failover: 'auto',
  dead: true,
  condition: 'It has ended.',
  pods: pods.map((one) => (typeof one === 'string' ? mount(one) : one)),
  ...rest,
});
const volume = (annotation?) => ({ metadata: { name: 'pv', annotations: { [EVICTIONS_ANNOTATION]: annotation } } });
const after = (count, secondsAgo, pods = ['uid-earlier']) =>
  volume(JSON.stringify({ count, at: new Date(NOW - secondsAgo * 1000).toISOString(), pods }));

function plan(holders, pods = ['a', 'b', 'c'].map((name) => pod(name)), volumes = [volume()]) {
  return planHealing({ holders, pods, volumesOf: () => volumes, now: NOW }).map((step) => {
    if (step.action === 'evict')
      return `evict ${step.pods.map(({ metadata }) => metadata.name).sort()}, ${step.rounds.length} new`;
    return step.action === 'wait' ? `wait ${step.ms / 1000}` : step.why;
  });
}

describe('the plan for a node', () => {
  it.each([
    ['works', { dead: undefined, condition: undefined }],
    ['is stuck, or full, or lacks its limits', { dead: undefined }],
    ['has recovered under an older node', { condition: undefined }],
    ['is being fenced', { state: 'revoking' }],
    ['was fenced, and has been detached', { state: 'fenced', detached: true }],
    ['has no pods', { pods: [] }],
  ])('is empty for a mount that %s', (_how, rest) => {
    expect(plan([holder('v', ['a'], rest)])).toEqual([]);
  });

  it('evicts the pods of a mount together, and no others', () => {
    expect(plan([holder('v', ['a', 'b']), holder('w', ['c'], { dead: undefined })])).toEqual(['evict a,b, 1 new']);
  });

  it('joins dead mounts through the pods that they have in common', () => {
    expect(plan([holder('v', ['a']), holder('w', ['b'])])).toEqual(['evict a, 1 new', 'evict b, 1 new']);
    expect(plan([holder('v', ['a']), holder('w', ['b', 'c']), holder('x', ['a', 'b'])])).toEqual([
      'evict a,b,c, 3 new',
    ]);
  });

  it('knows a pod by the path of its mount', () => {
    const at = (name) => ({ uid: `/kubelet/pods/uid-a/volumes/${name}/mount` });
    expect(plan([holder('v', [at('v')]), holder('w', [at('w')])])).toEqual(['evict a, 2 new']);
  });

  it('evicts a pod only for a volume with "failover: auto"', () => {
    const manual = (pods) => holder('m', pods, { failover: 'manual' });
    const refusal = (name) => [`The dead volume of pod app/${name} does not have "failover: auto".`];
    expect(plan([manual(['a'])])).toEqual(refusal('a'));
    expect(plan([holder('v', ['a']), manual(['a'])])).toEqual(['evict a, 1 new']);
    expect(plan([holder('v', ['a']), manual(['a', 'b'])])).toEqual(refusal('b'));
  });

  it.each([
    ['a bare pod', mount('b'), [pod('b', { ownerReferences: [] })], 'pod app/b'],
    ['a static pod', mount('b'), [pod('b', { uid: 'mirror' })], 'pod app/b'],
    ['a mount by hand', { uid: '/mnt/data' }, [], 'the mount at /mnt/data'],
  ])('evicts nobody while %s keeps the mount', (_what, other, pods, named) => {
    expect(plan([holder('v', ['a', other])], [pod('a'), ...pods])).toEqual([`No controller would replace ${named}.`]);
  });

  it('passes over pods that are going anyway', () => {
    const pods = [
      pod('a'),
      pod('b', { deletionTimestamp: 'soon', ownerReferences: [] }),
      pod('c', {}, { phase: 'Failed' }),
    ];
    expect(plan([holder('v', ['a', 'b', 'c'])], pods)).toEqual(['evict a, 1 new']);
    expect(plan([holder('v', ['b', 'c'])], pods)).toEqual([]);
  });

  it('evicts the pods of a mount that was fenced by hand, and leaves those that failover has deleted', () => {
    const fenced = holder('v', ['a'], { state: 'fenced', dead: undefined, condition: undefined });
    expect(plan([fenced])).toEqual(['evict a, 1 new']);
    expect(plan([fenced], [pod('a', { deletionTimestamp: '2026-01-01T11:59:59Z' })])).toEqual([]);
    expect(plan([fenced], [])).toEqual([]);
  });

  it('leaves alone a pod whose other volume is being fenced', () => {
    expect(plan([holder('v', ['a']), holder('w', ['a'], { state: 'revoking' })])).toEqual([]);
  });

  it('evicts nobody if there is no PV to keep the back-off', () => {
    expect(plan([holder('v', ['a'])], undefined, [])).toEqual(['No PersistentVolume has the handle v.']);
  });
});

describe('the back-off', () => {
  it.each([
    ['holds up a replacement', after(1, 10), 'wait 20'],
    ['ends', after(1, 30), 'evict a, 1 new'],
    ['doubles', after(3, 0), 'wait 120'],
    ['has a limit', after(5000, 0), 'wait 900'],
    ['lets a round be finished', after(9, 0, ['uid-a', 'uid-elsewhere']), 'evict a, 0 new'],
    ['ignores a time far ahead', after(1, -86_400), 'evict a, 1 new'],
    ['ignores a spoilt record', volume('{"count":'), 'evict a, 1 new'],
  ])('%s', (_what, pv, expected) => {
    expect(plan([holder('v', ['a'])], undefined, [pv])).toEqual([expected]);
  });

  it('grows with each round, and starts over after a quiet hour', () => {
    const next = (pv) => delayOf(volume(nextRound(pv, ['uid-a'], NOW)), NOW) / 1000;
    expect([volume(), after(1, 60), after(2, 3599), after(2, 3600)].map(next)).toEqual([30, 60, 120, 30]);
  });
});

describe('disruption budgets', () => {
  const ready = (name, status = 'True') => pod(name, { labels: { name } }, { conditions: [{ type: 'Ready', status }] });
  const budget = (disruptionsAllowed, selector, namespace = 'app') => ({
    metadata: { name: 'pdb', namespace },
    spec: { selector },
    status: { disruptionsAllowed },
  });

  it.each([
    ['that allows too few', budget(1, {}), 'The disruption budget pdb lets 1 of its pods go, and 2 must go together.'],
    ['that allows all that are ready', budget(2, {}), undefined],
    ['of one of the pods', budget(1, { matchLabels: { name: 'a' } }), undefined],
    ['with no selector', budget(0, undefined), undefined],
    ['of another namespace', budget(0, {}, 'other'), undefined],
  ])('judges one %s', (_which, one, expected) => {
    expect(whyNotTogether([ready('a'), ready('b'), ready('c', 'False')], [one])).toBe(expected);
  });
});
