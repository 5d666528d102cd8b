import type { CreateVolumeRequest, NodeInfo } from '../../engine/api.js';
import { findPool, freeSpace } from '../../engine/volumes/inventory.js';
import { liesIn } from '../../engine/volumes/topology.js';

/**
 * The nodes that could have a new volume, best first: by the request's topology, and then by free space, less what
 * requests under way will take. A node that looks too full stays in, since thin volumes may still fit.
 */
export function rankNodes(
  nodes: readonly NodeInfo[],
  { requisite = [], preferred = [] }: Pick<CreateVolumeRequest, 'requisite' | 'preferred'>,
  pool: string | undefined,
  pending: (node: string) => number,
): string[] {
  const hasPool = ({ pools }: NodeInfo): boolean =>
    pool === undefined || (findPool(pools, pool)?.health ?? 'failed') !== 'failed';
  return nodes
    .filter(
      (node) => hasPool(node) && (requisite.length === 0 || requisite.some((place) => liesIn(node.topology, place))),
    )
    .map(({ name, topology, pools }) => {
      const preference = preferred.findIndex((place) => liesIn(topology, place));
      return {
        name,
        preference: preference < 0 ? preferred.length : preference,
        free: freeSpace(pools, pool) - pending(name),
      };
    })
    .sort((a, b) => a.preference - b.preference || b.free - a.free || (a.name < b.name ? -1 : 1))
    .map(({ name }) => name);
}
