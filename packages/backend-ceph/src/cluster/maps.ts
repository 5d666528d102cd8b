import { type Call, NoSpace, z } from '@hawser/sdk';
import type { Connection } from '../native/connection.js';

// What Hawser reads of the monitors' maps.

const poolSchema = z.object({
  pool: z.number(),
  pool_name: z.string(),
  type: z.number(),
  crush_rule: z.number(),
  pg_num: z.number(),
  flags_names: z.string(),
  quota_max_bytes: z.number(),
  application_metadata: z.record(z.string(), z.unknown()),
});
const osdMapSchema = z.object({ epoch: z.number(), pools: z.array(poolSchema) });

export type PoolEntry = z.infer<typeof poolSchema>;
export type OsdMap = z.infer<typeof osdMapSchema>;

export function readOsdMap(connection: Connection, call: Call): Promise<OsdMap> {
  return connection.query('mon', { prefix: 'osd dump' }, osdMapSchema, call);
}

export async function listPools(connection: Connection, call: Call): Promise<PoolEntry[]> {
  return (await readOsdMap(connection, call)).pools;
}

export const ERASURE_CODED = 3;

export function hasFlag({ flags_names: flags }: PoolEntry, flag: string): boolean {
  return flags.split(',').includes(flag);
}

export function poolIsFull(name: string, byQuota: boolean, cause?: unknown): NoSpace {
  const why = byQuota
    ? ': it has reached its quota. Delete something, or raise the quota'
    : '. Delete something, or add OSDs';
  return new NoSpace(`Pool ${name} is full${why}.`, { cause });
}

/** The monitors flag a pool that has reached its quota, and every pool that has a full OSD. */
export function refuseIfFull(entry: PoolEntry): void {
  if (hasFlag(entry, 'full')) throw poolIsFull(entry.pool_name, hasFlag(entry, 'full_quota'));
}

/** The message for a pool that is full, or `undefined`. */
export function fullPoolProblem(entry: PoolEntry): string | undefined {
  return hasFlag(entry, 'full') ? poolIsFull(entry.pool_name, hasFlag(entry, 'full_quota')).message : undefined;
}

const statsSchema = z.object({ stored: z.number(), max_avail: z.number(), objects: z.number() });
const usageSchema = z.object({ pools: z.array(z.object({ id: z.number(), stats: statsSchema })) });

/** Usage by pool id, as the manager last reported it to the monitors. */
export async function usageOfPools(
  connection: Connection,
  call: Call,
): Promise<Map<number, z.infer<typeof statsSchema>>> {
  const { pools } = await connection.query('mon', { prefix: 'df' }, usageSchema, call);
  return new Map(pools.map(({ id, stats }) => [id, stats]));
}

const rulesSchema = z.array(
  z.object({ rule_id: z.number(), steps: z.array(z.object({ item_name: z.string().optional() })) }),
);

/**
 * For each CRUSH rule id, where it takes its OSDs from: a bucket such as `default`, or a class such as `default~ssd`.
 */
export async function rootsOfRules(connection: Connection, call: Call): Promise<Map<number, string>> {
  const rules = await connection.query('mon', { prefix: 'osd crush rule dump' }, rulesSchema, call);
  return new Map(rules.map(({ rule_id: id, steps }) => [id, steps.find((step) => step.item_name)?.item_name ?? '']));
}

/** RBD works in a pool that nobody has initialised for it, too. */
export function mayHoldImages({ application_metadata: applications }: PoolEntry): boolean {
  return 'rbd' in applications || Object.keys(applications).length === 0;
}

export interface Filesystem {
  readonly id: number;
  readonly name: string;
  readonly metadataPool: number;
  readonly dataPools: readonly number[];
  readonly ranks: readonly number[];
  /** The ids of the metadata servers that have recovered their rank. A server that starts again gets a new one. */
  readonly activeServers: readonly number[];
}

const filesystemsSchema = z.object({
  filesystems: z.array(
    z.object({
      id: z.number(),
      mdsmap: z.object({
        fs_name: z.string(),
        metadata_pool: z.number(),
        data_pools: z.array(z.number()),
        in: z.array(z.number()),
        info: z.record(z.string(), z.object({ gid: z.number(), state: z.string() })),
      }),
    }),
  ),
});

export async function listFilesystems(connection: Connection, call: Call): Promise<Filesystem[]> {
  const { filesystems } = await connection.query('mon', { prefix: 'fs dump' }, filesystemsSchema, call);
  return filesystems.map(({ id, mdsmap }) => ({
    id,
    name: mdsmap.fs_name,
    metadataPool: mdsmap.metadata_pool,
    dataPools: mdsmap.data_pools,
    ranks: mdsmap.in,
    activeServers: Object.values(mdsmap.info)
      .filter(({ state }) => state === 'up:active' || state === 'up:stopping')
      .map(({ gid }) => gid),
  }));
}

const monitorsSchema = z.object({
  mons: z.array(
    z.object({ public_addrs: z.object({ addrvec: z.array(z.object({ type: z.string(), addr: z.string() })) }) }),
  ),
});

/** The addresses at which the monitors speak each version of Ceph's protocol. */
export async function monitorAddresses(connection: Connection, call: Call): Promise<{ v1: string[]; v2: string[] }> {
  const { mons } = await connection.query('mon', { prefix: 'mon dump' }, monitorsSchema, call);
  const speaking = (protocol: string): string[] =>
    mons.flatMap((mon) => mon.public_addrs.addrvec.filter(({ type }) => type === protocol).map(({ addr }) => addr));
  return { v1: speaking('v1'), v2: speaking('v2') };
}
