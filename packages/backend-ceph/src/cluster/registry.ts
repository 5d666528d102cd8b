import { CONFIG, InvalidArgument, Unavailable, inject, z } from '@hawser/sdk';
import type { Address } from '../address.js';
import type { Config } from '../config.js';
import { readIfPresent } from '../read-if-present.js';
import { JsonListFile } from './json-list-file.js';

/** A configured Ceph cluster, with the RADOS namespace and the subvolume group that Hawser uses in it. */
export interface CephCluster {
  readonly id: string;
  readonly configFile?: string;
  readonly monitors?: readonly string[];
  readonly radosNamespace: string;
  readonly subvolumeGroup: string;
  /** For every CephFS volume. Rook asks for encryption on the wire here. */
  readonly kernelMountOptions?: string;
  readonly fuseMountOptions?: string;
  /** Where ceph-csi has its journal of subvolumes, and the name of its directories, if not its defaults. */
  readonly journalNamespace?: string;
  readonly csiInstance?: string;
}

const DEFAULT_ID = 'default';
const UNNAMED = '(unnamed)';
const SYSTEM_CONFIG = '/etc/ceph/ceph.conf';

const plain = z.string().regex(/^(\w[\w.-]*)?$/);

/** As in `mon_host`, commas, semicolons and spaces all separate addresses. Ceph validates the addresses. */
const monitorsSchema = z
  .union([z.array(z.string()), z.string()])
  .transform((given) =>
    [given]
      .flat()
      .flatMap((text) => text.replace(/\s*,\s*/g, ',').split(/[\s;]+|^,+|,+$/))
      .filter(Boolean),
  )
  .pipe(z.array(z.string().regex(/^[\w.:,/%[\]-]+$/, 'it is not an address')).min(1, 'it names no monitor'));

const clusterSchema = z.object({
  clusterID: plain.min(1),
  monitors: monitorsSchema,
  radosNamespace: plain.nullish(),
  rbd: z.object({ radosNamespace: plain.nullish() }).nullish(),
  cephFS: z
    .object({
      subvolumeGroup: plain.nullish(),
      radosNamespace: plain.nullish(),
      kernelMountOptions: z.string().nullish(),
      fuseMountOptions: z.string().nullish(),
    })
    .nullish(),
});

const pairs = z.record(z.string(), z.union([z.string(), z.number()]).transform(String));
const mappingSchema = z.object({
  clusterIDMapping: pairs.nullish(),
  RBDPoolIDMapping: z.array(pairs).nullish(),
  CephFSFscIDMapping: z.array(pairs).nullish(),
});

/** The name of a pool or a filesystem in reports. It includes the cluster, since two clusters may use the same name. */
export function reportedName(cluster: string, name: string): string {
  return cluster === DEFAULT_ID ? name : `${cluster}/${name}`;
}

/** The clusters that are configured now. */
export class ClusterRegistry {
  private readonly listed;
  private readonly mappings;

  constructor(@inject(CONFIG) private readonly config: Config) {
    this.listed = new JsonListFile(config.clustersFile, clusterSchema);
    this.mappings = new JsonListFile(config.clusterMappingFile, mappingSchema);
  }

  /** Listed clusters whose entry is invalid. A request for one of them fails, and is never sent to another cluster. */
  unusable(): { id: string; problem: string }[] {
    const { good, bad } = this.listed.read();
    return bad
      .map(({ entry, problem }) => ({
        id: clusterSchema.pick({ clusterID: true }).safeParse(entry).data?.clusterID ?? UNNAMED,
        problem,
      }))
      .filter(({ id }) => !good.some(({ clusterID }) => clusterID === id));
  }

