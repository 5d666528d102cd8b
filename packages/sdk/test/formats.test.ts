// What users have stored must open in every later release. A fixture here never changes: a new format gets a new one.
import { readFileSync } from 'node:fs';
import { describe, expect, it } from '@jest/globals';
import { HEARTBEAT_FORMAT, NODE_FORMAT, TASK_FORMAT } from '../src/cluster/formats.js';
import { PLACEMENT_FORMAT, PLACEMENT_TASK_FORMAT, fromTask, toTask } from '../src/cluster/routing/placement-record.js';
import { readRecord } from '../src/engine/node/record-migration.js';
import { NodeKey } from '../src/cluster/sealing.js';
import { hashIn, hashOf, refTag, spaceTag } from '../src/engine/remote/label-records.js';
import { formatHandle, homeOf, parseHandle } from '../src/engine/volumes/handle.js';
import { readMetadata, labelsOf } from '../src/engine/volumes/labels.js';
import { snapshotName, volumeName } from '../src/engine/volumes/names.js';
import { HOLD_FORMAT } from '../src/ledger/hold.js';
import { World, pass, refusal, useVirtualClock } from './rig/world.js';

useVirtualClock();

const fixture = (name) => JSON.parse(readFileSync(new URL(`fixtures/${name}.json`, import.meta.url), 'utf8'));
const stored = fixture('format-1');

describe('format 1', () => {
  it.each([
    ['hv1:zfs:ca12f31b:tank/k8s/data', { kind: 'volume', backend: 'zfs', home: homeOf('node1'), ref: 'tank/k8s/data' }],
    ['hs1:ceph::rbd/snap-1', { kind: 'snapshot', backend: 'ceph', home: '', ref: 'rbd/snap-1' }],
  ])('has the handle %s', (handle, address) => {
    expect([parseHandle(handle), formatHandle(address)]).toEqual([address, handle]);
  });

  it('derives the same names', () => {
    expect([
      volumeName('pvc-0a1b2c3d-0000-4000-8000-000000000000'),
      volumeName('My Data'),
      snapshotName('nightly'),
    ]).toEqual(stored.names);
  });

  it('reads and writes the same labels', () => {
    const { id, facts, labels } = stored.volume;
    expect([readMetadata(labels, id), labelsOf(facts, id)]).toEqual([facts, labels]);
  });

  it('reads every record whole, and finds it by the same tags', () => {
    const formats = { holds: HOLD_FORMAT, nodes: NODE_FORMAT, tasks: TASK_FORMAT, heartbeats: HEARTBEAT_FORMAT };
    expect(new Set(stored.records.map(({ collection }) => collection))).toEqual(new Set(Object.keys(formats)));
    for (const { collection, value, tags } of stored.records) {
      const format = value.kind === 'placement' ? PLACEMENT_TASK_FORMAT : formats[collection];
      expect([format.schema.parse(value), format.tags(value)]).toEqual([value, tags]);
    }
  });

  it('opens sealed secrets, and only for the work that they came with', async () => {
    const key = await NodeKey.open({ load: () => Object.entries(stored.notes) });
    expect(key.unseal(stored.sealed, 'work')).toEqual({ passphrase: 'open sesame' });
    expect(() => key.unseal(stored.sealed, 'other work')).toThrow('sealed for a key');
  });

  it('carries on from a node with a mounted volume', async () => {
    const world = new World();
    const host = world.host('a');
    const disk = world.storage.plant('data', { fs: 'ext4', labels: stored.mountedLabels });
    disk.clients.set('a', 'client-1');
    for (const [key, value] of Object.entries(stored.notes)) host.journal.set(key, JSON.stringify(value));
    for (const path of ['/staging/hv1:memory::data', '/pods/web'])
      host.mounts.set(path, { what: '/dev/data', options: 'rw' });
    const { key, value, tags } = stored.records.find(({ collection }) => collection === 'holds');
    world.records.force('holds', key, value, tags);

    const a = await world.start('a');
    await pass(10_000);
    const handle = await a.create('data');
    await a.use(handle);
    await expect((await world.start('b')).stage(handle)).rejects.toMatchObject(refusal('InUse', 'pod shop/web'));
    await a.leave(handle);
    expect([a.steps.includes('attach'), host.mounts.size, disk.clients.size, world.holders()]).toEqual([
      false,
      0,
      0,
      [],
    ]);
  });
});

