import type { Description, Holder, NodeInfo, OperationList, VolumeInfo } from '@hawser/frontend-csi/client';
import { formatSize } from '@hawser/sdk';
import type { Problem } from './findings.js';

// What counts as wrong in the state of a running driver. These functions do no I/O.

/** Callers give up after this long, so only a copy or a filesystem check should take longer. */
const STUCK_MS = 120_000;
const NEARLY_FULL = 0.1;

/** What Kubernetes knows. */
export interface ClusterView {
  /** Whether each node is Ready. */
  readonly nodes: ReadonlyMap<string, boolean>;
  /** The UIDs of the pods that holds name, and that no longer exist. */
  readonly gonePods: ReadonlySet<string>;
}

export function stuckOperations({ operations }: OperationList): Problem[] {
  return operations
    .filter(({ ageMs }) => ageMs > STUCK_MS)
    .map(({ operation, subject, ageMs, step }) => [
      `${operation} of ${subject} has run for ${Math.round(ageMs / 1000)} s, and is ${step}.`,
      'Let a copy or a filesystem check finish. Otherwise fix what that step waits for. Restarting Hawser is safe.',
    ]);
}

export function staleHold(
  holder: Holder,
  driver: Description,
  now: number,
  cluster?: ClusterView,
): Problem | undefined {
  const { handle, node, mode, state, problem, since, bootId, pods } = holder;
  const fence = `\`hawser volume fence ${handle}\``;
  const held = `Volume ${handle} is held by node ${node}`;
  if (mode === 'Delete') {
    if (now - Date.parse(since) < STUCK_MS) return undefined;
    return [
      `The deletion of ${handle} began at ${since}, and has not finished.`,
      `Run \`hawser volume delete ${handle}\`.`,
    ];
  }
  if (state === 'revoking') {
    const why = problem === undefined ? 'has not finished.' : `failed: ${problem}`;
    return [`The fence of node ${node} from ${handle} ${why}`, `Fix the cause, and run ${fence}.`];
  }
  if (state === 'fenced') {
    return [
      `Node ${node} is fenced off from ${handle}.`,
      'Stop its pods there, or reboot it. The fence is then lifted.',
    ];
  }
  const ready = cluster?.nodes.get(node);
  if (cluster && !ready) {
    const remedy = driver.fencing === undefined ? 'Bring the node back.' : `Bring the node back, or run ${fence}.`;
    return [`${held}, which ${ready === undefined ? 'is not in the cluster' : 'is not Ready'}.`, remedy];
  }
  if (node === driver.node && bootId !== driver.bootId) {
    return [
      `${held} since before its last boot.`,
      "The node releases it by itself. If it stays, Hawser's log there says why.",
    ];
  }
  if (pods.length > 0 && pods.every(({ uid }) => cluster?.gonePods.has(uid))) {
    return [
      `${held} for pods that no longer exist.`,
      "kubelet has not unmounted it. Read kubelet's log, and Hawser's, there.",
    ];
  }
  return undefined;
}

export function poolProblems(nodes: readonly NodeInfo[]): Problem[] {
  return nodes.flatMap(({ name: node, stale, pools }): Problem[] => {
    if (stale !== undefined) return [[`Node ${node}: ${stale}`, 'Run `hawser doctor` on that node.']];
    return pools.flatMap(({ name, size, free, health, problem = 'no reason is given.' }): Problem[] => {
      const pool = `Pool ${name}, seen from node ${node},`;
      if (health !== 'healthy')
        return [[`${pool} is ${health}: ${problem}`, "Fix it with the storage system's own tools."]];
      if (free >= size * NEARLY_FULL) return [];
      return [
        [`${pool} has ${formatSize(free)} of ${formatSize(size)} free.`, 'Add space, or delete volumes and snapshots.'],
      ];
    });
  });
}

export function volumeProblems(volumes: readonly VolumeInfo[]): Problem[] {
  const remedy = 'Run `hawser doctor` on the node that has it. If its data is lost, restore it from a snapshot.';
  return volumes.flatMap(({ name, problem }): Problem[] => (problem ? [[`${name}: ${problem}`, remedy]] : []));
}

export function unreferencedVolumes(volumes: readonly VolumeInfo[], referenced: ReadonlySet<string>): Problem[] {
  return volumes
    .filter(({ handle }) => !referenced.has(handle))
    .map(({ name, handle, size }) => [
      `No PersistentVolume refers to ${name} (${formatSize(size)}). It may be new, retained, or another cluster's.`,
      `Only if nobody needs its data, run \`hawser volume delete ${handle}\`.`,
    ]);
}
