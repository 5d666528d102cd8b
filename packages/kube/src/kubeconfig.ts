import { InvalidArgument, messageOf } from '@hawser/sdk';
import type { KubeConfig } from '@kubernetes/client-node';

export interface ClusterConfig {
  readonly config: KubeConfig;
  readonly server: string;
  readonly namespace: string;
}

/** Finds the cluster as kubectl would: in the given file, `KUBECONFIG`, `~/.kube/config`, or the pod's service account. */
export async function findCluster(file: string | undefined): Promise<ClusterConfig> {
  // The package's entry point loads every generated API, at 70 MiB. From this module a bundler can leave them out.
  const { KubeConfig } = await import('@kubernetes/client-node/dist/config.js');
  const config = new KubeConfig();
  try {
    if (file === undefined) config.loadFromDefault();
    else config.loadFromFile(file);
  } catch (error) {
    // After its first line, a YAML error quotes the file, which holds secrets.
    const [why] = messageOf(error).split('\n');
    throw new InvalidArgument(`The kubeconfig cannot be read: ${why ?? ''}. Correct it, or name another.`);
  }
  // Without any configuration, client-node assumes a cluster at http://localhost:8080.
  const server = config.getCurrentCluster()?.server;
  if (!server?.startsWith('https://')) {
    throw new InvalidArgument(
      'No Kubernetes cluster with an https:// address is configured. Set KUBECONFIG, or run in a pod with a service account.',
    );
  }
  const namespace = config.getContextObject(config.getCurrentContext())?.namespace?.trim() ?? 'default';
  return { config, server: server.replace(/\/$/, ''), namespace };
}
