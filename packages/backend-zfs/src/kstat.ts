import { readFileSync } from 'node:fs';
import { errnoOf } from '@hawser/sdk';

// The module answers these from memory, so they cannot hang on a suspended pool.

/** Such as `ONLINE` or `SUSPENDED`. A pool that is not imported has none. */
export function stateOf(pool: string): string | undefined {
  return read(pool, 'state');
}

/** OpenZFS 2.1 does not show it here. */
export function guidOf(pool: string): string | undefined {
  return read(pool, 'guid');
}

export function isUsable(state: string | undefined): boolean {
  return state === 'ONLINE' || state === 'DEGRADED';
}

function read(pool: string, name: string): string | undefined {
  try {
    return readFileSync(`/proc/spl/kstat/zfs/${pool}/${name}`, 'utf8').trim() || undefined;
  } catch (error) {
    if (errnoOf(error) === 'ENOENT' || errnoOf(error) === 'ENOTDIR') return undefined;
    throw error;
  }
}
