import { join } from 'node:path';
import { type Call, type Secrets, withSignal } from '../contracts/call.js';
import type { Initiator, NodeIdentity } from '../contracts/node-inventory.js';
import type { Access, Attributes, ClientId, Source, Volume } from '../contracts/volume-manager.js';
import type { PublishRequest, Usage, VolumeInfo } from '../engine/api.js';
import { messageOf, toHawserError } from '../errors.js';
import { Connectors } from '../host/connectors/connectors.js';
import { Executor } from '../host/executor.js';
import { Mounter } from '../host/mounter.js';
import { digest } from '../util/digest.js';
import { ExcusedSkip } from './assertions.js';
import type { Harness } from './harness.js';
import type { KitEngine } from './kit-engine.js';
import { OpenVolume } from './open-volume.js';

const NO_RIGHTS = /permission denied|not permitted|superuser|(only|must be|needs?|requires?|(run|running) as) root/i;

/** How to use a volume. A `block` volume is used raw, which is quicker, unless a filesystem is asked for. */
export interface OpenOptions {
  readonly filesystem?: boolean;
  readonly readOnly?: boolean;
  /** For staging, besides the run's own. */
  readonly secrets?: Secrets;
}

export type Undo = () => Promise<void>;

/** The check on whose behalf volumes are used. */
interface Owner {
  readonly harness: Harness;
  needRoot(): void;
  newName(): string;
  defer(undo: Undo): Undo;
  backendVolumeOf(volume: VolumeInfo): Promise<Volume>;
}

/** Uses volumes on one node. Its grants come from the main engine, which has the controller. */
export class NodeAccess {
  constructor(
    private readonly context: Owner,
    readonly process: KitEngine,
  ) {}

  get name(): string {
    return this.process.engine.machine.node;
  }

  // Through the engine.

  usage({ filesystem = false, readOnly = false }: OpenOptions): Usage {
    const { plan, fsType } = this.context.harness;
    const mode = readOnly ? 'ReadOnlyOnce' : 'ReadWriteOnce';
    return plan.kind === 'block' && !filesystem ? { mode, block: true } : { mode, fsType };
  }

  /** Picks the paths for one mount of a volume. Opening and closing can be repeated, also after a restart. */
  prepareMount({ handle, attributes }: VolumeInfo, use: OpenOptions = {}): { open: Undo; opened: OpenVolume } {
    const { context, process, name: node } = this;
    const { harness } = context;
    const folder = join(harness.folder, 'mounts', context.newName());
    const [stagingPath, path] = [join(folder, 'stage'), join(folder, 'pod')];
    const usage = this.usage(use);
    const close = context.defer(async () => {
      await process.mounts.unpublish({ handle, path }, process.callerWithoutSecrets);
      await process.mounts.unstage({ handle, path: stagingPath }, process.callerWithoutSecrets);
      await harness.controller.withdraw({ handle, node }, harness.caller);
    });
    const open = async (): Promise<void> => {
      const granted = harness.has('grants')
        ? await harness.controller.grant({ handle, node, usage }, harness.caller)
        : {};
      const request: PublishRequest = { handle, usage, attributes: { ...attributes, ...granted }, stagingPath, path };
      const secrets = { ...process.caller.secrets, ...use.secrets };
      await process.mounts.stage({ ...request, path: stagingPath }, { ...process.caller, secrets });
      await process.mounts.publish(request, process.caller);
    };
    return { open, opened: new OpenVolume(path, usage.block === true, close) };
  }

  /** Without root, a plain folder can still be read and written where it is. */
  async open(volume: VolumeInfo, use?: OpenOptions): Promise<OpenVolume> {
    const { context } = this;
    if (!context.harness.privileged) return (await this.attach(await context.backendVolumeOf(volume))).opened;
    const { open, opened } = this.prepareMount(volume, use);
    await open();
    return opened;
  }

  async withOpenVolume(
    volume: VolumeInfo,
    work: (opened: OpenVolume) => Promise<void>,
    use?: OpenOptions,
  ): Promise<void> {
    const opened = await this.open(volume, use);
    await work(opened);
    await opened.close();
  }

  ensureHolds(volume: VolumeInfo, data: Buffer, what: string, use?: OpenOptions): Promise<void> {
    return this.withOpenVolume(volume, (opened) => opened.ensureHolds(data, what), use);
  }

  // Directly on the back end.

  identity(): Promise<NodeIdentity> {
    const { process } = this;
    return process.callBackend(async (call) => {
      const { connectors = [] } = process.engine.traits;
      const initiator = connectors.length > 0 ? await this.initiator(call) : {};
      return { ...initiator, id: (await process.part('inventory').locateNode?.(call))?.id };
    }, {});
  }

