import type { KubeClient } from '@hawser/kube';
import { CONFIG_MAPS } from '@hawser/kube-controllers/internal';
import { AlreadyExists } from '@hawser/sdk';

/** Lists that the Ceph back end reads live, in ceph-csi's formats: the clusters, and what mirrored peers' ids mean here. */
export const CEPH_FILES = [
  { configMap: 'hawser-ceph-clusters', file: 'config.json', setting: 'clustersFile' },
  { configMap: 'hawser-ceph-cluster-mapping', file: 'cluster-mapping.json', setting: 'clusterMappingFile' },
] as const;

/** They are the administrator's from then on: never rewritten, and owned by nothing, so never collected. */
export async function createCephFiles(client: KubeClient, namespace: string, signal: AbortSignal): Promise<void> {
  for (const { configMap: name, file } of CEPH_FILES) {
    try {
      await client.create(CONFIG_MAPS, { metadata: { name, namespace }, data: { [file]: '[]' } }, signal);
    } catch (error) {
      if (!(error instanceof AlreadyExists)) throw error;
    }
  }
}
