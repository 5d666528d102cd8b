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
/** From this many changed nodes on, listing them all is cheaper than reading each. */
const MANY_NODES = 50;

/** Tells the scheduler each node's free space for each WaitForFirstConsumer class. For `node`-scope back ends. */
export async function runCapacity(
  context: ReconcileContext,
  classes: Watch<StorageClass>,
  signal: AbortSignal,
): Promise<void> {
  const { engine } = context;
  /** By class: when all its nodes are next due, and which have changed since. A class that is absent is due. */
  const published = new Map<string, { readonly dueAt: number; readonly changed: Set<string> }>();
  const refresh = async (name: string, run: AbortSignal): Promise<void> => {
    const storageClass = classes.get(name);
    // Kubernetes deletes a class's CSIStorageCapacity objects with the class, which owns them.
    if (!storageClass || frontEndOf(engine, storageClass.provisioner) !== 'csi') return;
    if (storageClass.volumeBindingMode !== 'WaitForFirstConsumer') return;
    const now = performance.now();
    const last = published.get(name);
    const some = last && now < last.dueAt && last.changed.size < MANY_NODES ? last : undefined;
    const dueAt = some?.dueAt ?? now + REFRESH_MS;
    published.set(name, { dueAt, changed: new Set() });
    queue.addAfter(name, dueAt - now);
    await withFailureEvent(context, storageClass, 'CapacityUnknown', async () => {
      for (const node of some?.changed ?? [undefined]) await publish(context, storageClass, node, run);
    }).catch((error: unknown) => {
      published.delete(name);
      throw error;
    });
  };
  const queue: WorkQueue = new WorkQueue(refresh, { name: 'capacities', log: engine.log });
  const refreshSoon = (): void => classes.list().forEach(({ metadata }) => queue.addAfter(metadata.name, SETTLE_MS));
  const onNode = (node: string): void => {
    for (const { changed } of published.values()) changed.add(node);
    refreshSoon();
  };
  classes.onChange((name) => {
    published.delete(name);
    queue.add(name);
  });
  refreshSoon();
  const withdrawal = new Loop({ name: 'withdrawing capacities', log: engine.log }, () =>
    withdrawUnserved(context, classes, signal),
  );
  await Promise.all([engine.nodes.watch(onNode, signal), queue.run(signal), withdrawal.runUntilSuccess(signal)]);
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

/** For all nodes, or `only` one. */
async function publish(
  context: ReconcileContext,
  storageClass: Stored<StorageClass>,
  only: string | undefined,
  signal: AbortSignal,
): Promise<void> {
  const { client, controller, engine, namespace } = context;
  const { name: storageClassName, uid } = storageClass.metadata;
  const labels = { [BACKEND_LABEL]: engine.name, 'hawser.dev/class-uid': uid };
  const nameOf = (node: string): string =>
    `hawser-${createHash('sha256').update(`${uid}/${node}`).digest('hex').slice(0, 24)}`;
  const fieldSelector = only === undefined ? undefined : `metadata.name=${nameOf(only)}`;
  const published = await client.list(
    CAPACITIES,
    { namespace, labelSelector: `hawser.dev/class-uid=${uid}`, fieldSelector },
    signal,
  );
  const stale = new Map(published.map((object) => [object.metadata.name, object]));
  const { parameters = {} } = storageClass;
  const driver = context.adoptions?.oldDriver(storageClass.provisioner);
  const secrets = await readClassSecret(client, parameters, signal);

  const nodes = only === undefined ? await engine.nodes.list({ signal }) : [await engine.nodes.get(only, { signal })];
  for (const node of nodes.filter((one) => one !== undefined)) {
    const topology: Topology = { [NODE_KEY]: node.topology[NODE_KEY] ?? node.name };
    const { available, largest } = await controller.capacity({ parameters, topology }, { secrets, signal, driver });
    const name = nameOf(node.name);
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
