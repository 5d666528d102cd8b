import { EventRecorder, type KubeClient, Watch } from '@hawser/kube';
import { InvalidArgument } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { canFailOver } from '../failover/redundancy.js';
import {
  ATTACHMENTS,
  BACKENDS,
  CLASSES,
  GROUP_SNAPSHOT_CONTENTS,
  MOVES,
  POOLS,
  SNAPSHOT_CONTENTS,
  VOLUMES,
} from '../kinds.js';
import { withoutLastApplied } from '../metadata.js';
import { concerns, reconcileMove } from '../moves/volume-move.js';
import { frontEndOf } from '../names.js';
import { runAdoption } from '../takeover/adopting.js';
import { Adoptions } from '../takeover/adoptions.js';
import { runForStoppedDrivers } from '../takeover/handover.js';
import { isAttachmentSettled, reconcileAttachment } from './attachments.js';
import { runCapacity } from './capacity.js';
import { runClaims } from './claims.js';
import type { ReconcileContext } from './context.js';
import { GROUP_RETRY, reconcileGroupSnapshot } from './group-snapshots.js';
import { reconcilePool } from './pools.js';
import { runReconciler } from './reconciler.js';
import { type Recycler, parseRecyclerTemplate } from './recycler-pod.js';
import { isSnapshotSettled, reconcileSnapshot } from './snapshots.js';
import { adoptWorkNamespaces, checkWorkNamespace } from './work-namespace.js';

/** How to run a back end's volume controllers. */
export interface VolumeControllerOptions {
  readonly client: KubeClient;
  /** Where provisioning intents, recyclers and capacities are kept: the client's namespace by default. */
  readonly namespace?: string;
  /** Through which front ends new volumes are offered: both by default. */
  readonly frontEnds?: readonly ('csi' | 'flex')[];
  /** The StorageBackend that deployed this process, whose status gets the back end's capabilities. */
  readonly storageBackend?: string;
  readonly recycler?: Recycler;
}

/** Provisions, expands, modifies, snapshots, attaches, moves, recycles and deletes the engine's volumes, whenever this process leads. */
export async function startVolumeControllers(
  engine: Engine,
  options: VolumeControllerOptions,
): Promise<{ stop(): Promise<void> }> {
  const { controller, log, store, machine } = engine;
  const { client, namespace = client.namespace, frontEnds = ['csi', 'flex'], recycler = {}, storageBackend } = options;
  if (!controller) throw new InvalidArgument('The volume controllers need the role "controller" or "all".');
  if (recycler.template !== undefined) parseRecyclerTemplate(recycler.template);
  if (storageBackend !== undefined) {
    await reportCapabilities(engine, client, storageBackend);
    await checkWorkNamespace(client, namespace, new AbortController().signal);
  }

  const events = new EventRecorder(client, { component: engine.driverName, log });
  const context = { engine, controller, client, events, namespace, frontEnds, recycler };
  const lead = async (term: AbortSignal): Promise<void> => {
    if (storageBackend !== undefined) await adoptWorkNamespaces(context, term);
    await runForStoppedDrivers(context, (drivers, round) => runControllers(context, drivers, round), term);
  };
  const task = engine.supervise('the volume controllers', (signal) =>
    store.lead('volumes', machine.node, lead, signal),
  );
  return {
    async stop() {
      await task.stop();
      await events.flush();
    },
  };
}

async function reportCapabilities(engine: Engine, client: KubeClient, name: string): Promise<void> {
  if (name !== engine.name)
    throw new InvalidArgument(`The StorageBackend ${name} loads the back end "${engine.name}". Give it that name.`);
  const driver = { scope: engine.scope, grants: engine.abilities.grants, failover: canFailOver(engine) };
  await client.patchStatus(BACKENDS, { name }, { status: { driver } }, new AbortController().signal);
}

/** `takenOver` are those of the old drivers that may be served now. */
async function runControllers(
  base: ReconcileContext,
  takenOver: readonly string[],
  signal: AbortSignal,
): Promise<void> {
  const { client } = base;
  const engine = { ...base.engine, takenOver };
  const driver = engine.driverName;
  const isServed = (name: string): boolean => frontEndOf(engine, name) === 'csi';
  const classes = new Watch(client, CLASSES, { log: engine.log });
  const volumes = new Watch(client, VOLUMES, { log: engine.log, trim: withoutLastApplied });
  const waiting = base.engine.takenOver.filter((one) => !takenOver.includes(one));
  const adoptions =
    base.engine.takenOver.length > 0 ? new Adoptions({ ...base, engine }, waiting, classes, volumes) : undefined;
  const context = { ...base, engine, adoptions };
  await Promise.all([classes.start(signal), volumes.start(signal), adoptions?.start(signal)]);
  await Promise.all([
    runClaims(context, classes, volumes, signal),
    adoptions && runAdoption(context, adoptions, volumes, signal),
    engine.scope === 'node' && runCapacity(context, classes, signal),
    runReconciler(
      context,
      [SNAPSHOT_CONTENTS],
      (content) => isServed(content.spec.driver) && !isSnapshotSettled(content),
      reconcileSnapshot,
      signal,
    ),
    runReconciler(
      context,
      GROUP_SNAPSHOT_CONTENTS,
      ({ spec }) => spec.driver === driver,
      reconcileGroupSnapshot,
      signal,
      GROUP_RETRY,
    ),
    runReconciler(context, [POOLS], ({ spec }) => spec.backend === engine.name, reconcilePool, signal),
    runReconciler(context, [MOVES], (move) => concerns(engine, move), reconcileMove, signal),
    runReconciler(
      context,
      [ATTACHMENTS],
      (attachment) => isServed(attachment.spec.attacher) && !isAttachmentSettled(attachment),
      reconcileAttachment,
      signal,
    ),
  ]);
}