describe('labels in the store, format 1', () => {
  it('finds the same record from a name in the storage system, and by the same tags', () => {
    expect([
      hashOf('data'),
      hashIn(`data-hw${hashOf('data')}0a1b2c3d`),
      spaceTag('volume'),
      refTag('volume', '7'),
    ]).toEqual(['3a6eb0790f39ac', '3a6eb0790f39ac', 'labels-62d7a6b1211d627650e2bf0c', 'ref-4beb76dc487b3be8d1d127f2']);
  });

  it('reads a blank mark that was made before the id', () => {
    const labels = { hawser: '1', contents: 'blank.new', id: '7902699be42c8a8e46fbbb45' };
    expect(['7', '8'].map((id) => readMetadata(labels, id).contents)).toEqual(['blank', 'used']);
  });
});

describe('format 2', () => {
  const { attachment, placement } = fixture('format-2');
  const first = stored.notes['volume id-data'];

  it('reads its records whole, and they are what those of format 1 become', () => {
    const task = stored.records.find(({ value }) => value.kind === 'placement');
    expect([readRecord(attachment, 'It'), readRecord(first, 'It')]).toEqual([attachment, { ...attachment, trimMs: 0 }]);
    expect([PLACEMENT_FORMAT.schema.parse(placement), fromTask(task.value)]).toEqual([placement, placement]);
    expect([toTask(placement), PLACEMENT_FORMAT.tags(placement)]).toEqual([task.value, task.tags]);
  });

  const [mount, device] = [
    { device: '0:5', root: '/loop3' },
    { number: '7:3', sequence: '41' },
  ];
  const [block, folder] = [
    { kind: 'block', device: '/dev/loop3' },
    { kind: 'directory', path: '/srv/x' },
  ];
  const open = (kind, rest) => ({ kind, state: 'open', ...rest });
  const planned = (kind) => ({ kind, state: 'planned' });
  it.each([
    ['an attach that was cut short', {}, [planned('source'), planned('filesystem')]],
    ['a raw attach that was cut short', { raw: true }, [planned('source'), planned('raw')]],
    [
      'a raw volume with a reader',
      { raw: true, source: block, device, mount, readOnlyView: true },
      [open('source', { source: block, device }), planned('read-only-view'), open('raw', { mount })],
    ],
    ['a folder', { source: folder, mount }, [open('source', { source: folder }), open('filesystem', { mount })]],
    [
      "a back end's own mount",
      { source: folder, mount, mountedByBackend: '/srv/x' },
      [open('source', { source: folder }), open('backend-mount', { mount, path: '/srv/x' })],
    ],
  ])('gives layers to %s', (_what, fields, layers) => {
    const bare = { ...first, source: undefined, mount: undefined, fsType: undefined };
    const migrated = readRecord({ ...bare, ...fields }, 'It');
    expect([migrated, readRecord(JSON.parse(JSON.stringify(migrated)), 'It')]).toEqual(
      Array(2).fill({ ...attachment, layers, trimMs: 0 }),
    );
  });

  it.each([
    [{ version: 3 }, 'newer Hawser'],
    [{ layers: [{ kind: 'teleporter', state: 'open' }] }, 'damaged at "layers.0'],
  ])('refuses an attachment with %j', (change, message) => {
    expect(() => readRecord({ ...attachment, ...change }, 'It')).toThrow(message);
  });
});
