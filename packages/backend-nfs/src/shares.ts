import {
  CONFIG,
  type Call,
  type Capacity,
  Executor,
  HawserError,
  type Lifecycle,
  Machine,
  Mounter,
  type NodeInventory,
  type NodeReport,
  PermissionDenied,
  TemporaryMounts,
  inject,
  messageOf,
} from '@hawser/sdk';
import { MountedShare } from './mounted-share.js';
import { sourceOf } from './refs.js';
import { ServerProbe } from './server-probe.js';
import type { Config, Share } from './settings.js';

/**
 * Every mount is tried once, in the foreground, and gets a superblock of its own. NFS shows `/` as the root of each
 * mount, so only the superblock's device number tells one volume from another in the mount table.
 */
const ALWAYS = ['fg', 'retry=0', 'nosharecache'];

/** Hawser's own mounts give up on a dead server, see what other machines have just written, and need no rpc.statd. */
const FOR_RECORDS = ['soft', 'timeo=100', 'retrans=2', 'actimeo=0', 'lookupcache=none', 'nolock'];

/** Mounts shares, each for one call, so that no call depends on another's mount or on another's server. */
export class Shares implements NodeInventory, Capacity<Share>, Lifecycle {
  constructor(
    @inject(CONFIG) private readonly config: Config,
    @inject(Machine) private readonly machine: Machine,
    @inject(TemporaryMounts) private readonly mounts: TemporaryMounts,
    @inject(ServerProbe) private readonly probe: ServerProbe,
    @inject(Executor) private readonly executor: Executor,
    @inject(Mounter) private readonly mounter: Mounter,
  ) {}

  start(call: Call): Promise<void> {
    return this.mounts.sweep(call);
  }

  /** Shares are not pools. All pools go into one report, for which a dead server would keep every volume waiting. */
  describe(): Promise<NodeReport> {
    return Promise.resolve({ pools: [] });
  }

  available(share: Share, call: Call): Promise<number> {
    return this.use(share, call, async ({ root }) => (await this.mounter.usage(root, call)).bytes.available);
  }

  /** `wanted` are the options of a mount that pods will use. */
  async use<T>(
    share: Share,
    call: Call,
    work: (mounted: MountedShare) => Promise<T>,
    wanted: readonly string[] = FOR_RECORDS,
  ): Promise<T> {
    const from = sourceOf(share);
    const options = [...this.config.mountOptions, ...wanted, ...ALWAYS];
    await this.probe.requireAnswer(share.server, options, call);
    const progress = { mounted: false };
    try {
      return await this.mounts.use({ type: 'nfs', from, options }, call, (root) => {
        progress.mounted = true;
        return work(new MountedShare(from, root, this.executor, call));
      });
    } catch (cause) {
      throw progress.mounted || call.signal.aborted ? cause : this.mountFailure(from, cause);
    }
  }

  private mountFailure(from: string, cause: unknown): HawserError {
    if (!this.machine.privileged) return new PermissionDenied(`${from} cannot be mounted. ${NEEDS_ROOT}`, { cause });
    const reason = messageOf(cause);
    if (reason.includes('unknown filesystem type'))
      return new HawserError('Refused', `This machine's kernel has no NFS client. Load the module nfs.`, { cause });
    const [code, remedy] = /access denied|not permitted|permission denied/i.test(reason)
      ? (['PermissionDenied', 'Export it to this machine, and run Hawser with the right to mount.'] as const)
      : /mount option/.test(reason)
        ? (['InvalidArgument', 'Check the mount options.'] as const)
        : (['Unavailable', 'Check that the server runs, and exports that path.'] as const);
    return new HawserError(code, `${from} cannot be mounted (${reason}). ${remedy}`, { cause });
  }
}

export const NEEDS_ROOT =
  'Run Hawser as root, the controller too. On Kubernetes, set "privilegedController: true" in the StorageBackend.';
