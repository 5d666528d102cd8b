import { type KubeClient, type KubeObject, NODES, type Resource, type Stored } from '@hawser/kube';
import { NotFound, Refused, type Secrets, messageOf } from '@hawser/sdk';
import { type Controller, type ForeignRequest, NODE_KEY } from '@hawser/sdk/engine';
import { Semaphore } from '@hawser/sdk/util';
import {
  CLASSES,
  CSI_NODES,
  type PersistentVolume,
  SNAPSHOT_CLASSES,
  SNAPSHOT_CONTENTS,
  type SnapshotContent,
  VOLUMES,
} from '../kinds.js';
import { RESERVED, checkSnapshotClassKeys, checkStorageClassKeys } from '../volumes/class-keys.js';
import { readSecret } from '../volumes/secrets.js';
import { type Surroundings, checkFailoverAnnotation, foreignSnapshot, foreignVolume } from './foreign-objects.js';
import { oldRecordsOf } from './known-records.js';

const CHECKS_AT_ONCE = 8;

/** A running controller, which need not have taken the driver over. */
export interface TakeoverInspector {
  readonly backend: string;
  readonly isTakenOver: boolean;
  inspect(request: ForeignRequest, secrets: Secrets | undefined): ReturnType<Controller['inspectForeign']>;
  validateClass: Controller['validateClass'];
}

export interface TakeoverReport {
  readonly objects: readonly ObjectReport[];
  /** The nodes on which kubelet still has the old plugin. */
  readonly oldNodes: readonly string[];
  readonly next: string;
}

interface ObjectReport {
  readonly kind: string;
  readonly name: string;
  readonly ready: boolean;
  /** What it is on the storage, or why it is not ready. */
  readonly detail: string;
}

/** Says of each object of another driver whether Hawser can serve it, and what to do next. It only reads. */
export async function reportTakeover(
  client: KubeClient,
  inspector: TakeoverInspector,
  driver: string,
  signal: AbortSignal,
): Promise<TakeoverReport> {
  const list = <T extends KubeObject>(resource: Resource<T>): Promise<Stored<T>[]> => client.list(resource, {}, signal);
  const [nodes, csiNodes, classes, volumes, snapshotClasses, contents] = await Promise.all([
    list(NODES),
    list(CSI_NODES),
    list(CLASSES),
    list(VOLUMES),
    list(SNAPSHOT_CLASSES).catch(unlessNotServed),
    list(SNAPSHOT_CONTENTS).catch(unlessNotServed),
  ]);
  const checks = new ObjectChecks(client, inspector, driver, { nodes, classes, volumes }, signal);
  const permits = new Semaphore(CHECKS_AT_ONCE);
  const checkEach = <T extends KubeObject>(
    { kind }: Resource<T>,
    objects: readonly Stored<T>[],
    check: (object: Stored<T>) => Promise<string>,
  ): Promise<ObjectReport>[] =>
    objects.map((object) =>
      permits
        .run(signal, () => check(object))
        .then(
          (detail) => ({ kind, name: object.metadata.name, ready: true, detail }),
          (error: unknown) => ({ kind, name: object.metadata.name, ready: false, detail: messageOf(error) }),
        ),
    );
  const objects = await Promise.all([
    ...checkEach(
      CLASSES,
      classes.filter(({ provisioner }) => provisioner === driver),
      ({ parameters }) => checks.class('volume', parameters),
    ),
    ...checkEach(
      SNAPSHOT_CLASSES,
      snapshotClasses.filter((one) => one.driver === driver),
      ({ parameters }) => checks.class('snapshot', parameters),
    ),
    ...checkEach(
      VOLUMES,
      volumes.filter(({ spec }) => spec?.csi?.driver === driver),
      (volume) => checks.volume(volume),
    ),
    ...checkEach(
      SNAPSHOT_CONTENTS,
      contents.filter(({ spec }) => spec.driver === driver),
      (content) => checks.snapshot(content),
    ),
  ]);
  const oldNodes = csiNodes
    .filter(({ spec }) => hasOldPlugin(spec.drivers, driver))
    .map(({ metadata }) => metadata.name);
  return { objects, oldNodes, next: nextStep(inspector, driver, objects, oldNodes) };
}

