import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import type { Class } from '../backend/inject.js';
import type { Parts } from '../backend/parts.js';
import type { Snapshot, SnapshotSpec } from '../contracts/abilities.js';
import type { Call } from '../contracts/call.js';
import type { Access, Ref, Source, Volume, VolumeSpec } from '../contracts/volume-manager.js';
import type { PublishRequest, SnapshotInfo, Usage, VolumeInfo, VolumeOrigin } from '../engine/api.js';
import { readSnapshotClass } from '../engine/volumes/class-parameters.js';
import { parseHandle } from '../engine/volumes/handle.js';
import { snapshotName } from '../engine/volumes/names.js';
import { messageOf, toHawserError } from '../errors.js';
import { Mounter } from '../host/mounter.js';
import { NeedsRoot, ensure, skip } from './check.js';
import { Medium } from './medium.js';
import type { Rig } from './rig.js';

type Ability = 'snapshots' | 'cloning' | 'expansion' | 'fencer' | 'grants';
type Undo = () => Promise<void>;

const NO_RIGHTS = /permission denied|not permitted|superuser|(only|must be|needs?|requires?|(run|running) as) root/i;

/** How to use a volume. A `block` volume is used raw, which is quicker, unless a filesystem is asked for. */
export interface Use {
  readonly filesystem?: boolean;
  readonly readOnly?: boolean;
}

/** What one check works with. It remembers what was made, so that all of it can be taken away again. */
export class Trial {
  private readonly undos = new Set<Undo>();

  constructor(readonly rig: Rig) {}

  /** Skips the check if the back end lacks this ability. */
  part<Name extends Ability>(name: Name): NonNullable<Parts[Name]>;
  part(name: Ability): unknown {
    const type: Class<unknown> = this.rig.options.backend[name] ?? skip(`The back end has no "${name}".`);
    return this.rig.engine.resolve(type);
  }

  needRoot(): void {
    if (!this.rig.privileged) throw new NeedsRoot('It needs root.');
  }

  newName(): string {
    return `${this.rig.prefix}-${randomBytes(3).toString('hex')}`;
  }

  /** Has `undo` run at the end. Returns a function that runs it earlier instead. */
  defer(undo: Undo): Undo {
    this.undos.add(undo);
    return async () => {
      await undo();
      this.undos.delete(undo);
    };
  }

