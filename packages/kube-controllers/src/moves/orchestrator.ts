import type { KubeClient, Stored } from '@hawser/kube';
import { PermissionDenied, Refused } from '@hawser/sdk';
import type { Engine, MoveOrchestrator, VolumeInfo } from '@hawser/sdk/engine';
import { boundClaimOf, isMountOf, podsOf } from '../claim-users.js';
import { evict } from '../eviction.js';
import type { Claim, PersistentVolume, Pod } from '../kinds.js';
import type { MoveContext } from './context.js';
import { follow, volumesWith } from './following.js';
import { keptVolumes } from './kept-volumes.js';
import { findObstacle, whyNotEvict } from './obstacles.js';

/** What the orchestrator works with. */
export interface MoveOrchestratorOptions {
  readonly client: KubeClient;
  /** The engine that it is passed to, which does not exist yet. */
  readonly engine: () => Engine | Promise<Engine>;
  /** Where a PV is kept while it is replaced: the client's namespace by default. */
  readonly namespace?: string;
}

/** A move may wait for hours, and finding a handle's PV takes a list of them all. */
const REMEMBER_MS = 60_000;

/** For the engine's option `moveOrchestrator`. It evicts a volume's pods, and has its PV name the new node. */
export function createMoveOrchestrator(options: MoveOrchestratorOptions): MoveOrchestrator {
  return new KubeMoveOrchestrator(options);
}

class KubeMoveOrchestrator implements MoveOrchestrator {
  private readonly found = new Map<string, { readonly at: number; readonly volumes: readonly PersistentVolume[] }>();

  constructor(private readonly options: MoveOrchestratorOptions) {}

  async check({ handle }: VolumeInfo, node: string, signal: AbortSignal): Promise<void> {
    const context = await this.context();
    const { client } = context;
    const volumes = await volumesWith(client, handle, signal);
    // This and the dry run show a missing right now, and not once the pods are down.
    await keptVolumes(context, signal);
    for (const volume of volumes) {
      const obstacle = await findObstacle(context, volume, node, signal);
      if (obstacle) throw new Refused(obstacle.message);
    }
    const [user] = await usersOf(client, volumes, signal);
    if (!user) return;
    await client.evict(user.pod.metadata, signal, { dryRun: true }).catch((cause: unknown) => {
      if (cause instanceof PermissionDenied)
        throw new PermissionDenied(`${cause.message} Compare the controller's rights with the chart's.`, { cause });
    });
  }

  async stopUsers(handle: string, signal: AbortSignal): Promise<void> {
    const { client, engine } = await this.context();
    const users = await usersOf(client, await this.volumesOf(handle, signal), signal);
    const holds = await engine.holds.list({ handle }, { signal });
    const mounts = holds.flatMap(({ holders }) => holders.flatMap(({ pods }) => pods));
    // A replacement stays `Pending`, since the engine refuses its mount. A pod in its init containers is `Pending` too.
    const holding = users.filter(
      ({ pod }) => pod.status?.phase !== 'Pending' || mounts.some((mount) => isMountOf(mount, pod)),
    );
    const evictions = holding.map(async ({ pod, claim }) => {
      const why = whyNotEvict(pod, claim);
      if (why !== undefined) throw new Refused(why);
      await evict(client, pod, signal);
    });
    await Promise.allSettled(evictions);
    for (const eviction of evictions) await eviction;
  }

  async follow(volume: VolumeInfo, signal: AbortSignal): Promise<void> {
    await follow(await this.context(), volume, signal);
  }

  private async volumesOf(handle: string, signal: AbortSignal): Promise<readonly PersistentVolume[]> {
    const now = performance.now();
    for (const [key, { at }] of this.found) if (now - at > REMEMBER_MS) this.found.delete(key);
    const entry = this.found.get(handle) ?? {
      at: now,
      volumes: await volumesWith(this.options.client, handle, signal),
    };
    this.found.set(handle, entry);
    return entry.volumes;
  }

  private async context(): Promise<MoveContext> {
    const { client, engine, namespace = client.namespace } = this.options;
    return { client, engine: await engine(), namespace };
  }
}

async function usersOf(
  client: KubeClient,
  volumes: readonly PersistentVolume[],
  signal: AbortSignal,
): Promise<{ pod: Stored<Pod>; claim: Claim }[]> {
  const ofVolume = async (volume: PersistentVolume): ReturnType<typeof usersOf> => {
    const claim = await boundClaimOf(client, volume, signal);
    return claim ? (await podsOf(client, claim, signal)).users.map((pod) => ({ pod, claim })) : [];
  };
  return (await Promise.all(volumes.map(ofVolume))).flat();
}
