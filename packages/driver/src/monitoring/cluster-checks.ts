import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { CsiServer } from '@hawser/frontend-csi';
import type { Finding } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { waitUntil } from '@hawser/sdk/util';
import { failure } from '../doctor/findings.js';
import { checkRegistration } from '../doctor/registration.js';
import { type ResolvedOptions, isDeployedController } from '../options.js';
import { folderBehindLink } from './kubelet-link.js';

/** kubelet looks for new sockets once a second. Without this wait, a new pod would be unready until its second probe. */
const REGISTRATION_MS = 3000;

/** What the probes and metrics ask about the cluster around a driver. */
export interface ClusterChecks {
  /** Whether kubelet can use this node's driver. */
  readonly kubelet?: (signal: AbortSignal) => Promise<Finding[]>;
  /** The nodes that have a ready controller, for a back end that can fail over. */
  readonly controllerNodes?: (signal: AbortSignal) => Promise<string[]>;
}

export async function clusterChecks(engine: Engine, csi: CsiServer, options: ResolvedOptions): Promise<ClusterChecks> {
  const { kubernetes, kubeletDir, namespace } = options;
  const checksKubelet = kubernetes && engine.mounts !== undefined && kubeletDir !== undefined;
  const kubelet = checksKubelet ? (signal: AbortSignal) => checkKubelet(kubeletDir, csi, signal) : undefined;
  if (!isDeployedController(options)) return { kubelet };
  const [{ canFailOver }, { readControllerNodes }] = await Promise.all([
    import('@hawser/kube-controllers/internal'),
    import('../doctor/kubernetes.js'),
  ]);
  if (!canFailOver(engine)) return { kubelet };
  return { kubelet, controllerNodes: (signal) => readControllerNodes(engine.name, namespace, signal) };
}

export async function checkKubelet(
  dir: string,
  csi: Pick<CsiServer, 'registration'>,
  signal: AbortSignal,
): Promise<Finding[]> {
  // This also covers a driver that serves only Flex, and so does not register.
  if (!existsSync(join(dir, 'pods'))) {
    const detail = `${dir} is not kubelet's folder, since it has no folder "pods".`;
    return [failure("kubelet's folder", [detail, "Set kubeletDir (--kubelet-dir) to kubelet's --root-dir."])];
  }
  const real = await folderBehindLink(dir);
  if (real !== undefined) {
    const detail = `On the node, ${dir} is only a link to kubelet's folder.`;
    return [failure("kubelet's folder", [detail, `Set kubeletDir (--kubelet-dir) to ${real}.`])];
  }
  await waitUntil(() => csi.registration()?.registered !== false, REGISTRATION_MS, signal);
  const registration = csi.registration();
  return registration ? [checkRegistration(registration)] : [];
}
