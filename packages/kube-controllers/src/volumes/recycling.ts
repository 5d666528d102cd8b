import type { Stored } from '@hawser/kube';
import { CLAIMS, type Claim, PODS, type PersistentVolume, type Pod, VOLUMES } from '../kinds.js';
import { isDeleting } from '../metadata.js';
import { BACKEND_LABEL } from '../names.js';
import { type ReconcileContext, withFailureEvent } from './context.js';
import { RECYCLE } from './persistent-volume.js';
import { boundClaimExists } from './reclaiming.js';
import { recyclerName, recyclerPod } from './recycler-pod.js';

/** On a recycler's claim and pod: the PV's name. */
export const RECYCLING_LABEL = 'hawser.dev/recycling';

/** On a PV: the uid of the recycler's claim under which it was emptied. */
const EMPTIED = 'hawser.dev/emptied-by';

/** How long a failed pod stays, for its logs, before the next try. */
const RETRY_MS = 5 * 60_000;

type Volume = Stored<PersistentVolume>;

/**
 * Empties released volumes. The PV is reserved for a claim of Hawser's own, a pod empties it, the PV is marked, and only
 * a marked PV is made available. It always has a claimRef in between, so nobody else can bind it.
 */
export class Recycling {
  constructor(
    private readonly context: ReconcileContext,
    private readonly requeueAfter: (name: string, ms: number) => void,
  ) {}

  async reconcile(seen: Volume, signal: AbortSignal): Promise<void> {
    if (!this.isReserved(seen) && !isReadyToRecycle(seen)) return;
    // The next steps destroy data, so read the PV from the API server and not from the watch's cache.
    const volume = await this.context.client.get(VOLUMES, seen.metadata, signal);
    if (volume) await withFailureEvent(this.context, volume, 'VolumeFailedRecycle', () => this.step(volume, signal));
  }

  private async step(volume: Volume, signal: AbortSignal): Promise<void> {
    const { client, events } = this.context;
    const { annotations = {}, resourceVersion } = volume.metadata;
    const uid = volume.spec?.claimRef?.uid;
    const emptied = uid !== undefined && annotations[EMPTIED] === uid;

    if (isReadyToRecycle(volume)) {
      if (await boundClaimExists(this.context, volume, signal)) return;
      const claimRef = emptied ? null : { ...this.claimName(volume), uid: null, resourceVersion: null };
      const metadata = { resourceVersion, annotations: { [EMPTIED]: null } };
      await client.patch(VOLUMES, volume.metadata, { metadata, spec: { claimRef } }, signal);
      if (emptied) events.record(volume, 'Normal', 'VolumeRecycled', 'The volume is empty, and available again.');
      return;
    }
    if (!this.isReserved(volume)) return;
    const claim = await client.get(CLAIMS, this.claimName(volume), signal);
    if (emptied || !asksForRecycling(volume)) {
      if (claim) await this.deleteRecycler(claim, signal);
    } else if (claim) {
      if (claim.metadata.uid === uid) await this.empty(volume, claim, signal);
    } else if (uid === undefined) {
      await client.create(CLAIMS, this.claimFor(volume), signal);
    }
  }

  private async empty(volume: Volume, claim: Stored<Claim>, signal: AbortSignal): Promise<void> {
    const { client, events, namespace, recycler } = this.context;
    const name = recyclerName(claim);
    const pod = await client.get(PODS, { name, namespace }, signal);
    if (isDeleting(claim)) return this.deleteRecycler(claim, signal);
    if (!pod) {
      await client.create(PODS, recyclerPod(recycler, claim), signal);
      events.record(volume, 'Normal', 'Recycling', `Pod ${namespace}/${name} is emptying the volume.`);
    } else if (pod.status?.phase === 'Succeeded') {
      const { resourceVersion } = volume.metadata;
      const metadata = { resourceVersion, annotations: { [EMPTIED]: claim.metadata.uid } };
      await client.patch(VOLUMES, volume.metadata, { metadata }, signal);
    } else if (pod.status?.phase === 'Failed') {
      const message = `Pod ${namespace}/${name} failed, so the volume stays reserved: ${failureMessageOf(pod)}`;
      events.record(volume, 'Warning', 'VolumeFailedRecycle', message);
      const wait = Date.parse(pod.metadata.creationTimestamp ?? '') + RETRY_MS - Date.now();
      if (wait > 0) this.requeueAfter(volume.metadata.name, wait);
      else await client.delete(PODS, { name, namespace }, signal);
    }
  }

  /** The pod goes first: Kubernetes keeps a claim while any pod names it, even one that has ended. */
  private async deleteRecycler(claim: Stored<Claim>, signal: AbortSignal): Promise<void> {
    const { client, namespace } = this.context;
    await client.delete(PODS, { name: recyclerName(claim), namespace }, signal);
    await client.delete(CLAIMS, { name: claim.metadata.name, namespace, uid: claim.metadata.uid }, signal);
  }

  private claimFor(volume: Volume): Claim {
    const { name } = volume.metadata;
    const { accessModes, capacity, storageClassName = '' } = volume.spec ?? {};
    const labels = { [BACKEND_LABEL]: this.context.engine.name, [RECYCLING_LABEL]: name };
    return {
      metadata: { ...this.claimName(volume), labels },
      spec: { volumeName: name, storageClassName, accessModes, resources: { requests: capacity } },
    };
  }

  private claimName({ metadata }: Volume): { name: string; namespace: string } {
    return { name: `recycle-${metadata.name}`, namespace: this.context.namespace };
  }

  private isReserved(volume: Volume): boolean {
    const { name, namespace } = this.claimName(volume);
    return volume.spec?.claimRef?.name === name && volume.spec.claimRef.namespace === namespace;
  }
}

function asksForRecycling(volume: Volume): boolean {
  const { metadata, spec } = volume;
  const eligible = spec?.persistentVolumeReclaimPolicy === 'Retain' && spec.volumeMode !== 'Block';
  return eligible && metadata.annotations?.[RECYCLE] === 'true' && !isDeleting(volume);
}

function isReadyToRecycle(volume: Volume): boolean {
  return asksForRecycling(volume) && volume.status?.phase === 'Released' && volume.spec?.claimRef?.uid !== undefined;
}

function failureMessageOf({ status }: Pod): string {
  const ended = status?.containerStatuses?.map(({ state }) => state?.terminated).find((end) => end?.exitCode);
  return status?.message ?? ended?.message?.trim() ?? `exit code ${ended?.exitCode ?? 'unknown'}`;
}
