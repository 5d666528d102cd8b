import { type KubeClient, type KubeObject, NODES, type Stored, Watch } from '@hawser/kube';
import { type ForeignHandle, NotFound, Takeover, Unavailable, messageOf, toHawserError } from '@hawser/sdk';
import type { Caller, Controller, Engine, ForeignRequest } from '@hawser/sdk/engine';
import type { PersistentVolume, SnapshotContent, StorageClass } from '../kinds.js';
import type { Removal } from '../volumes/removal.js';
import { readSecret } from '../volumes/secrets.js';
import {
  type ForeignObject,
  type Surroundings,
  checkFailoverAnnotation,
  failoverOf,
  foreignSnapshot,
  foreignVolume,
  volumeWithHandle,
} from './foreign-objects.js';
import { oldRecordsOf } from './known-records.js';

type Volume = Stored<PersistentVolume>;
type Content = Stored<SnapshotContent>;

/**
 * Makes the volumes and snapshots of the drivers that were taken over known to the engine, which later gets only their
 * handles. Each is adopted once by each leader.
 */
export class Adoptions {
  /** By the uid of each PV and content that was adopted: a volume's failover policy. */
  private readonly adopted = new Map<string, ForeignRequest['failover']>();
  private readonly nodes: Watch<KubeObject>;

  /** `waiting` are the drivers whose own controllers still run. The context's engine does not list those. */
  constructor(
    private readonly context: { readonly engine: Engine; readonly controller: Controller; readonly client: KubeClient },
    private readonly waiting: readonly string[],
    private readonly classes: Pick<Watch<StorageClass>, 'list'>,
    private readonly volumes: Pick<Watch<PersistentVolume>, 'list'>,
  ) {
    const trim = ({ apiVersion, kind, metadata }: Stored<KubeObject>): Stored<KubeObject> => ({
      apiVersion,
      kind,
      metadata: { ...metadata, annotations: undefined },
    });
    this.nodes = new Watch<KubeObject>(context.client, NODES, { log: context.engine.log, trim });
  }

  async start(signal: AbortSignal): Promise<void> {
    if (this.context.engine.scope === 'node') await this.nodes.start(signal);
  }

  /** Returns the driver if it was taken over, for a `Caller`. Throws while its own controller runs. */
  oldDriver(driver: string | undefined): string | undefined {
    if (driver !== undefined && this.waiting.includes(driver))
      throw new Unavailable(`Hawser leaves the objects of ${driver} alone until that driver's controller has stopped.`);
    return this.context.engine.takenOver.find((one) => one === driver);
  }

  /** What any PV of an old driver says, even a static one. */
  describe(volume: PersistentVolume): ForeignObject | undefined {
    if (this.oldDriver(volume.spec?.csi?.driver) === undefined) return undefined;
    return foreignVolume(volume, { nodes: this.nodes.list(), classes: this.classes.list() });
  }

  /** Whether it is an old driver's PV, with a handle that this driver could not have made. */
  isStatic({ spec }: PersistentVolume): boolean {
    const [driver, handle = ''] = [this.oldDriver(spec?.csi?.driver), spec?.csi?.volumeHandle];
    return driver !== undefined && !this.isHandle({ driver, kind: 'volume', handle });
  }

  /** Adopts an old driver's volume, and returns that driver. */
  async volume(volume: Volume, signal: AbortSignal): Promise<string | undefined> {
    const { uid } = volume.metadata;
    const foreign = this.adopted.has(uid) ? undefined : this.madeByDriver(this.describe(volume));
    if (foreign) {
      // A policy that is refused must not keep the volume from being served.
      const request = { ...foreign.request, failover: undefined };
      this.adopted.set(uid, await this.adopt(request, await this.callerOf(foreign, signal)));
    }
    return this.oldDriver(volume.spec?.csi?.driver);
  }

  /** Likewise, for a snapshot's request, which names only the handle. */
  async volumeByHandle(handle: string | undefined, signal: AbortSignal): Promise<string | undefined> {
    const drivers = [...this.context.engine.takenOver, ...this.waiting];
    const volume = drivers.map((driver) => volumeWithHandle(this.volumes.list(), driver, handle)).find(Boolean);
    return volume && this.volume(volume, signal);
  }

