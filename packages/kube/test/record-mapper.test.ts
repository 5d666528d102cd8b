import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { RecordMapper } from '../src/store/record-mapper.js';

const mapper = new RecordMapper('ceph', 'storage');
const keys = fc.oneof(fc.string({ unit: 'binary' }), fc.stringMatching(/^[a-c.A-]{0,300}$/, { size: 'max' }));

it('keeps the names that existing clusters have', () => {
  expect([
    mapper.nameOf('nodes', 'worker-1.example'),
    mapper.nameOf('holds', 'abc/'),
    mapper.nameOf('heartbeats', 'worker-1'),
    mapper.leaseOf('failover'),
  ]).toEqual([
    { name: 'ceph.worker-1.example' },
    { name: 'ceph.abc.hee08f01097d67f8734bf38a4b893a8fc' },
    { name: 'hawser-ceph.node.worker-1', namespace: 'storage' },
    { name: 'hawser-ceph.leader.failover', namespace: 'storage' },
  ]);
});

it('gives every key a valid name, which no key that imitates it gets', () => {
  const longest = new RecordMapper('a'.repeat(20), 'storage');
  fc.assert(
    fc.property(keys, (key) => {
      const { name } = longest.nameOf('heartbeats', key);
      expect(name).toMatch(/^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/);
      expect(name.length).toBeLessThanOrEqual(253);
      const imitation = name.slice(name.indexOf('.node.') + '.node.'.length);
      expect(longest.nameOf('heartbeats', imitation).name === name).toBe(imitation === key);
    }),
  );
});

it("knows an object that has another record's key", () => {
  const isMisnamed = (name: string, key?: string) =>
    mapper.isMisnamed('nodes', { metadata: { name, annotations: key ? { 'hawser.dev/key': key } : {} } });
  expect([isMisnamed('ceph.a', 'a'), isMisnamed('ceph.a'), isMisnamed('ceph.a', 'b')]).toEqual([false, false, true]);
});

it('never turns a malformed revision into a write without conditions', () => {
  for (const expected of ['', '/', 'uid', '/7']) {
    const { metadata } = mapper.objectOf('heartbeats', { key: 'a', value: { version: 1 }, tags: [], expected });
    expect(metadata).toMatchObject({ uid: 'none', resourceVersion: '1' });
  }
});
