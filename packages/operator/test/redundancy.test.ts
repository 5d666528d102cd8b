import { expect, it } from '@jest/globals';
import { countSpares, hasSecondNode, isReplacementStuck, leavingLostNodes } from '../src/redundancy.js';

const node = (name, taint?, labels = { disk: 'ssd' }) => ({
  metadata: { name, labels },
  spec: { taints: taint && [taint] },
});
const taint = (key, effect = 'NoSchedule') => ({ key, effect, value: 'yes' });

it.each([
  ['a plain node', node('b'), [], true],
  ['a cordoned node', node('b', taint('node.kubernetes.io/unschedulable')), [], true],
  ['a fenced node', node('b', taint('ceph.hawser.dev/fenced')), [], true],
  ['a node that is only avoided', node('b', taint('gpu', 'PreferNoSchedule')), [], true],
  ['a control plane', node('b', taint('node-role.kubernetes.io/control-plane')), [], false],
  ['a node with other labels', node('b', undefined, { disk: 'hdd' }), [], false],
  ['a tolerated taint', node('b', taint('gpu')), [{ key: 'gpu', value: 'yes' }], true],
  ['any taint, if all are tolerated', node('b', taint('gpu')), [{ operator: 'Exists' }], true],
  ['a taint of another value', node('b', taint('gpu')), [{ key: 'gpu', value: 'no' }], false],
  ['a taint of another effect', node('b', taint('gpu')), [{ operator: 'Exists', effect: 'NoExecute' }], false],
])('decides whether %s is a second node', (_name, second, tolerations, expected) => {
  expect(hasSecondNode({ nodeSelector: { disk: 'ssd' }, tolerations }, [node('a'), second], [])).toBe(expected);
});

it('counts a deleted node while it has a controller', () => {
  const on = (nodeName) => ({ spec: { nodeName } });
  expect(hasSecondNode({}, [node('a')], [on('a'), on('gone')])).toBe(true);
  expect(hasSecondNode({}, [node('a')], [on('a'), on(undefined)])).toBe(false);
});

const pod = (revision, condition) => ({
  metadata: { labels: { 'pod-template-hash': revision } },
  status: { conditions: [condition] },
});
const ready = (revision) => pod(revision, { type: 'Ready', status: 'True' });
const waiting = (revision) => pod(revision, { reason: 'Unschedulable', message: 'No node.' });

it('lets a rollout pass a spare, but not a revision that fits no node', () => {
  expect(countSpares([ready('old'), ready('new'), waiting('new')])).toBe(1);
  expect(countSpares([ready('old'), ready('old'), waiting('new')])).toBe(0);
});

it('gives a missing controller two minutes', () => {
  const since = (status) => ({
    status: { conditions: [{ type: 'Available', status, lastTransitionTime: new Date(0).toISOString() }] },
  });
  expect(isReplacementStuck(since('False'), [], 119_000)).toBe(false);
  expect(isReplacementStuck(since('False'), [], 121_000)).toBe(true);
  expect(isReplacementStuck(since('True'), [], 121_000)).toBe(false);
});

it("leaves a lost node soon, unless the administrator's toleration names that taint", () => {
  const own = { key: 'node.kubernetes.io/not-ready', operator: 'Exists', tolerationSeconds: 600 };
  expect(leavingLostNodes([{ operator: 'Exists', effect: 'NoExecute' }, own])).toEqual([
    { key: 'node.kubernetes.io/unreachable', operator: 'Exists', effect: 'NoExecute', tolerationSeconds: 15 },
    { operator: 'Exists', effect: 'NoExecute' },
    own,
  ]);
});

it('is not evicted from a lost node on which its replacement could land', () => {
  for (const given of [[{ operator: 'Exists' }], [{ operator: 'Exists', effect: 'NoSchedule' }]])
    expect(leavingLostNodes(given)).toEqual(given);
});