  /** Without root nothing logs in, and the host's names may be missing or unreadable. Grants still need some. */
  private async initiator(call: Call): Promise<Initiator> {
    if (this.context.harness.privileged) return this.process.engine.resolve(Connectors).initiator(call);
    const name = `2026-01.dev.hawser:${digest(this.name, 16)}`;
    return { iqn: `iqn.${name}`, nqn: `nqn.${name}` };
  }

  /** Grants this node the volume, if the back end has grants. The caller withdraws it. */
  async grant({ ref }: Volume, { readOnly = false, shared = false }: Partial<Access> = {}): Promise<Attributes> {
    const { harness } = this.context;
    if (!harness.has('grants')) return {};
    const grantee = { ...(await this.identity()), readOnly, shared };
    return harness.callBackend((call) => harness.part('grants').grant(ref, this.name, call, grantee));
  }

  async withdraw({ ref }: Volume): Promise<void> {
    const { harness } = this.context;
    if (!harness.has('grants')) return;
    const identity = await this.identity();
    await harness.callBackend((call) => harness.part('grants').withdraw(ref, this.name, call, identity));
  }

  /** How the engine would ask for a volume that nobody else has. */
  accessTo(volume: Volume, granted: Attributes, wanted: Partial<Access> = {}): Access {
    const attributes = { ...volume.attributes, ...granted };
    const knows = (): Promise<boolean> => Promise.resolve(false);
    return { readOnly: false, shared: false, failover: 'manual', attributes, mountOptions: [], knows, ...wanted };
  }

  /** Only calls `attach`. The caller detaches. */
  async attachAs({ ref, kind }: Volume, access: Access, deadline?: AbortSignal): Promise<Source> {
    const { context, process } = this;
    if (kind === 'block') context.needRoot();
    return process
      .callBackend((call) => process.volumes.attach(ref, access, withSignal(call, deadline ?? call.signal)))
      .catch((error: unknown) => {
        // A node that was given less than the main engine may lack credentials instead.
        if (context.harness.privileged || process.options !== context.harness.options || !lacksRights(error))
          throw error;
        throw new ExcusedSkip(`It needs root, without which attach() said: ${messageOf(error)}`);
      });
  }

  detach({ ref }: Volume): Promise<void> {
    return this.process.callBackend((call) => this.process.volumes.detach(ref, call), {});
  }

  identify({ ref }: Volume, source: Source): Promise<ClientId> {
    return this.process.callBackend((call) => this.process.part('fencer').identify(ref, source, call));
  }

  /** Attaches the volume just long enough to learn which client that is. */
  async clientOf(volume: Volume): Promise<ClientId> {
    const { source, release } = await this.attachSource(volume);
    return this.identify(volume, source).finally(release);
  }

  /** Grants and attaches the volume, and mounts nothing. `release` undoes both. */
  async attachSource(volume: Volume, wanted?: Partial<Access>): Promise<{ source: Source; release: Undo }> {
    const { context } = this;
    if (volume.kind === 'block') context.needRoot();
    const withdraw = context.defer(() => this.withdraw(volume));
    const access = this.accessTo(volume, await this.grant(volume, wanted), wanted);
    const detach = context.defer(() => this.detach(volume));
    return { source: await this.attachAs(volume, access), release: () => detach().then(withdraw) };
  }

  async attach(volume: Volume, wanted?: Partial<Access>): Promise<{ source: Source; opened: OpenVolume }> {
    const { context, process } = this;
    const { source, release } = await this.attachSource(volume, wanted);
    if (source.kind === 'block') return { source, opened: new OpenVolume(source.device, true, release) };
    if (source.kind === 'directory') return { source, opened: new OpenVolume(source.path, false, release) };

    context.needRoot();
    const path = join(context.harness.folder, 'mounts', context.newName());
    const mounter = process.engine.resolve(Mounter);
    const unmount = context.defer(() => process.callBackend((call) => mounter.unmount(path, call)));
    const options = ['defaults', ...(source.options ?? [])].join(',');
    const command = ['mount', '-t', source.type, '-o', options, '--source', source.from, '--target', path] as const;
    await mounter.makeMountPoint(path, 'folder');
    await process.callBackend((call) => process.engine.resolve(Executor).run(command, call));
    return { source, opened: new OpenVolume(path, false, () => unmount().then(release)) };
  }
}

/** Programs report missing rights only as text. The executor runs them in the C locale, so that is in English. */
function lacksRights(error: unknown): boolean {
  const { code, message } = toHawserError(error);
  return code === 'PermissionDenied' || NO_RIGHTS.test(message);
}
