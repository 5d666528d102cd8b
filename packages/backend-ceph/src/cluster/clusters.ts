import { CONFIG, InvalidArgument, Unavailable, inject, messageOf, z } from '@hawser/sdk';
import type { Address } from '../address.js';
import type { Config } from '../config.js';
import { readIfPresent } from './files.js';

/** A Ceph cluster, and Hawser's place in it. */
export interface Cluster {
  readonly id: string;
  readonly configFile?: string;
  readonly monitors?: readonly string[];
  readonly radosNamespace: string;
  readonly subvolumeGroup: string;
}

const DEFAULT_ID = 'default';
const SYSTEM_CONFIG = '/etc/ceph/ceph.conf';

const plain = z.string().regex(/^(\w[\w.-]*)?$/);

const clustersSchema = z.array(
  z.object({
    clusterID: plain.min(1),
    monitors: z.array(z.string().regex(/^[\w.:,/[\]-]+$/)).min(1),
    radosNamespace: plain.optional(),
    rbd: z.object({ radosNamespace: plain.optional() }).optional(),
    cephFS: z.object({ subvolumeGroup: plain.optional() }).optional(),
  }),
);

const pairs = z.record(z.string(), z.string());
const mappingSchema = z.array(
  z.object({
    clusterIDMapping: pairs.nullish(),
    RBDPoolIDMapping: z.array(pairs).nullish(),
    CephFSFscIDMapping: z.array(pairs).nullish(),
  }),
);

/** What the inventory calls a pool or a filesystem. Two clusters may each have one of a name. */
export function reportedName(cluster: string, name: string): string {
  return cluster === DEFAULT_ID ? name : `${cluster}/${name}`;
}

/** A JSON list in a file that may change, be empty or be missing. */
class LiveList<T> {
  private last: { text: string; items: T[] } = { text: '', items: [] };

  constructor(
    private readonly path: string | undefined,
    private readonly schema: z.ZodType<T[]>,
  ) {}

  read(): T[] {
    const text = readIfPresent(this.path);
    try {
      if (text !== this.last.text) this.last = { text, items: text === '' ? [] : this.schema.parse(JSON.parse(text)) };
      return this.last.items;
    } catch (cause) {
      const reason = cause instanceof z.ZodError ? z.prettifyError(cause).replace(/\s+/g, ' ') : messageOf(cause);
      throw new Unavailable(`${String(this.path)} cannot be understood (${reason}). Correct it.`, { cause });
    }
  }
}

/** The clusters that are configured now. */
export class Clusters {
  private readonly listed;
  private readonly mappings;

  constructor(@inject(CONFIG) private readonly config: Config) {
    this.listed = new LiveList(config.clustersFile, clustersSchema);
    this.mappings = new LiveList(config.clusterMappingFile, mappingSchema);
  }

  all(): Cluster[] {
    const listed = this.listed.read().map(({ clusterID, monitors, radosNamespace, rbd, cephFS }) => ({
      id: clusterID,
      monitors,
      radosNamespace: rbd?.radosNamespace || radosNamespace || '',
      subvolumeGroup: cephFS?.subvolumeGroup || 'csi',
    }));
    const configFile =
      this.config.configFile ??
      (listed.length === 0 && readIfPresent(SYSTEM_CONFIG) !== '' ? SYSTEM_CONFIG : undefined);
    if (configFile === undefined || listed.some(({ id }) => id === DEFAULT_ID)) return listed;
    return [{ id: DEFAULT_ID, configFile, radosNamespace: '', subvolumeGroup: 'csi' }, ...listed];
  }

  /** The cluster that a class means. Where a ceph.conf is all there is, any `clusterID` means that one. */
  forClass(id: string | undefined): Cluster {
    const all = this.all();
    const only = all.length === 1 ? all[0] : undefined;
    const found =
      id === undefined
        ? (all.find((cluster) => cluster.id === DEFAULT_ID) ?? only)
        : (all.find((cluster) => cluster.id === id) ?? (only?.configFile === undefined ? undefined : only));
    if (found) return found;
    if (id !== undefined || all.length === 0) throw new InvalidArgument(unknown(id, all));
    throw new InvalidArgument(`The parameter "clusterID" is required. Choose from ${names(all)}.`);
  }

  /** Where a handle's address is here: itself, or the mirror of a peer's. */
  locate<T extends Address>(address: T): { cluster: Cluster; address: T } {
    const all = this.all();
    const own = all.find(({ id }) => id === address.cluster);
    if (own) return { cluster: own, address };
    for (const mapping of this.mappings.read()) {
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
    // Not "no such volume": that would let a deletion succeed while the cluster's entry is missing.
    throw new Unavailable(
      `${unknown(address.cluster, all)} For a mirrored peer, map its pools in "clusterMappingFile".`,
    );
  }
}

function unknown(id: string | undefined, all: readonly Cluster[]): string {
  if (all.length === 0) return 'No Ceph cluster is configured. Set "configFile", or list one in "clustersFile".';
  return `The Ceph cluster "${String(id)}" is not configured. Add it to "clustersFile", which has ${names(all)}.`;
}

function names(all: readonly Cluster[]): string {
  return all.map(({ id }) => `"${id}"`).join(', ');
}
