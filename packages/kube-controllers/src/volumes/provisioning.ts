import { type EventSubject, type Stored, type Watch } from '@hawser/kube';
import { AlreadyExists, InvalidArgument, NoSpace, type Topology, Unavailable, toHawserError } from '@hawser/sdk';
import { CLAIMS, type Claim, type StorageClass, VOLUMES } from '../kinds.js';
import { isDeleting } from '../metadata.js';
import { type BackendNames, type FrontEnd, frontEndOf } from '../names.js';
import { SELECTED_NODE } from '../scheduling.js';
import { mutableParametersOf } from './attributes-class.js';
import { type ReconcileContext, withFailureEvent } from './context.js';
import { nodesForCopy } from './copy-placement.js';
import { noAttemptCreated } from './failed-request.js';
import type { IntentStore } from './intent-store.js';
import { type ResolvedOrigin, needsPopulator, originOf } from './origin.js';
import { nodeLabelsOf, persistentVolume } from './persistent-volume.js';
import { type ProvisioningIntent, allowedTopologiesOf, intentOf, requestOf } from './provisioning-intent.js';
import { readSecret } from './secrets.js';

const PROVISIONER = 'volume.kubernetes.io/storage-provisioner';
const BETA_CLASS = 'volume.beta.kubernetes.io/storage-class';

/** If the claim waits for a volume from this back end, returns the front end. Kubernetes's binder annotates such claims. */
export function awaitedFrontEnd(backend: BackendNames, claim: Claim): FrontEnd | undefined {
  const waiting = !claim.spec?.volumeName && !isDeleting(claim) && !needsPopulator(claim);
  return waiting ? frontEndOf(backend, claim.metadata?.annotations?.[PROVISIONER]) : undefined;
}

export function classNameOf({ metadata, spec }: Claim): string {
  return metadata?.annotations?.[BETA_CLASS] ?? spec?.storageClassName ?? '';
}

/**
 * Creates volumes and their PVs. A stored intent is completed even if its claim is gone. Kubernetes then releases the
 * PV, and its reclaim policy applies as usual.
 */
export class Provisioning {
  constructor(
    private readonly context: ReconcileContext,
    private readonly intents: IntentStore,
    private readonly classes: Pick<Watch<StorageClass>, 'get'>,
  ) {}

  /** Call it only for a name that has no PV. */
  async provision(name: string, claim: Stored<Claim> | undefined, signal: AbortSignal): Promise<void> {
    const earlier = this.intents.get(name);
    const frontEnd = claim && awaitedFrontEnd(this.context.engine, claim);
    const attempt = async (): Promise<void> => {
      try {
        const intent = earlier ?? (claim && frontEnd && (await this.newIntent(claim, frontEnd, signal)));
        if (intent) await this.createVolume(intent, intent === earlier, signal);
      } catch (error) {
        // While the intent is stored, the volume may exist on the chosen node, so the claim must stay there.
        if (claim && toHawserError(error).code === 'NoSpace' && !this.intents.get(name))
          await this.reschedule(claim, signal);
        throw error;
      }
    };
    await (claim ? withFailureEvent(this.context, claim, 'ProvisioningFailed', attempt) : attempt());
  }

  private async newIntent(
    claim: Stored<Claim>,
    frontEnd: FrontEnd,
    signal: AbortSignal,
  ): Promise<ProvisioningIntent | undefined> {
    const { adoptions, engine, frontEnds } = this.context;
    const storageClass = this.classes.get(classNameOf(claim));
    if (!storageClass) throw new Unavailable(`The StorageClass ${classNameOf(claim)} does not exist.`);
    if (frontEndOf(engine, storageClass.provisioner) !== frontEnd) return undefined;
    if (!frontEnds.includes(frontEnd))
      throw new InvalidArgument(
        `The StorageBackend ${engine.name} has ${frontEnd} switched off. Set spec.${frontEnd}.`,
      );
    const node = claim.metadata.annotations?.[SELECTED_NODE];
    if (node === undefined && storageClass.volumeBindingMode === 'WaitForFirstConsumer') return undefined;
    const source = await originOf(this.context, claim, signal);
    const classDriver = adoptions?.oldDriver(storageClass.provisioner);
    const { requisite: chosen, preferred } =
      node === undefined ? {} : await this.placeFor(claim, storageClass, node, source, signal);
    const requisite = chosen ?? (classDriver === undefined ? undefined : await this.allowedNodes(storageClass, signal));
    const name = claim.spec?.volumeAttributesClassName;
    const attributesClass = name
      ? { name, parameters: await mutableParametersOf(this.context, name, frontEnd, signal) }
      : undefined;
    return intentOf(claim, storageClass, {
      frontEnd,
      requisite,
      preferred,
      origin: source?.origin,
      oldDriver: source?.oldDriver ?? classDriver,
      attributesClass,
    });
  }

