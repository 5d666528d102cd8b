import type { BackendOptions, KeyProviders } from '@hawser/sdk/engine';
import type { Store } from '@hawser/sdk/store';
import { DEFAULT_DATA_DIR, DEFAULT_ENDPOINT } from './internal/index.js';

/** How to run a driver. Only `backend` is required, and the defaults are those of `hawser serve`. */
export interface DriverOptions extends Omit<BackendOptions, 'dataDir'> {
  /** Where state and local volumes are kept: `/var/lib/hawser` for root, and `~/.local/state/hawser` for others. */
  readonly dataDir?: string;
  /** The CSI socket: `unix:///run/hawser/csi.sock` for root, and `csi.sock` in the default `dataDir` for others. */
  readonly endpoint?: string;
  /** The CSI driver's name, `NAME.hawser.dev` by default. PersistentVolumes have it, so it cannot change later. */
  readonly driverName?: string;
  /** Other CSI drivers whose volumes are served in place, each under its own name on `DRIVER.sock` beside the endpoint. */
  readonly takeOver?: readonly string[];

  /**
   * Where holds are kept: `embedded`, `kubernetes`, `etcd://HOST:PORT[,HOST:PORT…]`, `etcds://…`, or a store that you
   * opened and will close. The embedded store guards one machine, so it is the default only for a `node`-scope back end.
   */
  readonly store?: Store | string;
  /** Where the `kubernetes` store keeps its Leases. The pod's own namespace by default. */
  readonly namespace?: string;
  /** PEM files for an `etcd://` store. Any of them turns TLS on. */
  readonly etcdTls?: { readonly caFile?: string; readonly certFile?: string; readonly keyFile?: string };
  /** The IP address on which this node waits for the other end of a transfer. By default it offers all of its own. */
  readonly transferAddress?: string;

  /**
   * What a class's `encryptionKMSID` may name: a YAML or JSON file of providers by id, which is checked at the start and
   * may change later, or a function that finds one.
   */
  readonly keyProviders?: string | KeyProviders;

  /** kubelet's root folder. With it, a node registers with kubelet. */
  readonly kubeletDir?: string;
  /** kubelet's volume plugin folder. With it, the FlexVolume driver is installed there and served. */
  readonly flexDir?: string;
  /** Whether a pod's own spec may name a Flex volume. By default `refuse` with `kubernetes`, and otherwise `allow`. */
  readonly flexInline?: 'allow' | 'refuse';
  /** The front ends whose classes get new volumes: both by default. Without `csi`, a node does not register with kubelet. */
  readonly frontEnds?: readonly ('csi' | 'flex')[];

  /**
   * Whether the driver serves a Kubernetes cluster. If so, the controller's role runs failover and the volume
   * controllers. By default, whether `store` is the string `kubernetes`.
   */
  readonly kubernetes?: boolean;
  /** The timing of failover. */
  readonly failover?: {
    /** How long a node must be silent to count as lost. By default it is probed, and gets 15 only if that tells nothing. */
    readonly graceSeconds?: number;
    /** How often holds are compared with the cluster, to release stale ones. 60 by default, and 0 for never. */
    readonly comparisonSeconds?: number;
  };
  /** The controllers for claims and snapshots. `false` leaves those to the standard CSI sidecars. */
  readonly volumeControllers?:
    | false
    | {
        /** Where their own objects and the recycler pods are kept. By default, the driver's `namespace`. */
        readonly namespace?: string;
        /** The StorageBackend in whose status they report what the back end can do. */
        readonly storageBackend?: string;
        readonly recycler?: RecyclerOptions;
      };

  /**
   * `HOST:PORT`, or `:PORT` for every interface. With it, `/metrics`, `/livez` and `/readyz` are served there, and a node
   * takes failover's probes.
   */
  readonly metricsAddress?: string;
  /**
   * For a program that is only this driver. SIGTERM or SIGINT then stops the driver and ends the process, within 28
   * seconds. An uncaught exception is logged and ends it at once, and an unhandled rejection is only logged.
   */
  readonly manageProcess?: boolean;
}

/** The pod that empties a released volume whose reclaim policy is to recycle it. */
export interface RecyclerOptions {
  /** An image that has `find`. */
  readonly image?: string;
  /** A file with a Pod in YAML, in place of the built-in one. It must mount the volume named `volume`. */
  readonly templateFile?: string;
  /** The pod's shortest deadline. 300 by default. */
  readonly minimumSeconds?: number;
  /** Its deadline for each GiB of the volume. 30 by default. */
  readonly secondsPerGib?: number;
}

export type ResolvedOptions = DriverOptions &
  Required<Pick<DriverOptions, 'dataDir' | 'endpoint' | 'role' | 'kubernetes'>>;

export function withDefaults(options: DriverOptions): ResolvedOptions {
  const { dataDir = DEFAULT_DATA_DIR, endpoint = DEFAULT_ENDPOINT, role = 'all' } = options;
  return { ...options, dataDir, endpoint, role, kubernetes: options.kubernetes ?? options.store === 'kubernetes' };
}

/** Whether the operator deployed this controller, so that the others can be found by their pods' labels. */
export function isDeployedController({ kubernetes, role, volumeControllers }: ResolvedOptions): boolean {
  return (
    kubernetes && role !== 'node' && volumeControllers !== false && volumeControllers?.storageBackend !== undefined
  );
}

export function mayFailOver({ scope, fencer }: DriverOptions['backend']): boolean {
  return scope === 'cluster' && fencer !== undefined;
}