  /** Undoes everything, newest first, and says what could not be. */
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
    const { rig } = this;
    const { name = this.newName(), origin, size = origin ? undefined : rig.size } = request;
    const usages = [this.usage({ filesystem: true })];
    const volume = await rig.controller.createVolume(
      { name, origin, size: { required: size }, usages, parameters: rig.options.parameters },
      rig.caller,
    );
    this.defer(() => this.delete(volume));
    return volume;
  }

  async filled(data: Buffer, use?: Use): Promise<VolumeInfo> {
    const volume = await this.create();
    await this.using(volume, (medium) => medium.write(data), use);
    return volume;
  }

  delete(volume: VolumeInfo): Promise<void> {
    return this.rig.controller.deleteVolume({ handle: volume.handle }, this.rig.caller);
  }

  async snapshot(volume: VolumeInfo, name: string = this.newName()): Promise<SnapshotInfo> {
    const { rig } = this;
    const request = { name, volume: volume.handle, parameters: rig.options.snapshotParameters };
    const snapshot = await rig.controller.createSnapshot(request, rig.caller);
    this.defer(() => this.deleteSnapshot(snapshot));
    return snapshot;
  }

  deleteSnapshot(snapshot: SnapshotInfo): Promise<void> {
    return this.rig.controller.deleteSnapshot({ handle: snapshot.handle }, this.rig.caller);
  }

  /** Picks the paths for one use of a volume. Both steps can be repeated, also on another engine. */
  place({ handle, attributes }: VolumeInfo, use: Use = {}): { open: Undo; medium: Medium } {
    const { rig } = this;
    const { node } = rig.engine.machine;
    const folder = join(rig.folder, 'mounts', this.newName());
    const [stagingPath, path] = [join(folder, 'stage'), join(folder, 'pod')];
    const usage = this.usage(use);
    const close = this.defer(async () => {
      await rig.mounts.unpublish({ handle, path }, rig.anonymous);
      await rig.mounts.unstage({ handle, path: stagingPath }, rig.anonymous);
      await rig.controller.withdraw({ handle, node }, rig.caller);
    });
    const open = async (): Promise<void> => {
      const granted = rig.engine.abilities.grants
        ? await rig.controller.grant({ handle, node, usage }, rig.caller)
        : {};
      const request: PublishRequest = { handle, usage, attributes: { ...attributes, ...granted }, stagingPath, path };
      await rig.mounts.stage({ ...request, path: stagingPath }, rig.caller);
      await rig.mounts.publish(request, rig.caller);
    };
    return { open, medium: new Medium(path, usage.block === true, close) };
  }

  /** Without root, a plain folder can still be read and written where it is. */
  async open(volume: VolumeInfo, use?: Use): Promise<Medium> {
    if (!this.rig.privileged) return (await this.attach(await this.behind(volume))).medium;
    const { open, medium } = this.place(volume, use);
    await open();
    return medium;
  }

  async using(volume: VolumeInfo, work: (medium: Medium) => Promise<void>, use?: Use): Promise<void> {
    const medium = await this.open(volume, use);
    await work(medium);
    await medium.close();
  }

  ensureHolds(volume: VolumeInfo, data: Buffer, what: string, use?: Use): Promise<void> {
    return this.using(volume, (medium) => medium.ensureHolds(data, what), use);
  }

  // On the back end itself.

  /** The back end's own view of a volume that the engine made. */
  behind({ handle }: VolumeInfo): Promise<Volume> {
    return this.get(parseHandle(handle)?.ref ?? '');
  }

  async get(ref: Ref): Promise<Volume> {
    const volume = await this.rig.direct((call) => this.rig.volumes.get(ref, call));
    ensure(volume, `get() does not find the volume ${ref}.`);
    return volume;
  }

  /** The label `kit` marks what is made from it as this run's. */
  spec(labels: VolumeSpec['labels'] = () => ({})): VolumeSpec {
    const { size, parameters, fsType } = this.rig;
    const name = this.newName();
    return { name, size, parameters, fsType, topology: [], labels: (id) => ({ kit: name, ...labels(id) }) };
  }

  snapshotSpec(labels: SnapshotSpec['labels'] = () => ({})): SnapshotSpec {
    const { snapshotParameters = {}, backend } = this.rig.options;
    const kit = this.newName();
    const parameters = readSnapshotClass(snapshotParameters, backend.snapshotParameters);
    return { name: snapshotName(kit), parameters, labels: (ref) => ({ kit, ...labels(ref) }) };
  }

  async make(work?: (call: Call) => Promise<Volume>): Promise<Volume> {
    const { rig } = this;
    const volume = await rig.direct(work ?? ((call) => rig.volumes.create(this.spec(), call)));
    this.defer(() => rig.direct((call) => rig.volumes.delete(volume.ref, call)));
    return volume;
  }

  async take(volume: Volume, spec: SnapshotSpec): Promise<Snapshot> {
    const snapshot = await this.rig.direct((call) => this.part('snapshots').createSnapshot(volume.ref, spec, call));
    this.defer(() => this.rig.direct((call) => this.part('snapshots').deleteSnapshot(snapshot.ref, call)));
    return snapshot;
  }

  detach({ ref }: Volume): Promise<void> {
    return this.rig.direct((call) => this.rig.volumes.detach(ref, call), {});
  }

  /** Attaches the volume, and mounts nothing. */
  async reach(volume: Volume, readOnly = false): Promise<{ source: Source; detach: Undo }> {
    const { rig } = this;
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
    const source = await rig
      .direct((call) => rig.volumes.attach(volume.ref, access, call))
      .catch((error: unknown) => {
        if (rig.privileged || !lacksRights(error)) throw error;
        throw new NeedsRoot(`It needs root, without which attach() said: ${messageOf(error)}`);
      });
    return { source, detach };
  }

  async attach(volume: Volume, readOnly = false): Promise<{ source: Source; medium: Medium }> {
    const { rig } = this;
    const { source, detach } = await this.reach(volume, readOnly);
    if (source.kind === 'block') return { source, medium: new Medium(source.device, true, detach) };
    if (source.kind === 'directory') return { source, medium: new Medium(source.path, false, detach) };

    this.needRoot();
    const path = join(rig.folder, 'mounts', this.newName());
    const mounter = rig.engine.resolve(Mounter);
    const unmount = this.defer(() => rig.direct((call) => mounter.unmount(path, call)));
    const options = ['defaults', ...(source.options ?? [])].join(',');
    await mounter.makeMountPoint(path, 'folder');
    await rig.direct((call) =>
      rig.killer.run(['mount', '-t', source.type, '-o', options, '--source', source.from, '--target', path], call),
    );
    return { source, medium: new Medium(path, false, () => unmount().then(detach)) };
  }

  private async grant({ ref }: Volume): Promise<Volume['attributes']> {
    const { rig } = this;
    if (!rig.engine.abilities.grants) return {};
    const { node } = rig.engine.machine;
    this.defer(() => rig.direct((call) => this.part('grants').withdraw(ref, node, call)));
    return rig.direct((call) => this.part('grants').grant(ref, node, call));
  }

  private usage({ filesystem = false, readOnly = false }: Use): Usage {
    const mode = readOnly ? 'ReadOnlyOnce' : 'ReadWriteOnce';
    return this.rig.plan.kind === 'block' && !filesystem ? { mode, block: true } : { mode, fsType: this.rig.fsType };
  }
}

/** Programs say so only in words, which the executor has them print in English. */
function lacksRights(error: unknown): boolean {
  const { code, message } = toHawserError(error);
  return code === 'PermissionDenied' || NO_RIGHTS.test(message);
}