/** Under any name, Hawser gives kubelet its own topology key. ZFS LocalPV may give every label of the node, that one too. */
function hasOldPlugin(
  registered: readonly { readonly name: string; readonly topologyKeys?: readonly string[] | null }[] | null,
  driver: string,
): boolean {
  const plugin = registered?.find(({ name }) => name === driver);
  const keys = plugin?.topologyKeys ?? [];
  return plugin !== undefined && (!keys.includes(NODE_KEY) || keys.includes('kubernetes.io/os'));
}

/** Each check returns what the object is, or throws why it cannot be served. */
class ObjectChecks {
  constructor(
    private readonly client: KubeClient,
    private readonly inspector: TakeoverInspector,
    private readonly driver: string,
    private readonly surroundings: Surroundings,
    private readonly signal: AbortSignal,
  ) {}

  async class(kind: ForeignRequest['kind'], parameters: Readonly<Record<string, string>> = {}): Promise<string> {
    (kind === 'volume' ? checkStorageClassKeys : checkSnapshotClassKeys)(parameters);
    await this.inspector.validateClass({ kind, parameters, driver: this.driver });
    // Those that a claim's name or namespace chooses cannot be checked.
    const named = new Map(Object.entries(parameters).filter(([, value]) => !value.includes('${')));
    for (const [key, name] of named) {
      if (key.startsWith(RESERVED) && key.endsWith('secret-name'))
        await readSecret(this.client, { name, namespace: named.get(`${key}space`) }, this.signal);
    }
    return `New ${kind}s will be Hawser's own.`;
  }

  async volume(volume: PersistentVolume): Promise<string> {
    const { client, inspector, signal } = this;
    const foreign = foreignVolume(volume, this.surroundings);
    if (!foreign) return 'Hawser made it, so the old driver cannot serve it.';
    checkFailoverAnnotation(volume);
    await readSecret(client, volume.spec?.csi?.nodeStageSecretRef, signal);
    const { ref, isStatic } = await inspector.inspect(
      foreign.request,
      await readSecret(client, foreign.secret, signal),
    );
    return isStatic ? `${ref}, a static volume, which can only be mounted` : ref;
  }

  async snapshot(content: SnapshotContent): Promise<string> {
    const { client, driver, inspector, signal } = this;
    if ((content.status?.snapshotHandle ?? content.spec.source.snapshotHandle) === undefined)
      throw new Refused('It has not been taken yet. Let it finish, or delete its VolumeSnapshot.');
    const foreign = foreignSnapshot(content, this.surroundings);
    if (!foreign) return 'Hawser made it, so the old driver cannot serve it.';
    const { request, secret } = foreign;
    const place =
      request.node === undefined && (await oldRecordsOf(driver)?.locateSnapshot?.(client, request.handle, signal));
    return (await inspector.inspect({ ...request, ...place }, await readSecret(client, secret, signal))).ref;
  }
}

function nextStep(
  { backend, isTakenOver }: TakeoverInspector,
  driver: string,
  objects: readonly ObjectReport[],
  oldNodes: readonly string[],
): string {
  if (objects.length === 0 && oldNodes.length === 0 && !isTakenOver)
    throw new NotFound(
      `No class, volume, snapshot or old plugin in this cluster names the driver ${driver}. Check the name with \`kubectl get csidriver\`.`,
    );
  if (objects.some(({ ready }) => !ready))
    return 'Fix what is not ready, and run this again. Hawser leaves such an object alone, and cannot mount such a volume.';
  if (!isTakenOver)
    return `Stop the controller of ${driver}. Then add that name to spec.takeOver of the StorageBackend ${backend}.`;
  const [node] = oldNodes;
  if (node === undefined) return `None. Keep the CSIDriver ${driver}, its Secrets and any custom resources of its own.`;
  return `Drain node ${node}, take the old plugin off it, and uncordon it. Nodes that still have it: ${oldNodes.length}.`;
}

/** The cluster may lack the CRDs of snapshots. */
function unlessNotServed(error: unknown): never[] {
  if (error instanceof Refused) return [];
  throw error;
}
