import type { BackendFile } from './kinds.js';

export interface BackendDefaults {
  /** Used if the StorageBackend has no `spec.files`. */
  readonly files: readonly BackendFile[];
  /** Where those files are mounted, under /etc/hawser. It also names the pods' volume. */
  readonly filesFolder: string;
  /** The setting that is given the folder of the pod's Secret. */
  readonly secretDirSetting: string;
}

/** By the StorageBackend's name. This is all that the operator knows of any back end. A change here restarts its pods. */
export const BACKEND_DEFAULTS: ReadonlyMap<string, BackendDefaults> = new Map([
  [
    'ceph',
    {
      // In ceph-csi's formats: the clusters, and the local cluster and pools for each mirrored peer's ids.
      files: [
        { configMap: 'hawser-ceph-clusters', key: 'config.json', setting: 'clustersFile', initialContent: '[]' },
        {
          configMap: 'hawser-ceph-cluster-mapping',
          key: 'cluster-mapping.json',
          setting: 'clusterMappingFile',
          initialContent: '[]',
        },
      ],
      filesFolder: 'ceph',
      secretDirSetting: 'secretDir',
    },
  ],
]);
