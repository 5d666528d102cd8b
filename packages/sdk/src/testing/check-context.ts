import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import type { Parts } from '../backend/parts.js';
import { Cloning, Expansion, Grants, type Snapshot, type SnapshotSpec, Snapshots } from '../contracts/abilities.js';
import type { Call } from '../contracts/call.js';
import { Fencer } from '../contracts/fencer.js';
import type { Access, Ref, Source, Volume, VolumeSpec } from '../contracts/volume-manager.js';
import type { PublishRequest, SnapshotInfo, Usage, VolumeInfo, VolumeOrigin } from '../engine/api.js';
import { readSnapshotClass } from '../engine/volumes/class-parameters.js';
import { parseHandle } from '../engine/volumes/handle.js';
import { snapshotName } from '../engine/volumes/names.js';
import { messageOf, toHawserError } from '../errors.js';
import { Mounter } from '../host/mounter.js';
import { NeedsRoot, ensure, skip } from './assertions.js';
import { OpenVolume } from './open-volume.js';
import type { Harness } from './harness.js';

const TOKENS = { snapshots: Snapshots, cloning: Cloning, expansion: Expansion, fencer: Fencer, grants: Grants };

type Ability = 'snapshots' | 'cloning' | 'expansion' | 'fencer' | 'grants';
type Undo = () => Promise<void>;

const NO_RIGHTS = /permission denied|not permitted|superuser|(only|must be|needs?|requires?|(run|running) as) root/i;

/** How to use a volume. A `block` volume is used raw, which is quicker, unless a filesystem is asked for. */
export interface OpenOptions {
  readonly filesystem?: boolean;
  readonly readOnly?: boolean;
}

/** What one check works with. It remembers what was made, so that all of it can be removed afterwards. */
export class CheckContext {
  private readonly undos = new Set<Undo>();

  constructor(readonly harness: Harness) {}

  /** Returns the ability, with its wrappers. Skips the check if the back end lacks it. */
  ability<Name extends Ability>(name: Name): NonNullable<Parts[Name]>;
  ability(name: Ability): unknown {
    const { engine } = this.harness;
    if (!engine.abilities[name === 'fencer' ? 'fencing' : name]) skip(`The back end has no "${name}".`);
    return engine.resolve<unknown>(TOKENS[name]);
  }

  needRoot(): void {
    if (!this.harness.privileged) throw new NeedsRoot('It needs root.');
  }

  newName(): string {
    return `${this.harness.prefix}-${randomBytes(3).toString('hex')}`;
  }

  /** Registers `undo` for the end of the check. Returns a function that runs it earlier instead. */
  defer(undo: Undo): Undo {
    this.undos.add(undo);
    return async () => {
      await undo();
      this.undos.delete(undo);
    };
  }

  /** Undoes everything, newest first, and returns the failures. */
  async end(): Promise<string[]> {
    const problems: string[] = [];
    for (const undo of [...this.undos].reverse()) {
      await undo().catch((error: unknown) => problems.push(`Cleaning up failed: ${messageOf(error)}`));
    }
    this.undos.clear();
    return problems;
  }

  // Through the engine.

  async create(request: { name?: string; size?: number; origin?: VolumeOrigin } = {}): Promise<VolumeInfo> {
    const { harness } = this;
    const { name = this.newName(), origin, size = origin ? undefined : harness.size } = request;
    const usages = [this.usage({ filesystem: true })];
    const volume = await harness.controller.createVolume(
      { name, origin, size: { required: size }, usages, parameters: harness.options.parameters },
      harness.caller,
    );
    this.defer(() => this.delete(volume));
    return volume;
  }

  async createWithData(data: Buffer, use?: OpenOptions): Promise<VolumeInfo> {
    const volume = await this.create();
    await this.withOpenVolume(volume, (opened) => opened.write(data), use);
    return volume;
  }

  delete(volume: VolumeInfo): Promise<void> {
    return this.harness.controller.deleteVolume({ handle: volume.handle }, this.harness.caller);
  }

  async snapshot(volume: VolumeInfo, name: string = this.newName()): Promise<SnapshotInfo> {
    const { harness } = this;
    const request = { name, volume: volume.handle, parameters: harness.options.snapshotParameters };
    const snapshot = await harness.controller.createSnapshot(request, harness.caller);
    this.defer(() => this.deleteSnapshot(snapshot));
    return snapshot;
  }

  deleteSnapshot(snapshot: SnapshotInfo): Promise<void> {
    return this.harness.controller.deleteSnapshot({ handle: snapshot.handle }, this.harness.caller);
  }

  /** Picks the paths for one mount of a volume. Opening and closing can be repeated, also after a restart. */
  prepareMount({ handle, attributes }: VolumeInfo, use: OpenOptions = {}): { open: Undo; opened: OpenVolume } {
    const { harness } = this;
    const { node } = harness.engine.machine;
    const folder = join(harness.folder, 'mounts', this.newName());
    const [stagingPath, path] = [join(folder, 'stage'), join(folder, 'pod')];
    const usage = this.usage(use);
    const close = this.defer(async () => {
      await harness.mounts.unpublish({ handle, path }, harness.callerWithoutSecrets);
      await harness.mounts.unstage({ handle, path: stagingPath }, harness.callerWithoutSecrets);
      await harness.controller.withdraw({ handle, node }, harness.caller);
    });
    const open = async (): Promise<void> => {
      const granted = harness.engine.abilities.grants
        ? await harness.controller.grant({ handle, node, usage }, harness.caller)
        : {};
      const request: PublishRequest = { handle, usage, attributes: { ...attributes, ...granted }, stagingPath, path };
      await harness.mounts.stage({ ...request, path: stagingPath }, harness.caller);
      await harness.mounts.publish(request, harness.caller);
    };
    return { open, opened: new OpenVolume(path, usage.block === true, close) };
  }

