import { type KubeObject, type Resource, type Stored, Watch, WorkQueue, keyOf } from '@hawser/kube';
import { looksLikeHandle } from '@hawser/sdk/engine';
import { CLAIMS, type Claim, SNAPSHOTS, SNAPSHOT_CONTENTS, VOLUMES, type VolumeSnapshot } from '../kinds.js';
import { isDeleting, removeFinalizers, setFinalizer } from '../metadata.js';
import { frontEndOf, handleOf } from '../names.js';
import type { ReconcileContext } from './context.js';
import { CLONE_FINALIZER, RESTORE_FINALIZER, copyFinalizer, dataSourceOf } from './origin.js';
import { awaitedFrontEnd } from './provisioning.js';
import { waitUntilServed } from './reconciler.js';

interface Backing {
  readonly driver: string;
  readonly handle: string | undefined;
}

/** A kind that a claim can be copied from. */
interface SourceKind<T extends KubeObject> {
  readonly resource: Resource<T>;
  readonly finalizer: string;
  /** `undefined` if the source is not bound, or if what it was bound to is gone. */
  backingOf(context: ReconcileContext, source: T, signal: AbortSignal): Promise<Backing | undefined>;
}

export const CLONED: SourceKind<Claim> = {
  resource: CLAIMS,
  finalizer: CLONE_FINALIZER,
  async backingOf({ client }, { spec }, signal) {
    const volume = spec?.volumeName ? await client.get(VOLUMES, { name: spec.volumeName }, signal) : undefined;
    const driver = volume?.spec?.csi?.driver ?? volume?.spec?.flexVolume?.driver ?? 'in-tree';
    return volume && { driver, handle: handleOf(volume) };
  },
};

export const RESTORED: SourceKind<VolumeSnapshot> = {
  resource: SNAPSHOTS,
  finalizer: RESTORE_FINALIZER,
  async backingOf({ client }, { status }, signal) {
    const name = status?.boundVolumeSnapshotContentName;
    const content = name ? await client.get(SNAPSHOT_CONTENTS, { name }, signal) : undefined;
    return content && { driver: content.spec.driver, handle: content.status?.snapshotHandle };
  },
};

/**
 * Keeps a finalizer on each claim and VolumeSnapshot for as long as a claim waits for a copy of it. That follows from the
 * objects alone, so a new leader releases whatever a crashed one, or the standard provisioner, has left.
 */
export async function runSourceProtection(
  context: ReconcileContext,
  claims: Watch<Claim>,
  signal: AbortSignal,
): Promise<void> {
  const protectSnapshots = async (): Promise<void> => {
    if (!(await waitUntilServed(context, [SNAPSHOTS], signal))) return;
    const snapshots = new Watch(context.client, SNAPSHOTS, { log: context.engine.log });
    await snapshots.start(signal);
    await protectAll(context, RESTORED, snapshots, claims, signal);
  };
  await Promise.all([protectAll(context, CLONED, claims, claims, signal), protectSnapshots()]);
}

async function protectAll<T extends KubeObject>(
  context: ReconcileContext,
  kind: SourceKind<T>,
  sources: Watch<T>,
  claims: Watch<Claim>,
  signal: AbortSignal,
): Promise<void> {
  const { engine } = context;
  /** From each waiting claim's key to its source's. */
  const waiting = new Map<string, string>();
  const waiterOf = (key: string): string | undefined => [...waiting].find(([, source]) => source === key)?.[0];
  const reconcile = async (key: string, run: AbortSignal): Promise<void> => {
    const source = sources.get(key);
    if (source) await protect(context, kind, source, waiterOf(key), run);
  };
  const queue = new WorkQueue(reconcile, { name: `copied ${kind.resource.plural}`, log: engine.log });

  const onClaim = (key: string, claim: Stored<Claim> | undefined): void => {
    const earlier = waiting.get(key);
    const source = claim && awaitedFrontEnd(engine, claim) && dataSourceOf(claim);
    const isLocal = source?.kind === kind.resource.kind && source.namespace === claim?.metadata.namespace;
    if (isLocal) waiting.set(key, keyOf(source));
    else waiting.delete(key);
    for (const changed of [earlier, waiting.get(key)]) if (changed !== undefined) queue.add(changed);
  };
  const onSource = (key: string, source: Stored<T> | undefined): void => {
    const isGuarded = [kind.finalizer, copyFinalizer(engine)].some((one) => source?.metadata.finalizers?.includes(one));
    if (isGuarded || waiterOf(key) !== undefined) queue.add(key);
  };
  for (const claim of claims.onChange(onClaim).list()) onClaim(keyOf(claim.metadata), claim);
  for (const source of sources.onChange(onSource).list()) onSource(keyOf(source.metadata), source);
  await queue.run(signal);
}

/** `waiter` is a claim that waits for a copy of the source, if there is one. */
export async function protect<T extends KubeObject>(
  context: ReconcileContext,
  kind: SourceKind<T>,
  source: Stored<T>,
  waiter: string | undefined,
  signal: AbortSignal,
): Promise<void> {
  const { client, engine, events } = context;
  const backing = await kind.backingOf(context, source, signal);
  if (!backing) return removeFinalizers(client, kind.resource, source, [kind.finalizer, copyFinalizer(engine)], signal);
  // Other drivers' provisioners use the standard finalizers too.
  const isOwn = frontEndOf(engine, backing.driver) !== undefined;
  const name = isOwn ? kind.finalizer : copyFinalizer(engine);
  const present = waiter !== undefined && (isOwn || looksLikeHandle(backing.handle ?? ''));
  // Kubernetes takes no new finalizer on an object that is being deleted.
  if (!present || !isDeleting(source)) await setFinalizer(client, kind.resource, source, { name, present }, signal);
  else if (source.metadata.finalizers?.includes(name))
    events.record(source, 'Normal', 'CopyPending', `It stays until the claim ${waiter} has its copy, or is deleted.`);
}
