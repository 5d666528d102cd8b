import { beforeAll, expect, it, jest } from '@jest/globals';
import { Subvolumes } from '../src/cephfs/subvolumes.js';
import { serialize } from '../src/cluster/records.js';
import { CephError } from '../src/native/ceph-error.js';
import { Pool, change } from '../src/native/pool.js';
import { replaceMetadata } from '../src/rbd/header.js';

const ECANCELED = -125;
const call = { signal: new AbortController().signal, log: { warn() {} }, secrets: {}, step: (_, work) => work() };

// Changes act on a Map here, in place of a RADOS object's keys.
beforeAll(() => {
  jest.spyOn(change, 'create').mockImplementation(() => {});
  jest.spyOn(change, 'mustExist').mockImplementation(() => {});
  jest.spyOn(change, 'setKey').mockImplementation((key, value) => (keys) => keys.set(key, value));
  jest.spyOn(change, 'removeKey').mockImplementation((key) => (keys) => keys.delete(key));
  jest.spyOn(change, 'expectKey').mockImplementation((key, value) => (keys) => {
    if ((keys.get(key) ?? '') !== value) throw new CephError(ECANCELED, 'writing');
  });
  jest.spyOn(change, 'method').mockImplementation(([, entries]) => (keys) => {
    for (const [key, value] of entries) keys.set(`metadata_${key}`, value);
  });
});

function poolOf(keys) {
  return {
    path: (name) => name,
    readOmap: async () => keys,
    write: async (_object, changes) => changes.forEach((apply) => apply(keys)),
  };
}

it('does not let a node that stalled label a used volume as blank again', async () => {
  const metadataOf = (labels) => ({ ref: 'ceph/1/data', labels, attributes: {}, depth: 0 });
  const metadataText = serialize(metadataOf({ contents: 'blank' }));
  const keys = new Map([['metadata_hawser.volume', metadataText]]);
  const image = { pool: poolOf(keys), id: '1', name: 'data', metadataText };

  await replaceMetadata(image, metadataOf({ contents: 'used' }), call);
  await expect(
    replaceMetadata(image, metadataOf({ contents: 'blank', formatting: 'yes' }), call),
  ).rejects.toMatchObject({
    code: 'Unavailable',
  });
  expect(JSON.parse(keys.get('metadata_hawser.volume')).labels).toEqual({ contents: 'used' });
});

it('does not clean up a subvolume that another controller has finished', async () => {
  const keys = new Map();
  const sent = [];
  const command = async (_target, { prefix }) => {
    sent.push(prefix);
    if (prefix !== 'fs subvolume create') return { stdout: '' };
    keys.set('data', serialize({ ...JSON.parse(keys.get('data')), state: 'ready' }));
    throw new Error('The manager failed.');
  };
  const context = {
    cluster: { id: 'ceph', subvolumeGroup: 'csi' },
    filesystem: { id: 1, name: 'files' },
    connection: { command, query: async () => ({ pools: [] }) },
  };
  jest.spyOn(Pool, 'open').mockResolvedValue(poolOf(keys));
  const spec = { name: 'data', size: 2 ** 20, parameters: { fsName: 'files' }, labels: () => ({}) };

  await expect(new Subvolumes({ named: async () => context }).create(spec, call)).rejects.toThrow(
    'The manager failed.',
  );
  expect(sent).toEqual(['fs subvolume create']);
  expect(JSON.parse(keys.get('data')).state).toBe('ready');
});
