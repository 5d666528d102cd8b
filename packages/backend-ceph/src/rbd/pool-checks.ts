import { type Call, InvalidArgument } from '@hawser/sdk';
import { ERASURE_CODED, hasFlag, listPools, refuseIfFull } from '../cluster/maps.js';
import type { ImageLayout } from '../native/librbd.js';
import type { Pool } from '../native/pool.js';

// Checks that a pool can take a new image. librbd would find out late or never, and leave objects behind.

/** The pools that are known to be replicated. A pool never changes its type. */
const replicated = new WeakSet<Pool>();

/**
 * How long a check is cached, so that a burst of creates asks the monitors once. If the pool fills up meanwhile, its
 * OSDs refuse.
 */
const CACHE_MS = 1000;
const hadSpaceAt = new WeakMap<Pool, number>();

export async function refuseErasureCoded(pool: Pool, call: Call): Promise<void> {
  if (replicated.has(pool)) return;
  if ((await listPools(pool.connection, call)).find((entry) => entry.pool === pool.id)?.type === ERASURE_CODED) {
    throw new InvalidArgument(
      `Pool ${pool.name} is erasure-coded, and cannot hold an image's metadata. Name it as "dataPool", and a ` +
        'replicated pool as "pool".',
    );
  }
  replicated.add(pool);
}

export async function checkFreeSpace(pool: Pool, { dataPool }: ImageLayout, call: Call): Promise<void> {
  if (dataPool === undefined && performance.now() - (hadSpaceAt.get(pool) ?? -Infinity) < CACHE_MS) return;
  const entries = await listPools(pool.connection, call);
  const data = entries.find((entry) => entry.pool_name === dataPool);
  if (data?.type === ERASURE_CODED && !hasFlag(data, 'ec_overwrites')) {
    throw new InvalidArgument(
      `The erasure-coded pool ${data.pool_name} cannot hold an image's data yet. Run ` +
        `\`ceph osd pool set ${data.pool_name} allow_ec_overwrites true\`.`,
    );
  }
  for (const entry of entries) if (entry === data || entry.pool === pool.id) refuseIfFull(entry);
  hadSpaceAt.set(pool, performance.now());
}
