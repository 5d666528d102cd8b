import type { Stored } from '@hawser/kube';
import { CLAIMS, type Claim, PODS, type PersistentVolume, type Pod, VOLUMES } from '../kinds.js';
import { isDeleting } from '../metadata.js';
import { BACKEND_LABEL } from '../names.js';
import { type Context, explained } from './context.js';
import { RECYCLE } from './persistent-volume.js';
import { claimLives } from './reclaiming.js';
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
 * a marked PV is set free. It is never without a claimRef in between, so nobody else can bind it.
 */
export class Recycling {
  constructor(
    private readonly context: Context,
    private readonly checkAgain: (name: string, ms: number) => void,
  ) {}

  async reconcile(seen: Volume, signal: AbortSignal): Promise<void> {
    if (!this.isReserved(seen) && !isDue(seen)) return;
    // What follows destroys data, so it goes by the API server's word and not the watch's.
    const volume = await this.context.client.get(VOLUMES, seen.metadata, signal);
    if (volume) await explained(this.context, volume, 'VolumeFailedRecycle', () => this.step(volume, signal));
  }

  private async step(volume: Volume, signal: AbortSignal): Promise<void> {
    const { client, events } = this.context;
    const { annotations = {}, resourceVersion } = volume.metadata;
    const uid = volume.spec?.claimRef?.uid;
    const emptied = uid !== undefined && annotations[EMPTIED] === uid;

    if (isDue(volume)) {
      if (await claimLives(this.context, volume, signal)) return;
      const claimRef = emptied ? null : { ...this.claimName(volume), uid: null, resourceVersion: null };
      const metadata = { resourceVersion, annotations: { [EMPTIED]: null } };
      await client.patch(VOLUMES, volume.metadata, { metadata, spec: { claimRef } }, signal);
      if (emptied) events.record(volume, 'Normal', 'VolumeRecycled', 'The volume is empty, and available again.');
      return;
    }
    if (!this.isReserved(volume)) return;
    const claim = await client.get(CLAIMS, this.claimName(volume), signal);
    if (emptied || !asksForRecycling(volume)) {
      if (claim) await this.dismiss(claim, signal);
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
    if (isDeleting(claim)) return this.dismiss(claim, signal);
    if (!pod) {
      await client.create(PODS, recyclerPod(recycler, claim), signal);
      events.record(volume, 'Normal', 'Recycling', `Pod ${namespace}/${name} is emptying the volume.`);
    } else if (pod.status?.phase === 'Succeeded') {
      const { resourceVersion } = volume.metadata;
      const metadata = { resourceVersion, annotations: { [EMPTIED]: claim.metadata.uid } };
      await client.patch(VOLUMES, volume.metadata, { metadata }, signal);
    } else if (pod.status?.phase === 'Failed') {
      const message = `Pod ${namespace}/${name} failed, so the volume stays reserved: ${lastWords(pod)}`;
      events.record(volume, 'Warning', 'VolumeFailedRecycle', message);
      const wait = Date.parse(pod.metadata.creationTimestamp ?? '') + RETRY_MS - Date.now();
      if (wait > 0) this.checkAgain(volume.metadata.name, wait);
      else await client.delete(PODS, { name, namespace }, signal);
    }
  }

  /** A claim stays for as long as a pod names it, even one that has ended. */
  private async dismiss(claim: Stored<Claim>, signal: AbortSignal): Promise<void> {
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
  const fit = spec?.persistentVolumeReclaimPolicy === 'Retain' && spec.volumeMode !== 'Block';
  return fit && metadata.annotations?.[RECYCLE] === 'true' && !isDeleting(volume);
}

function isDue(volume: Volume): boolean {
  return asksForRecycling(volume) && volume.status?.phase === 'Released' && volume.spec?.claimRef?.uid !== undefined;
}

function lastWords({ status }: Pod): string {
  const ended = status?.containerStatuses?.map(({ state }) => state?.terminated).find((end) => end?.exitCode);
  return status?.message ?? ended?.message?.trim() ?? `exit code ${ended?.exitCode ?? 'unknown'}`;
}