  /** `node` is the scheduler's choice. */
  private async placeFor(
    claim: Stored<Claim>,
    storageClass: StorageClass,
    node: string,
    source: ResolvedOrigin | undefined,
    signal: AbortSignal,
  ): Promise<{ requisite?: Topology[]; preferred?: Topology[] }> {
    const isOnANode = source?.isOwn && this.context.engine.scope === 'node';
    // An old driver's volume is copied only on its own node.
    if (isOnANode && source.oldDriver !== undefined) return {};
    const chosen = await this.topologyOf(node, signal);
    if (!isOnANode) return { requisite: [chosen] };
    return { requisite: await nodesForCopy(this.context, claim, storageClass, chosen, signal), preferred: [chosen] };
  }

  /** An old driver's class may choose nodes by any of their labels, which the engine does not know. */
  private async allowedNodes(storageClass: StorageClass, signal: AbortSignal): Promise<Topology[] | undefined> {
    const { adoptions, engine } = this.context;
    const places = allowedTopologiesOf(storageClass);
    if (engine.scope !== 'node' || places.length === 0) return undefined;
    const allowed = (await engine.nodes.list({ signal })).filter(({ name, topology }) => {
      const labels = { ...topology, ...adoptions?.nodeLabels(name) };
      return places.some((place) => Object.entries(place).every(([key, value]) => labels[key] === value));
    });
    if (allowed.length === 0) throw new NoSpace(`No node that the class allows runs the ${engine.name} driver.`);
    return allowed.map(({ topology }) => topology);
  }

  private async topologyOf(node: string, signal: AbortSignal): Promise<Topology> {
    const { engine } = this.context;
    const found = await engine.nodes.get(node, { signal });
    if (!found) throw new NoSpace(`Node ${node} does not run the ${engine.name} driver.`);
    return found.topology;
  }

  private async createVolume(intent: ProvisioningIntent, resumed: boolean, signal: AbortSignal): Promise<void> {
    const { adoptions, client, controller, engine, events } = this.context;
    const { name } = intent;
    const claim: EventSubject = { ...CLAIMS, metadata: intent.claim };
    const driver = adoptions?.oldDriver(intent.oldDriver);
    const caller = { secrets: await readSecret(client, intent.secrets.provisioner, signal), signal, driver };
    if (!resumed) await this.intents.add(intent, signal);
    events.record(claim, 'Normal', 'Provisioning', `Making volume ${name}.`);

    const volume = await controller.createVolume(requestOf(intent), caller).catch(async (error: unknown) => {
      const failed = { kind: 'volume', name, source: intent.origin, resumed, error } as const;
      if (await noAttemptCreated(controller, failed, caller)) await this.intents.remove(name, signal);
      throw error;
    });
    const nodeLabels = await nodeLabelsOf(client, intent.frontEnd, volume, signal);
    try {
      await client.create(VOLUMES, persistentVolume(engine, intent, volume, nodeLabels), signal);
      events.record(claim, 'Normal', 'ProvisioningSucceeded', `Made volume ${name}.`);
    } catch (error) {
      if (!(error instanceof AlreadyExists)) throw error;
    }
    if (volume.recycle && (intent.block || intent.reclaimPolicy !== 'Retain')) {
      const message = 'This volume will not be recycled: that takes reclaimPolicy Retain and volumeMode Filesystem.';
      events.record(claim, 'Warning', 'RecycleIgnored', message);
    }
    await this.intents.remove(name, signal);
  }

  /** Removing the annotation makes the scheduler choose a node again. */
  private async reschedule({ metadata }: Stored<Claim>, signal: AbortSignal): Promise<void> {
    if (metadata.annotations?.[SELECTED_NODE] === undefined) return;
    const patch = { metadata: { resourceVersion: metadata.resourceVersion, annotations: { [SELECTED_NODE]: null } } };
    await this.context.client.patch(CLAIMS, metadata, patch, signal);
  }
}
