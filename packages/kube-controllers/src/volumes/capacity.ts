import { createHash } from 'node:crypto';
import { type Stored, type Watch, WorkQueue } from '@hawser/kube';
import type { Topology } from '@hawser/sdk';
import { NODE_KEY } from '@hawser/sdk/engine';
import { Loop } from '@hawser/sdk/util';
import { CAPACITIES, type StorageClass } from '../kinds.js';
import { ownedBy } from '../metadata.js';
import { BACKEND_LABEL, frontEndOf } from '../names.js';
import { type ReconcileContext, withFailureEvent } from './context.js';
import { bytesOf } from './quantity.js';
import { readClassSecret } from './secrets.js';

const REFRESH_MS = 60_000;
const SETTLE_MS = 500;

/** Tells the scheduler each node's free space for each WaitForFirstConsumer class. For `node`-scope back ends. */
export async function runCapacity(
  context: ReconcileContext,
  classes: Watch<StorageClass>,
  signal: AbortSignal,
): Promise<void> {
  const { engine } = context;
  const refresh = async (name: string, run: AbortSignal): Promise<void> => {
    const storageClass = classes.get(name);
    // Kubernetes deletes a class's CSIStorageCapacity objects with the class, which owns them.
    if (!storageClass || frontEndOf(engine, storageClass.provisioner) !== 'csi') return;
    if (storageClass.volumeBindingMode !== 'WaitForFirstConsumer') return;
    queue.addAfter(name, REFRESH_MS);
    await withFailureEvent(context, storageClass, 'CapacityUnknown', () => publish(context, storageClass, run));
  };
  const queue: WorkQueue = new WorkQueue(refresh, { name: 'capacities', log: engine.log });
  const refreshAll = (): void => classes.list().forEach(({ metadata }) => queue.addAfter(metadata.name, SETTLE_MS));
  classes.onChange((name) => queue.add(name));
  refreshAll();
  const withdrawal = new Loop({ name: 'withdrawing capacities', log: engine.log }, () =>
    withdrawUnserved(context, classes, signal),
  );
  await Promise.all([engine.nodes.watch(refreshAll, signal), queue.run(signal), withdrawal.runUntilSuccess(signal)]);
}

/** The scheduler would go on believing what was published for a class that its old driver has got back. */
async function withdrawUnserved(
  { client, engine, namespace }: ReconcileContext,
  classes: Watch<StorageClass>,
  signal: AbortSignal,
): Promise<void> {
  const labelSelector = `${BACKEND_LABEL}=${engine.name}`;
  for (const { metadata, storageClassName } of await client.list(CAPACITIES, { namespace, labelSelector }, signal)) {
    const storageClass = classes.get(storageClassName);
    if (storageClass && !frontEndOf(engine, storageClass.provisioner))
      await client.delete(CAPACITIES, metadata, signal);
  }
}

async function publish(
  context: ReconcileContext,
  storageClass: Stored<StorageClass>,
  signal: AbortSignal,
): Promise<void> {
  const { client, controller, engine, namespace } = context;
  const { name: storageClassName, uid } = storageClass.metadata;
  const labels = { [BACKEND_LABEL]: engine.name, 'hawser.dev/class-uid': uid };
  const published = await client.list(CAPACITIES, { namespace, labelSelector: `hawser.dev/class-uid=${uid}` }, signal);
  const stale = new Map(published.map((object) => [object.metadata.name, object]));
  const { parameters = {} } = storageClass;
  const driver = context.adoptions?.oldDriver(storageClass.provisioner);
  const secrets = await readClassSecret(client, parameters, signal);

  for (const node of await engine.nodes.list({ signal })) {
    const topology: Topology = { [NODE_KEY]: node.topology[NODE_KEY] ?? node.name };
    const { available, largest } = await controller.capacity({ parameters, topology }, { secrets, signal, driver });
    const name = `hawser-${createHash('sha256').update(`${uid}/${node.name}`).digest('hex').slice(0, 24)}`;
    const earlier = stale.get(name);
    stale.delete(name);
    if (earlier && bytesOf({ storage: earlier.capacity ?? '0' }) === available) continue;
    const object = {
      metadata: { name, namespace, labels, ownerReferences: ownedBy(storageClass) },
      storageClassName,
      nodeTopology: { matchLabels: topology },
      capacity: String(available),
      maximumVolumeSize: String(largest),
    };
    await client.apply(CAPACITIES, object, signal);
  }
  for (const name of stale.keys()) await client.delete(CAPACITIES, { name, namespace }, signal);
}
