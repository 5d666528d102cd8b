// What the lab's containers have printed, read from their nodes' disks. Asking the API server would slow the cluster down.
import { existsSync, readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import type { KubeLab } from '../lab/labs.js';

export const WORKERS = ['node1', 'node2'];

/** The lines of one container in each pod whose `NAMESPACE_NAME_UID` matches, with the time at which containerd got them. */
export function linesOf(kube: KubeLab, pods: RegExp, container: string) {
  const folders = WORKERS.map((node) => join(kube.dir, node, 'log/pods')).filter(existsSync);
  const files = folders.flatMap((folder) =>
    readdirSync(folder).flatMap((pod) => (pods.test(pod) ? join(folder, pod, container, '0.log') : [])),
  );
  return files
    .filter(existsSync)
    .flatMap((file) => [...readFileSync(file, 'utf8').matchAll(/^(\S+) std\w+ F (.*)\n/gm)])
    .map(([, time, text]) => ({ at: Date.parse(time), text }));
}

/** The operations that a back end's drivers have logged, each at its end. */
export function operationsOf(kube: KubeLab, backend: string) {
  return linesOf(kube, new RegExp(`^hawser_.*${backend}-(node|controller)-`), 'hawser').flatMap(({ at, text }) => {
    const { operation, outcome, durationMs, msg } = text.startsWith('{') ? JSON.parse(text) : { operation: undefined };
    return outcome === undefined
      ? []
      : {
          at,
          operation: String(operation),
          outcome: String(outcome),
          durationMs: Number(durationMs),
          message: String(msg),
        };
  });
}
