import type { Holder } from '@hawser/frontend-csi/client';
import { type KubeClient, NODES, connectKube } from '@hawser/kube';
import { PODS, VOLUMES, addressOf, controllerNodes, isReady, labelsOf } from '@hawser/kube-controllers/internal';
import type { ClusterView } from './problems.js';

/** Asks Kubernetes about the nodes and pods that these holders name. */
export function readClusterView(holders: readonly Holder[], signal: AbortSignal): Promise<ClusterView> {
  return withKube(async (kube) => {
    const nodes = (await kube.list(NODES, {}, signal)).map((node) => [node.metadata.name, isReady(node)] as const);
    const named = holders.flatMap(({ pods }) => pods).filter(({ name, namespace }) => name && namespace);
    const gonePods = new Set(named.map(({ uid }) => uid));
    for (const namespace of new Set(named.map((pod) => pod.namespace))) {
      for (const { metadata } of await kube.list(PODS, { namespace }, signal)) gonePods.delete(metadata.uid);
    }
    return { nodes: new Map(nodes), gonePods };
  });
}

/** The handles that PersistentVolumes name, through CSI or Flex. */
export async function referencedHandles(signal: AbortSignal): Promise<Set<string>> {
  const volumes = await withKube((kube) => kube.list(VOLUMES, {}, signal));
  return new Set(
    volumes.flatMap(({ spec }) => spec?.csi?.volumeHandle ?? Object.values(spec?.flexVolume?.options ?? {})),
  );
}

/** By the node's name. */
export async function readyNodeAddresses(signal: AbortSignal): Promise<Map<string, string | undefined>> {
  const nodes = await withKube((kube) => kube.list(NODES, {}, signal));
  return new Map(nodes.filter(isReady).map((node) => [node.metadata.name, addressOf(node)]));
}

/** The nodes on which one of the back end's controllers is ready. */
export function readControllerNodes(
  backend: string,
  namespace: string | undefined,
  signal: AbortSignal,
): Promise<string[]> {
  const labelSelector = Object.entries(labelsOf(backend, 'controller'))
    .map((label) => label.join('='))
    .join();
  return withKube(async (kube) =>
    controllerNodes(await kube.list(PODS, { namespace: namespace ?? kube.namespace, labelSelector }, signal)),
  );
}

async function withKube<T>(work: (kube: KubeClient) => Promise<T>): Promise<T> {
  const kube = await connectKube();
  return work(kube).finally(() => kube.close());
}
