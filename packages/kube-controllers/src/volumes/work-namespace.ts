// The work namespace is a setting, so it can be wrong, and it can change while the old one still has intents.
import type { KubeClient, Stored } from '@hawser/kube';
import { PermissionDenied } from '@hawser/sdk';
import { BACKENDS, CAPACITIES, CONFIG_MAPS, type StorageBackend } from '../kinds.js';
import { createKept, forgetVolume, keepVolume, keptVolumes } from '../moves/kept-volumes.js';
import { BACKEND_LABEL } from '../names.js';
import type { ReconcileContext } from './context.js';
import { INTENT_LABEL } from './intent-store.js';

/** A controller that could provision nothing must not start, or it would replace one that can. */
export async function checkWorkNamespace(client: KubeClient, namespace: string, signal: AbortSignal): Promise<void> {
  try {
    await client.list(CONFIG_MAPS, { namespace, labelSelector: INTENT_LABEL }, signal);
  } catch (cause) {
    if (!(cause instanceof PermissionDenied)) throw cause;
    throw new PermissionDenied(
      `The controller has no rights in the work namespace "${namespace}". Set the chart's value ` +
        'settings.workNamespace, which grants them, or change the setting workNamespace back.',
      { cause },
    );
  }
}

/**
 * Each leader records its work namespace on the StorageBackend before it writes there, and first empties those of
 * earlier leaders. An intent that stayed behind could be the only trace of a volume.
 */
export async function adoptWorkNamespaces(context: ReconcileContext, signal: AbortSignal): Promise<void> {
  const { client, engine, events, namespace } = context;
  const record = (name: string, inUse: true | null): Promise<Stored<StorageBackend>> =>
    client.patchStatus(BACKENDS, { name: engine.name }, { status: { workNamespaces: { [name]: inUse } } }, signal);
  const backend = await record(namespace, true);
  for (const former of Object.keys(backend.status?.workNamespaces ?? {})) {
    if (former === namespace) continue;
    try {
      await moveFrom(former, context, signal);
      await record(former, null);
    } catch (error) {
      if (!(error instanceof PermissionDenied)) throw error;
      const message =
        `Provisioning intents may be left in the former work namespace "${former}", where the controller has no ` +
        'rights. Grant them and restart it, or have `hawser doctor` list the volumes that lack a PersistentVolume.';
      engine.log.warn(message, { error: error.message });
      events.record(backend, 'Warning', 'IntentsLeftBehind', message);
    }
  }
}

async function moveFrom(former: string, context: ReconcileContext, signal: AbortSignal): Promise<void> {
  const { client, engine, namespace } = context;
  const ours = `${BACKEND_LABEL}=${engine.name}`;
  const intents = await client.list(
    CONFIG_MAPS,
    { namespace: former, labelSelector: `${INTENT_LABEL},${ours}` },
    signal,
  );
  for (const { metadata, data } of intents) {
    const { name, labels } = metadata;
    await client.apply(CONFIG_MAPS, { metadata: { name, namespace, labels }, data }, signal);
    await client.delete(CONFIG_MAPS, metadata, signal);
  }
  const before = { ...context, namespace: former };
  for (const volume of await keptVolumes(before, signal)) {
    await keepVolume(context, volume, signal);
    // The move may have found neither the PV nor this copy, and gone on.
    await createKept(client, volume, signal);
    await forgetVolume(before, volume.metadata.name, signal);
  }
  // The scheduler reads capacities in every namespace, and nobody would update these.
  for (const { metadata } of await client.list(CAPACITIES, { namespace: former, labelSelector: ours }, signal))
    await client.delete(CAPACITIES, metadata, signal);
}