  /** Without root, a plain folder can still be read and written where it is. */
  async open(volume: VolumeInfo, use?: OpenOptions): Promise<OpenVolume> {
    if (!this.harness.privileged) return (await this.attach(await this.backendVolumeOf(volume))).opened;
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

  /** The back end's own view of a volume that the engine made. */
  backendVolumeOf({ handle }: VolumeInfo): Promise<Volume> {
    return this.get(parseHandle(handle)?.ref ?? '');
  }

  async get(ref: Ref): Promise<Volume> {
    const volume = await this.harness.callBackend((call) => this.harness.volumes.get(ref, call));
    ensure(volume, `get() does not find the volume ${ref}.`);
    return volume;
  }

  /** A request for a new volume. Its label `kit` tells the leak check that this run made the volume. */
  spec(labels: VolumeSpec['labels'] = () => ({})): VolumeSpec {
    const { size, parameters, fsType } = this.harness;
    const name = this.newName();
    return { name, size, parameters, fsType, topology: [], labels: (id) => ({ kit: name, ...labels(id) }) };
  }

  snapshotSpec(labels: SnapshotSpec['labels'] = () => ({})): SnapshotSpec {
    const { snapshotParameters = {}, backend } = this.harness.options;
    const kit = this.newName();
    const parameters = readSnapshotClass(snapshotParameters, backend.snapshotParameters);
    return { name: snapshotName(kit), parameters, labels: (ref) => ({ kit, ...labels(ref) }) };
  }

  async createDirectly(work?: (call: Call) => Promise<Volume>): Promise<Volume> {
    const { harness } = this;
    const volume = await harness.callBackend(work ?? ((call) => harness.volumes.create(this.spec(), call)));
    this.defer(() => harness.callBackend((call) => harness.volumes.delete(volume.ref, call)));
    return volume;
  }

  async snapshotDirectly(volume: Volume, spec: SnapshotSpec): Promise<Snapshot> {
    const snapshot = await this.harness.callBackend((call) =>
      this.ability('snapshots').createSnapshot(volume.ref, spec, call),
    );
    this.defer(() => this.harness.callBackend((call) => this.ability('snapshots').deleteSnapshot(snapshot.ref, call)));
    return snapshot;
  }

  detach({ ref }: Volume): Promise<void> {
    return this.harness.callBackend((call) => this.harness.volumes.detach(ref, call), {});
  }

  /** Attaches the volume, and mounts nothing. */
  async attachSource(volume: Volume, readOnly = false): Promise<{ source: Source; detach: Undo }> {
    const { harness } = this;
    if (volume.kind === 'block') this.needRoot();
    const attributes = { ...volume.attributes, ...(await this.grant(volume)) };
    const access: Access = {
      readOnly,
      shared: false,
      failover: 'manual',
      attributes,
      knows: () => Promise.resolve(false),
    };
    const detach = this.defer(() => this.detach(volume));
    const source = await harness
      .callBackend((call) => harness.volumes.attach(volume.ref, access, call))
      .catch((error: unknown) => {
        if (harness.privileged || !lacksRights(error)) throw error;
        throw new NeedsRoot(`It needs root, without which attach() said: ${messageOf(error)}`);
      });
    return { source, detach };
  }

  async attach(volume: Volume, readOnly = false): Promise<{ source: Source; opened: OpenVolume }> {
    const { harness } = this;
    const { source, detach } = await this.attachSource(volume, readOnly);
    if (source.kind === 'block') return { source, opened: new OpenVolume(source.device, true, detach) };
    if (source.kind === 'directory') return { source, opened: new OpenVolume(source.path, false, detach) };

    this.needRoot();
    const path = join(harness.folder, 'mounts', this.newName());
    const mounter = harness.engine.resolve(Mounter);
    const unmount = this.defer(() => harness.callBackend((call) => mounter.unmount(path, call)));
    const options = ['defaults', ...(source.options ?? [])].join(',');
    await mounter.makeMountPoint(path, 'folder');
    await harness.callBackend((call) =>
      harness.executor.run(
        ['mount', '-t', source.type, '-o', options, '--source', source.from, '--target', path],
        call,
      ),
    );
    return { source, opened: new OpenVolume(path, false, () => unmount().then(detach)) };
  }

  private async grant({ ref }: Volume): Promise<Volume['attributes']> {
    const { harness } = this;
    if (!harness.engine.abilities.grants) return {};
    const { node } = harness.engine.machine;
    this.defer(() => harness.callBackend((call) => this.ability('grants').withdraw(ref, node, call)));
    return harness.callBackend((call) => this.ability('grants').grant(ref, node, call));
  }

  private usage({ filesystem = false, readOnly = false }: OpenOptions): Usage {
    const mode = readOnly ? 'ReadOnlyOnce' : 'ReadWriteOnce';
    return this.harness.plan.kind === 'block' && !filesystem
      ? { mode, block: true }
      : { mode, fsType: this.harness.fsType };
  }
}

/** Programs report missing rights only as text. The executor runs them in the C locale, so that is in English. */
function lacksRights(error: unknown): boolean {
  const { code, message } = toHawserError(error);
  return code === 'PermissionDenied' || NO_RIGHTS.test(message);
}
