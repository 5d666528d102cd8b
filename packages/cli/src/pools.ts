import { type PoolReport, formatSize } from '@hawser/sdk';

type Pool = Pick<PoolReport, 'name' | 'size' | 'free' | 'sharesSpace' | 'freeing'>;
type Freeing = NonNullable<Pool['freeing']>;

/** A node's space in all. What several pools draw on counts once, and so does a pool within another, as `tank/k8s` is. */
export function totalSpace(pools: readonly Pool[]): { size: number; free: number } {
  const outermost = pools.filter(({ name }) => !pools.some((other) => name.startsWith(`${other.name}/`)));
  const reserves = new Map<unknown, number>();
  for (const pool of outermost) {
    const reserve = pool.sharesSpace ?? pool;
    reserves.set(reserve, Math.max(pool.free, reserves.get(reserve) ?? 0));
  }
  const free = sum([...reserves.values()]);
  return { size: free + sum(outermost.map((pool) => pool.size - pool.free)), free };
}

/** What these pools are still freeing, if anything. The bytes are known only if every pool knows its own. */
export function totalFreeing(pools: readonly Pool[]): Freeing | undefined {
  const all = pools.flatMap(({ freeing }) => (freeing?.count ? [freeing] : []));
  const known = all.flatMap(({ bytes }) => bytes ?? []);
  if (all.length === 0) return undefined;
  return { count: sum(all.map(({ count }) => count)), bytes: known.length === all.length ? sum(known) : undefined };
}

/** A sentence for each pool that is still freeing space. With `cluster` scope, every node reports the same pools. */
export function describeFreeing(
  nodes: readonly { name: string; stale?: string; pools: readonly Pool[] }[],
  scope: string,
): string[] {
  const sentences = new Map<string, string>();
  for (const { name: node, pools } of nodes.filter(({ stale }) => stale === undefined)) {
    for (const { name, freeing } of pools) {
      if (!freeing?.count) continue;
      const pool = scope === 'node' ? `Pool ${name} on node ${node}` : `Pool ${name}`;
      const what = freeing.count === 1 ? 'deleted volume or snapshot' : 'deleted volumes or snapshots';
      const size = freeing.bytes === undefined ? '' : ` (${formatSize(freeing.bytes)})`;
      sentences.set(pool, `${pool} is still freeing the space of ${freeing.count} ${what}${size}.`);
    }
  }
  return [...sentences.values()];
}

function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, each) => total + each, 0);
}
