import { type Stored, Watch, WorkQueue } from '@hawser/kube';
import { Loop } from '@hawser/sdk/util';
import {
  ATTACHMENTS,
  CLAIMS,
  type Claim,
  PODS,
  type PersistentVolume,
  type StorageClass,
  type VolumeAttachment,
} from '../kinds.js';
import { withoutLastApplied } from '../metadata.js';
import { BACKEND_LABEL, isServedBy, isTakenOver } from '../names.js';
import { reportAbnormalVolumes } from './abnormal-volumes.js';
import type { ReconcileContext } from './context.js';
import { expand } from './expansion.js';
import { IntentStore } from './intent-store.js';
import { modify } from './modification.js';
import { isModifyProgress } from './modify-status.js';
import { volumeNameOf } from './provisioning-intent.js';
import { Provisioning, awaitedFrontEnd, classNameOf } from './provisioning.js';
import { reclaim } from './reclaiming.js';
import { RECYCLING_LABEL, Recycling } from './recycling.js';
import { isResizing } from './resize-status.js';
import { runSourceProtection } from './source-protection.js';
import { indexWatch } from './watch-index.js';

const CONCURRENCY = 16;

/**
 * Provisions, expands, modifies, recycles and deletes volumes. The queue's key is the PV's name, even before the PV exists, so
 * that two operations on one volume never overlap.
 */
export async function runClaims(
  context: ReconcileContext,
  classes: Watch<StorageClass>,
  volumes: Watch<PersistentVolume>,
  signal: AbortSignal,
): Promise<void> {
  const { client, engine, namespace } = context;
  const { log } = engine;
  const claims = new Map<string, Stored<Claim>>();
  const attachments = new Watch(client, ATTACHMENTS, { log, trim: trimAttachment });
  const attachmentsOf = indexWatch(attachments, ({ spec }) => spec.source.persistentVolumeName);
  const intents = new IntentStore(context);
  const provisioning = new Provisioning(context, intents, classes);
  const recycling = new Recycling(context, (name, ms) => queue.addAfter(name, ms));

  const reconcile = async (name: string, run: AbortSignal): Promise<void> => {
    const volume = volumes.get(name);
    if (!volume) return provisioning.provision(name, claims.get(name), run);
    if (!isServedBy(engine, volume)) return;
    // If an old provisioner made the PV first, the intent may be the only trace of Hawser's volume.
    if (!isTakenOver(engine, volume.spec?.csi?.driver)) await intents.remove(name, run);
    const [attachment] = attachmentsOf(name);
    const waitMs = await reclaim(context, volume, attachment?.spec.nodeName, run);
    if (waitMs !== undefined) queue.addAfter(name, waitMs);
    await recycling.reconcile(volume, run);
    const claim = claims.get(name);
    if (!claim) return;
    // Neither holds up the other by failing.
    await expand(context, claim, volume, run).finally(() => modify(context, claim, volume, run));
  };
  const queue: WorkQueue = new WorkQueue(reconcile, { name: 'volumes', log, concurrency: CONCURRENCY });

  const claimWatch = new Watch(client, CLAIMS, { log, trim: withoutLastApplied }).onChange((_key, claim, previous) => {
    if (previous && claims.get(keyOfClaim(previous))?.metadata.uid === previous.metadata.uid)
      claims.delete(keyOfClaim(previous));
    // Any claim may name any PV, but only the one that is bound to it counts.
    if (!claim || !(claim.status?.phase === 'Bound' || awaitedFrontEnd(engine, claim))) return;
    claims.set(keyOfClaim(claim), claim);
    if (!previous || !isOwnProgress(claim, previous)) queue.add(keyOfClaim(claim));
  });
  volumes.onChange((name, volume) => {
    if (volume) queue.add(name);
  });
  for (const { metadata } of volumes.list()) queue.add(metadata.name);
  attachments.onChange((_key, attachment, previous) => {
    const name = previous?.spec.source.persistentVolumeName;
    if (!attachment && name !== undefined) queue.add(name);
  });
  classes.onChange((className) => {
    for (const [name, claim] of claims) if (classNameOf(claim) === className) queue.add(name);
  });
  const labelSelector = `${RECYCLING_LABEL},${BACKEND_LABEL}=${engine.name}`;
  const recyclers = new Watch(client, PODS, { namespace, labelSelector, log }).onChange((_key, pod, previous) => {
    queue.add((pod ?? previous)?.metadata.labels?.[RECYCLING_LABEL] ?? '');
  });

  // An old driver may have VolumeAttachments even if the back end needs none.
  const attaches = engine.abilities.grants || engine.takenOver.length > 0;
  const watches = [claimWatch, recyclers, ...(attaches ? [attachments] : [])];
  await Promise.all(watches.map((watch) => watch.start(signal)));
  // No volume is created until the intents of earlier leaders are known.
  await new Loop({ name: 'reading the provisioning intents', log, maxBackOffMs: 5000 }, async () => {
    for (const name of await intents.load(signal)) queue.add(name);
  }).runUntilSuccess(signal);
  await Promise.all([
    queue.run(signal),
    runSourceProtection(context, claimWatch, signal),
    reportAbnormalVolumes(context, volumes, signal),
  ]);
}

/** Whether a change to a claim only shows the controller's own attempt, and so must not cut its back-off short. */
export function isOwnProgress(claim: Claim, previous: Claim): boolean {
  const asksTheSame =
    claim.spec?.resources?.requests?.storage === previous.spec?.resources?.requests?.storage &&
    claim.spec?.volumeAttributesClassName === previous.spec?.volumeAttributesClassName;
  return asksTheSame && (isResizing(claim) || isModifyProgress(claim, previous));
}

function keyOfClaim(claim: Stored<Claim>): string {
  return claim.spec?.volumeName ?? volumeNameOf(claim);
}

function trimAttachment({ apiVersion, kind, metadata, spec }: Stored<VolumeAttachment>): Stored<VolumeAttachment> {
  const { name, uid, resourceVersion } = metadata;
  return { apiVersion, kind, metadata: { name, uid, resourceVersion }, spec };
}
