import { copyFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import type { EtcdLab } from '../lab/etcd.js';
import { scratch } from '../lab/labs.js';
import type { Driver } from './driver.js';

// The records that are about a volume or an operation, read from the stores themselves.

const ABOUT_NODES = ['nodes', 'heartbeats'];

/** Hawser sweeps these away by itself, later than a run can wait: answers to a dead controller, notes of deleted groups, and moves that have ended. */
const isSweptLater = (record: string) =>
  /"kind":"work"|"deletedAt":|"kind":"move".*"state":"(done|failed|cancelled)"/.test(record);

export async function recordsInEtcd({ members }: EtcdLab) {
  const { kvs = [] } = JSON.parse(await members[0].ctl('get', '--prefix', '/hawser/', '--write-out=json'));
  const decode = (text = '') => Buffer.from(text, 'base64').toString();
  return kvs
    .map(({ key, value }) => ({ path: decode(key).split('/').slice(4), value: decode(value) }))
    .filter(({ path, value }) => path[1] === 'records' && !ABOUT_NODES.includes(path[0]) && !isSweptLater(value))
    .map(({ path, value }) => `record ${path.join('/')} ${value.slice(0, 200)}`);
}

/** From a copy, so that the driver's own file has no second user. */
export async function recordsInStateFile({ stateFile }: Driver) {
  const path = join(scratch(), 'state.mdb');
  copyFileSync(stateFile, path);
  const database = createRequire(import.meta.url)('lmdb').open({ path, encoding: 'json' });
  const rows: { key: string[]; value: unknown }[] = [...database.getRange()];
  await database.close();
  return rows
    .filter(
      ({ key, value }) => key[0] === 'record' && !ABOUT_NODES.includes(key[1]) && !isSweptLater(JSON.stringify(value)),
    )
    .map(({ key, value }) => `${key.join(' ')} ${JSON.stringify(value).slice(0, 200)}`);
}