  /** Gives a volume that was adopted the policy that its PV's annotation asks for. */
  async applyFailover(volume: Volume, signal: AbortSignal): Promise<void> {
    const { uid } = volume.metadata;
    if (!this.adopted.has(uid)) return;
    const foreign = this.adopted.get(uid) === failoverOf(volume) ? undefined : this.describe(volume);
    if (foreign) {
      // If the call fails, either policy may be in force.
      this.adopted.set(uid, undefined);
      this.adopted.set(uid, await this.adopt(foreign.request, await this.callerOf(foreign, signal)));
    }
    checkFailoverAnnotation(volume);
  }

  /** Adopts an old driver's snapshot, and returns that driver. */
  async snapshot(content: Content, signal: AbortSignal): Promise<string | undefined> {
    const { uid } = content.metadata;
    const foreign = this.adopted.has(uid) ? undefined : this.snapshotOf(content);
    if (foreign) this.adopted.set(uid, await this.adopt(foreign.request, await this.callerOf(foreign, signal)));
    return this.oldDriver(content.spec.driver);
  }

  /** Returns `undefined` unless an old driver made the snapshot. */
  snapshotOf(content: SnapshotContent): ForeignObject | undefined {
    if (this.oldDriver(content.spec.driver) === undefined) return undefined;
    return this.madeByDriver(foreignSnapshot(content, this.surroundings()));
  }

  /** A deletion finds only what was adopted, and succeeds if it finds nothing. So it is always adopted first. */
  removalOf({ request, secret }: ForeignObject): Pick<Removal, 'defaultSecret' | 'find' | 'remove'> {
    const { client, controller } = this.context;
    const { driver, kind, handle } = request;
    const find = (caller: Caller): Promise<unknown> => this.adopt({ ...request, failover: undefined }, caller);
    return {
      defaultSecret: secret,
      find,
      async remove(caller) {
        const records = oldRecordsOf(driver);
        await records?.checkDeletion?.(client, { driver, kind, handle }, signalOf(caller));
        // After a deletion that was cut short, the old driver's records may be all that is left.
        await find(caller).catch((error: unknown) => {
          if (toHawserError(error).code !== 'NotFound') throw error;
        });
        await controller[kind === 'volume' ? 'deleteVolume' : 'deleteSnapshot']({ handle }, { ...caller, driver });
        await records?.deleted(client, { driver, kind, handle }, signalOf(caller));
      },
    };
  }

  /** The labels of each Node, by its name. Only a `node`-scope back end has them. */
  nodeLabels(node: string): Readonly<Record<string, string>> {
    return this.nodes.get(node)?.metadata.labels ?? {};
  }

  forget({ metadata }: Stored<KubeObject>): void {
    this.adopted.delete(metadata.uid);
  }

  /** Returns a volume's failover policy. */
  private async adopt(given: ForeignRequest, asking: Caller): Promise<ForeignRequest['failover']> {
    const { client, controller, engine } = this.context;
    const { driver, kind, handle } = given;
    const caller = { ...asking, driver };
    if (kind === 'volume' || engine.scope === 'cluster' || given.node !== undefined)
      return (await controller.adoptForeign(given, caller)).volume?.failover;

    const records = oldRecordsOf(driver);
    const place = await records?.locateSnapshot?.(client, handle, signalOf(caller));
    if (place) return (await controller.adoptForeign({ ...given, ...place }, caller)).volume?.failover;
    // It may have been adopted while its volume still had a PV.
    await controller.getSnapshot({ handle }, caller).catch((cause: unknown) => {
      if (toHawserError(cause).code !== 'NotFound') throw cause;
      if (records?.locateSnapshot) throw new NotFound(`${driver} has no record of the snapshot ${handle}.`, { cause });
      throw new Unavailable(`No PV tells which node has ${handle}, so it is left alone. ${messageOf(cause)}`, {
        cause,
      });
    });
    return undefined;
  }

  private async callerOf({ secret }: ForeignObject, signal: AbortSignal): Promise<Caller> {
    return { secrets: await readSecret(this.context.client, secret, signal), signal };
  }

  private madeByDriver(foreign: ForeignObject | undefined): ForeignObject | undefined {
    return foreign && this.isHandle(foreign.request) ? foreign : undefined;
  }

  private isHandle({ driver, kind, handle }: ForeignHandle): boolean {
    return this.context.engine.resolve(Takeover).foreignDriver(driver)?.isHandle(handle, kind) === true;
  }

  private surroundings(): Surroundings {
    return { nodes: this.nodes.list(), classes: this.classes.list(), volumes: this.volumes.list() };
  }
}

function signalOf({ signal = new AbortController().signal }: Caller): AbortSignal {
  return signal;
}
