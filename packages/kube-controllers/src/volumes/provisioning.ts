import { type EventSubject, NODES, type Stored, type Watch } from '@hawser/kube';
import { AlreadyExists, InvalidArgument, NoSpace, type Topology, Unavailable, toHawserError } from '@hawser/sdk';
import type { VolumeInfo } from '@hawser/sdk/engine';
import { CLAIMS, type Claim, type StorageClass, VOLUMES } from '../kinds.js';
import { isDeleting } from '../metadata.js';
import { type FrontEnd, frontEndOf } from '../names.js';
import { type Context, explained } from './context.js';
import type { OrderBook } from './order-book.js';
import { type Order, orderOf, requestOf } from './order.js';
import { needsPopulator, originOf } from './origin.js';
import { persistentVolume } from './persistent-volume.js';
import { madeNothing } from './refusal.js';
import { readSecret } from './secrets.js';

const PROVISIONER = 'volume.kubernetes.io/storage-provisioner';
const SELECTED_NODE = 'volume.kubernetes.io/selected-node';
const BETA_CLASS = 'volume.beta.kubernetes.io/storage-class';
const HOSTNAME = 'kubernetes.io/hostname';

/** Through which front end a claim waits for a volume from this back end, if it does. Kubernetes's binder marks those. */
export function awaitedFrontEnd(backend: string, claim: Claim): FrontEnd | undefined {
  const waiting = !claim.spec?.volumeName && !isDeleting(claim) && !needsPopulator(claim);
  return waiting ? frontEndOf(backend, claim.metadata?.annotations?.[PROVISIONER]) : undefined;
}

export function classNameOf({ metadata, spec }: Claim): string {
  return metadata?.annotations?.[BETA_CLASS] ?? spec?.storageClassName ?? '';
}

/**
 * Makes volumes and their PVs. An order that was opened is carried through even if its claim has gone: Kubernetes then
 * releases the PV, and its reclaim policy decides, as for any other.
 */
export class Provisioning {
  constructor(
    private readonly context: Context,
    private readonly orders: OrderBook,
    private readonly classes: Pick<Watch<StorageClass>, 'get'>,
  ) {}

  /** For a name that has no PV. */
  async provision(name: string, claim: Stored<Claim> | undefined, signal: AbortSignal): Promise<void> {
    const earlier = this.orders.get(name);
    const frontEnd = claim && awaitedFrontEnd(this.context.engine.name, claim);
    const attempt = async (): Promise<void> => {
      try {
        const order = earlier ?? (claim && frontEnd && (await this.draft(claim, frontEnd, signal)));
        if (order) await this.fulfil(order, order === earlier, signal);
      } catch (error) {
        // An order that stays open stays with its node.
        if (claim && toHawserError(error).code === 'NoSpace' && !this.orders.get(name))
          await this.reschedule(claim, signal);
        throw error;
      }
    };
    await (claim ? explained(this.context, claim, 'ProvisioningFailed', attempt) : attempt());
  }

  private async draft(claim: Stored<Claim>, frontEnd: FrontEnd, signal: AbortSignal): Promise<Order | undefined> {
    const { engine, frontEnds } = this.context;
    const storageClass = this.classes.get(classNameOf(claim));
    if (!storageClass) throw new Unavailable(`The StorageClass ${classNameOf(claim)} does not exist.`);
    if (frontEndOf(engine.name, storageClass.provisioner) !== frontEnd) return undefined;
    if (!frontEnds.includes(frontEnd))
      throw new InvalidArgument(
        `The StorageBackend ${engine.name} has ${frontEnd} switched off. Set spec.${frontEnd}.`,
      );
    const node = claim.metadata.annotations?.[SELECTED_NODE];
    if (node === undefined && storageClass.volumeBindingMode === 'WaitForFirstConsumer') return undefined;
    const origin = await originOf(this.context, claim, signal);
    // A copy can be made only on its origin's node. The scheduler knows nothing of that, and if refused may choose the
    // same wrong node for ever. Given a PV on another node, it moves the pod there.
    const pinned = origin !== undefined && engine.scope === 'node';
    const place = node === undefined || pinned ? undefined : await this.placeOf(node, signal);
    return orderOf(claim, storageClass, { frontEnd, place, origin });
  }

  private async placeOf(node: string, signal: AbortSignal): Promise<Topology> {
    const { engine } = this.context;
    const found = (await engine.nodes.list({ signal })).find(({ name }) => name === node);
    if (!found) throw new NoSpace(`Node ${node} does not run the ${engine.name} driver.`);
    return found.topology;
  }

  private async fulfil(order: Order, resumed: boolean, signal: AbortSignal): Promise<void> {
    const { client, controller, engine, events } = this.context;
    const { name } = order;
    const claim: EventSubject = { ...CLAIMS, metadata: order.claim };
    const secrets = await readSecret(client, order.secrets.provisioner, signal);
    if (!resumed) await this.orders.open(order, signal);
    events.record(claim, 'Normal', 'Provisioning', `Making volume ${name}.`);

    const volume = await controller
      .createVolume(requestOf(order), { secrets, signal })
      .catch(async (error: unknown) => {
        const failed = { kind: 'volume', name, source: order.origin, resumed, error } as const;
        if (await madeNothing(controller, failed, { secrets, signal })) await this.orders.close(name, signal);
        throw error;
      });
    const nodeLabels = await this.nodeLabelsOf(order, volume, signal);
    try {
      await client.create(VOLUMES, persistentVolume(engine.name, order, volume, nodeLabels), signal);
      events.record(claim, 'Normal', 'ProvisioningSucceeded', `Made volume ${name}.`);
    } catch (error) {
      if (!(error instanceof AlreadyExists)) throw error;
    }
    if (volume.recycle && (order.block || order.reclaimPolicy !== 'Retain')) {
      const message = 'This volume will not be recycled: that takes reclaimPolicy Retain and volumeMode Filesystem.';
      events.record(claim, 'Warning', 'RecycleIgnored', message);
    }
    await this.orders.close(name, signal);
  }

  /** kubelet labels a node with a driver's topology only when a CSI driver registers, so Flex goes by the host name. */
  private async nodeLabelsOf(order: Order, volume: VolumeInfo, signal: AbortSignal): Promise<Topology | undefined> {
    if (order.frontEnd === 'csi' || volume.node === undefined) return volume.topology;
    const node = await this.context.client.get(NODES, { name: volume.node }, signal);
    return { [HOSTNAME]: node?.metadata.labels?.[HOSTNAME] ?? volume.node };
  }

  /** Without the annotation, the scheduler chooses again. */
  private async reschedule({ metadata }: Stored<Claim>, signal: AbortSignal): Promise<void> {
    if (metadata.annotations?.[SELECTED_NODE] === undefined) return;
    const patch = { metadata: { resourceVersion: metadata.resourceVersion, annotations: { [SELECTED_NODE]: null } } };
    await this.context.client.patch(CLAIMS, metadata, patch, signal);
  }
}
