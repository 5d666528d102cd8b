import type { Topology } from '../../contracts/volume-manager.js';
import { digest } from '../../util/digest.js';

/** The topology key, and so the node label, that names one node. */
export const NODE_KEY = 'hawser.dev/node';

/** A node's name that cannot be a label's value is hashed. */
export function nodeTopology(node: string): Topology {
  return { [NODE_KEY]: /^[a-z0-9]([\w.-]{0,61}[a-z0-9])?$/i.test(node) ? node : digest(node, 40) };
}

/** Whether a node lies in `place`. A place that names a node needs nothing else to match. */
export function liesIn(node: Topology, place: Topology): boolean {
  const keys = NODE_KEY in place ? [NODE_KEY] : Object.keys(place);
  return keys.every((key) => node[key] === place[key]);
}

/** Whether something with this topology can be reached from somewhere in `place`. With none, it can from anywhere. */
export function reaches(topology: Topology | undefined, place: Topology): boolean {
  return Object.entries(topology ?? {}).every(([key, value]) => (place[key] ?? value) === value);
}
