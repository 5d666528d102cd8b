import { type PoolReport, formatSize } from '@hawser/sdk';

/** A sentence for each pool that is still freeing space. With `cluster` scope, every node reports the same pools. */
export function describeFreeing(
  nodes: readonly { name: string; stale?: string; pools: readonly Pick<PoolReport, 'name' | 'freeing'>[] }[],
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
