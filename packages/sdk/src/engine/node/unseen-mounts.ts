import { readFileSync } from 'node:fs';
import { Refused } from '../../errors.js';
import { MountTable } from '../../host/mount-table.js';
import type { Target } from './record.js';

/**
 * A container that was given the wrong kubelet folder does not see its pods' mounts. The janitor would take those
 * volumes for unused, and detach them under their pods.
 */
export function refuseUnseenMounts(targets: readonly Target[], own: MountTable, readNodes = nodesTable): void {
  const missing = targets.filter((target) => !mountOf(target, own));
  if (missing.length === 0) return;
  const nodes = readNodes();
  for (const target of missing) {
    const path = mountOf(target, nodes);
    if (path === undefined) continue;
    throw new Refused(
      `Volume ${target.handle} is mounted on this node at ${path}, which Hawser cannot see, so it does not start. ` +
        "Set kubeletDir (--kubelet-dir) to kubelet's --root-dir, or share that folder with Hawser's container.",
    );
  }
}

/** Goes by the path from the pod's uid on, since the node may reach kubelet's folder through a link. */
function mountOf({ path, pod }: Target, table: MountTable): string | undefined {
  const end = path.slice(Math.max(0, path.indexOf(`/${pod.uid}`)));
  return table.all(end).find((mount) => mount.path.endsWith(end))?.path;
}

/** Process 1 is the node's own if Hawser shares the node's processes. Otherwise this shows nothing new. */
function nodesTable(): MountTable {
  try {
    return new MountTable(readFileSync('/proc/1/mountinfo', 'utf8'));
  } catch {
    return new MountTable('');
  }
}
