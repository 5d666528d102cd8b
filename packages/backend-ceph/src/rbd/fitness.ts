import { type Call, InvalidArgument } from '@hawser/sdk';
import { ERASURE_CODED, hasFlag, listPools, refuseIfFull } from '../cluster/maps.js';
import type { Layout } from '../native/librbd.js';
import type { Pool } from '../native/pool.js';

// Refuses pools that cannot take a new image. librbd would find out late or never, and leave objects behind.

/** A pool never changes its type. */
const replicated = new WeakSet<Pool>();

/** A burst of creates asks the monitors once. If the pool fills up meanwhile, its OSDs refuse. */
const TRUSTED_MS = 1000;
const hadRoomAt = new WeakMap<Pool, number>();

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

export async function checkRoom(pool: Pool, { dataPool }: Layout, call: Call): Promise<void> {
  if (dataPool === undefined && performance.now() - (hadRoomAt.get(pool) ?? -Infinity) < TRUSTED_MS) return;
  const entries = await listPools(pool.connection, call);
  const data = entries.find((entry) => entry.pool_name === dataPool);
  if (data?.type === ERASURE_CODED && !hasFlag(data, 'ec_overwrites')) {
    throw new InvalidArgument(
      `The erasure-coded pool ${data.pool_name} cannot hold an image's data yet. Run ` +
        `\`ceph osd pool set ${data.pool_name} allow_ec_overwrites true\`.`,
    );
  }
  for (const entry of entries) if (entry === data || entry.pool === pool.id) refuseIfFull(entry);
  hadRoomAt.set(pool, performance.now());
}
