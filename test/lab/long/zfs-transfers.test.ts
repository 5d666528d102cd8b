// Rollback, export and import of datasets and zvols, on one node.
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { LAB_START_MS } from '../labs.js';
import { transferTests } from '../suites/zfs/transfers.js';
import { MIB, type ZfsGuest, startZfsGuest } from '../zfs-guest.js';

const lab = {} as ZfsGuest;

beforeAll(async () => {
  Object.assign(lab, await startZfsGuest());
  await lab.serve();
}, LAB_START_MS);

afterAll(() => lab.stop?.());

const read = (handle: string) => lab.mounted({ handle }, (path) => lab.sh(`cat ${path}/f`));
const write = (handle: string, text: string) => lab.mounted({ handle }, (path) => lab.sh(`echo ${text} >${path}/f`));

async function* archiveOf(name: string, kind: string, handle: string) {
  const pieces = [];
  for await (const { data } of lab.admin.exportVolume({ kind, handle })) pieces.push({ data });
  yield* [{ request: { name } }, ...pieces, { last: true }];
}

transferTests(lab, ['zfs', 'ext4']);

it('copies a snapshot back that a promoted clone has taken', async () => {
  const parameters = { poolname: 'tank', fstype: 'zfs' };
  const handle = await lab.create('demoted', parameters);
  await write(handle, 'early');
  const snapshot = await lab.snapshot('demoted', handle);
  await lab.create('promoted', parameters, { snapshot });
  await write(handle, 'late');
  await lab.sh('zfs promote tank/promoted');
  await lab.admin.rollBackVolume({ handle, snapshot });
  expect(await read(handle)).toBe('early');
});

it('imports a dataset with the class that it was exported with', async () => {
  await lab.sh('zfs create tank/datasets');
  const handle = await lab.create('dataset', {
    ...{ poolname: 'tank/datasets', fstype: 'zfs', quotatype: 'refquota', thinprovision: 'no' },
    ...{ compression: 'zstd-3', recordsize: '16k' },
  });
  await write(handle, 'kept');
  const copy = await lab.admin.importVolume(archiveOf('dataset-copy', 'volume', handle));
  expect(await read(copy.handle)).toBe('kept');
  expect(await lab.get('tank/datasets/dataset-copy', 'quota,refquota,refreservation,compression,recordsize')).toEqual(
    [0, 32 * MIB, 32 * MIB, 'zstd-3', 16384].map(String),
  );
  expect(await lab.below('tank/datasets')).toEqual(['tank/datasets/dataset', 'tank/datasets/dataset-copy']);
});

it('imports the snapshot of a zvol that was deleted', async () => {
  await lab.sh('zfs create tank/zvols');
  const handle = await lab.create('zvol', { poolname: 'tank/zvols', volblocksize: '32k' });
  await write(handle, 'kept');
  const snapshot = await lab.snapshot('zvol', handle);
  await lab.remove(handle);
  const copy = await lab.admin.importVolume(archiveOf('zvol-copy', 'snapshot', snapshot));
  expect(await read(copy.handle)).toBe('kept');
  expect(await lab.get('tank/zvols/zvol-copy', 'volsize,volblocksize')).toEqual([32 * MIB, 32768].map(String));
  await lab.removeSnapshot(snapshot);
  expect(await lab.below('tank/zvols')).toEqual(['tank/zvols/zvol-copy']);
});