  all(): CephCluster[] {
    const unusable = this.unusable();
    const listed = this.listed.read().good.map(({ clusterID, monitors, radosNamespace, rbd, cephFS }) => ({
      id: clusterID,
      monitors,
      radosNamespace: rbd?.radosNamespace || radosNamespace || '',
      subvolumeGroup: cephFS?.subvolumeGroup || 'csi',
      kernelMountOptions: cephFS?.kernelMountOptions ?? undefined,
      fuseMountOptions: cephFS?.fuseMountOptions ?? undefined,
      journalNamespace: cephFS?.radosNamespace || undefined,
      csiInstance: this.config.csiInstance,
    }));
    const configFile =
      this.config.configFile ??
      (listed.length + unusable.length === 0 && readIfPresent(SYSTEM_CONFIG) !== '' ? SYSTEM_CONFIG : undefined);
    if (configFile === undefined || [...listed, ...unusable].some(({ id }) => id === DEFAULT_ID)) return listed;
    return [{ id: DEFAULT_ID, configFile, radosNamespace: '', subvolumeGroup: 'csi' }, ...listed];
  }

  /** The cluster that a class names. If only a ceph.conf is configured, any `clusterID` means that cluster. */
  forClass(id: string | undefined): CephCluster {
    const [all, unusable] = [this.all(), this.unusable()];
    this.refuseUnusable(id ?? (all.length === 0 ? unusable[0]?.id : undefined) ?? DEFAULT_ID);
    // Invalid entries count too: a class that names no cluster may have meant one of them.
    const only = all.length + unusable.length === 1 ? all[0] : undefined;
    const found =
      id === undefined
        ? (all.find((cluster) => cluster.id === DEFAULT_ID) ?? only)
        : (all.find((cluster) => cluster.id === id) ?? (only?.configFile === undefined ? undefined : only));
    if (found) return found;
    if (id !== undefined || all.length === 0) throw new InvalidArgument(unknown(id, all));
    throw new InvalidArgument(`The parameter "clusterID" is required. Choose from ${names([...all, ...unusable])}.`);
  }

  /** Finds an address's cluster. The address of a mirrored peer is translated to that of the local mirror. */
  locate<T extends Address>(address: T): { cluster: CephCluster; address: T } {
    const all = this.all();
    const own = all.find(({ id }) => id === address.cluster);
    if (own) return { cluster: own, address };
    this.refuseUnusable(address.cluster);
    const mirror = this.mirrorOf(address);
    if (mirror) return mirror;
    // Not "no such volume": that would let a deletion succeed while the cluster's entry is missing.
    const remedy =
      this.mappings.read().bad[0]?.problem ?? 'For a mirrored peer, map its pools in "clusterMappingFile".';
    throw new Unavailable(`${unknown(address.cluster, all)} ${remedy}`);
  }

  /** Translates an address by the cluster mappings, if one covers it. */
  mirrorOf<T extends Address>(address: T): { cluster: CephCluster; address: T } | undefined {
    const all = this.all();
    for (const mapping of this.mappings.read().good) {
      for (const pair of Object.entries(mapping.clusterIDMapping ?? {})) {
        // Both sites may share one file, so a pair counts in either direction.
        const [from, to] = pair[0] === address.cluster ? ([0, 1] as const) : ([1, 0] as const);
        const cluster = pair[from] === address.cluster ? all.find(({ id }) => id === pair[to]) : undefined;
        if (!cluster) continue;
        const [field, id, ids] =
          address.type === 'rbd'
            ? ['pool', address.pool, mapping.RBDPoolIDMapping]
            : ['filesystem', address.filesystem, mapping.CephFSFscIDMapping];
        const local = ids?.flatMap((entry) => Object.entries(entry)).find((ends) => ends[from] === String(id))?.[to];
        if (local !== undefined)
          return { cluster, address: { ...address, cluster: cluster.id, [field]: Number(local) } };
      }
    }
    return undefined;
  }

  private refuseUnusable(wanted: string): void {
    const { problem } = this.unusable().find(({ id }) => id === wanted) ?? {};
    if (problem !== undefined) throw new Unavailable(`Ceph cluster ${wanted} cannot be used. ${problem}`);
  }
}

function unknown(id: string | undefined, all: readonly CephCluster[]): string {
  if (all.length === 0) return 'No Ceph cluster is configured. Set "configFile", or list one in "clustersFile".';
  return `The Ceph cluster "${String(id)}" is not configured. Add it to "clustersFile", which has ${names(all)}.`;
}

function names(all: readonly Pick<CephCluster, 'id'>[]): string {
  return all.map(({ id }) => `"${id}"`).join(', ');
}
