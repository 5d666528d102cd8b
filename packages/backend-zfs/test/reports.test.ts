import { describe, expect, it } from '@jest/globals';
import { Dataset } from '../src/dataset.js';
import { diagnosePool, diagnoseVersions } from '../src/diagnostics.js';
import { reportPools } from '../src/inventory.js';

const rows = (...lines: string[]) => lines.map((line) => line.split('|'));

describe('a dataset', () => {
  it.each([
    ['local', { a: 'b' }],
    ['received', {}],
    ['inherited from tank', {}],
  ])('with labels that are %s has %j', (source, labels) => {
    const [dataset] = Dataset.parse(rows(`tank/v|dev.hawser:labels|1:a=b|${source}`));
    expect(dataset.toVolume().labels).toEqual(labels);
  });

  it('is a tombstone only under its own guid, which a replica lacks', () => {
    const isTombstone = (name: string) =>
      Dataset.parse(rows(`${name}|guid|42|-`, `${name}|dev.hawser:labels|1:|local`))[0].isTombstone;
    expect(['tank/v.deleted-42', 'tank/v.deleted-142'].map(isTombstone)).toEqual([true, false]);
  });
});

describe('the inventory', () => {
  it('lists parents that have a quota, and no volumes', () => {
    const filesystems = rows(
      'tank|40|60|0|none|-',
      'tank/free|1|60|0|none|-',
      'tank/limited|5|5|10|legacy|-',
      'tank/limited/ours|1|1|2|legacy|1:a=b',
      'tank/theirs|1|1|2|legacy|-',
    );
    expect(reportPools(rows('tank|7|150|ONLINE'), filesystems)).toEqual([
      { name: 'tank', id: '7', size: 100, used: 40, free: 60, health: 'healthy' },
      { name: 'tank/limited', id: '7', size: 10, used: 5, free: 5, health: 'healthy' },
    ]);
  });

  it.each([
    ['tank|7|150|ONLINE|off|30', 'tank|40|60|0|none|-', { health: 'healthy', freeing: { count: 1, bytes: 30 } }],
    ['tank|7|150|ONLINE|on|0', 'tank|40|60|0|none|-', { health: 'degraded', free: 0, freeing: undefined }],
    ['tank|7|150|ONLINE|off|0', 'tank|100|0|0|none|-', { health: 'degraded' }],
  ])('reports %s with %s', (pool, root, expected) => {
    expect(reportPools(rows(pool), rows(root))).toMatchObject([expected]);
  });

  it.each(['FAULTED', 'SUSPENDED', 'UNAVAIL'])('gives a %s pool no room', (state) => {
    const [pool] = reportPools(rows(`tank|7|-|${state}`), []);
    expect(pool).toMatchObject({ size: 0, free: 0, health: 'failed', problem: expect.stringContaining(state) });
    expect(diagnosePool(pool).status).toBe('failure');
  });
});

describe('the doctor', () => {
  it.each([
    ['zfs-2.3.2-2~bpo12+2', 'zfs-kmod-2.3.2-1', 'ok'],
    ['zfs-2.1.11-1', 'zfs-kmod-2.2.7-1', 'warning'],
    ['zfs-2.1.11-1', 'zfs-kmod-0.8.3-1ubuntu12', 'failure'],
  ])('judges %s with %s', (commands, module, status) => {
    expect(diagnoseVersions([commands, module]).status).toBe(status);
  });

  it('warns of a pool that is nearly full', () => {
    expect(diagnosePool({ name: 'tank', size: 100, free: 5, health: 'healthy' }).status).toBe('warning');
  });
});
