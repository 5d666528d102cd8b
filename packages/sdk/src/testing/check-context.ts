import { randomBytes } from 'node:crypto';
import type { Parts } from '../backend/parts.js';
import type { Snapshot, SnapshotSpec } from '../contracts/abilities.js';
import type { Call } from '../contracts/call.js';
import type { Ref, Volume, VolumeSpec } from '../contracts/volume-manager.js';
import type { ClassParameters, SnapshotInfo, VolumeInfo, VolumeOrigin } from '../engine/api.js';
import { readSnapshotClass } from '../engine/volumes/class-parameters.js';
import { parseHandle } from '../engine/volumes/handle.js';
import { snapshotName } from '../engine/volumes/names.js';
import { type Problem, problemOf } from './advice.js';
import { ExcusedSkip, ensure, skip } from './assertions.js';
import type { Harness } from './harness.js';
import type { PartName } from './kit-engine.js';
import { NodeAccess, type OpenOptions, type Undo } from './node-access.js';

const GROUPS: Partial<Record<PartName, string>> = {
  snapshots: 'snapshot',
  cloning: 'clone',
  expansion: 'expand',
  modification: 'modify',
  fencer: 'fence',
  grants: 'grant',
};

interface NewVolume {
  readonly name?: string;
  readonly size?: number;
  readonly origin?: VolumeOrigin;
  /** Besides the class's own. */
  readonly parameters?: ClassParameters;
  readonly mutableParameters?: ClassParameters;
}

/** What one check works with. It remembers what was made, so that all of it can be removed afterwards. */
export class CheckContext {
  /** Uses volumes on the main engine's node. */
  readonly node: NodeAccess;
  /** How far a check that passes has looked, where that varies. */
  extent: string | undefined;
  private readonly undos = new Set<Undo>();

  /** Whoever leaves out an ability's group cannot have that ability checked, in whichever group. */
  constructor(
    readonly harness: Harness,
    private readonly leftOut: readonly string[] = [],
  ) {
    this.node = new NodeAccess(this, harness);
  }

  /** Returns the ability, with its wrappers. Skips the check if the back end lacks it. */
  ability<Name extends PartName>(name: Name): NonNullable<Parts[Name]> {
    if (!this.harness.has(name)) skip(`The back end has no "${name}".`);
    const group = GROUPS[name];
    if (group !== undefined && this.leftOut.includes(group)) skip(`The group "${group}" is left out.`);
    return this.harness.part(name);
  }

  needRoot(): void {
    if (!this.harness.privileged) throw new ExcusedSkip('It needs root.');
  }

  needDevice(): void {
    if (this.harness.plan.kind !== 'block') skip('These volumes are not block devices.');
  }

  /** A back end that has a parameter of one of the engine's names keeps it. */
  needEngineParameters(parameters: ClassParameters): void {
    const own = Object.keys(this.harness.options.backend.parameters?.shape ?? {}).map((name) => name.toLowerCase());
    const taken = Object.keys(parameters).find((name) => own.includes(name.toLowerCase()));
    if (taken !== undefined) skip(`The back end has a parameter "${taken}" of its own.`);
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
  async end(): Promise<Problem[]> {
    const problems: Problem[] = [];
    for (const undo of [...this.undos].reverse()) {
      await undo().catch((error: unknown) => {
        const { detail, remedy } = problemOf(error);
        problems.push({ detail: `Cleaning up failed: ${detail}`, remedy });
      });
    }
    this.undos.clear();
    return problems;
  }

  // Through the engine.

  async create(request: NewVolume = {}): Promise<VolumeInfo> {
    const { harness } = this;
    const { name = this.newName(), origin, mutableParameters, size = origin ? undefined : harness.size } = request;
    const usages = [this.node.usage({ filesystem: true })];
    const parameters = { ...harness.options.parameters, ...request.parameters };
    const volume = await harness.controller.createVolume(
      { name, origin, size: { required: size }, usages, parameters, mutableParameters },
      harness.caller,
    );
    this.defer(() => this.delete(volume));
    return volume;
  }

  async createWithData(data: Buffer, use?: OpenOptions): Promise<VolumeInfo> {
    const volume = await this.create();
    await this.node.withOpenVolume(volume, (opened) => opened.write(data), use);
    return volume;
  }

  modify({ handle }: VolumeInfo, parameters: ClassParameters): Promise<{ unenforced?: string }> {
    return this.harness.controller.modifyVolume({ handle, parameters }, this.harness.caller);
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

  // Directly on the back end.

  /** The back end's own view of a volume that the engine made. */
  backendVolumeOf({ handle }: VolumeInfo): Promise<Volume> {
    return this.get(parseHandle(handle)?.ref ?? '');
  }

  find(ref: Ref): Promise<Volume | undefined> {
    return this.harness.callBackend((call) => this.harness.volumes.get(ref, call));
  }

  async get(ref: Ref): Promise<Volume> {
    const volume = await this.find(ref);
    ensure(
      volume,
      `get() does not find the volume ${ref}.`,
      'Have get() find a volume by its ref alone, and have nothing but the delete() of that ref remove it.',
    );
    return volume;
  }

  findSnapshot(ref: Ref): Promise<Snapshot | undefined> {
    return this.harness.callBackend((call) => this.ability('snapshots').getSnapshot(ref, call));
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
    const { parameters } = readSnapshotClass(snapshotParameters, backend.snapshotParameters);
    return { name: snapshotName(kit), parameters, labels: (ref) => ({ kit, ...labels(ref) }) };
  }

  /** Creates a volume from a spec, or has a function make one. */
  async createDirectly(how: VolumeSpec | ((call: Call) => Promise<Volume>) = this.spec()): Promise<Volume> {
    const { harness } = this;
    const volume = await harness.callBackend((call) =>
      typeof how === 'function' ? how(call) : harness.volumes.create(how, call),
    );
    this.defer(() => this.deleteDirectly(volume));
    return volume;
  }

  deleteDirectly({ ref }: Volume): Promise<void> {
    return this.harness.callBackend((call) => this.harness.volumes.delete(ref, call));
  }

  async snapshotDirectly(volume: Volume, spec: SnapshotSpec = this.snapshotSpec()): Promise<Snapshot> {
    const snapshot = await this.harness.callBackend((call) =>
      this.ability('snapshots').createSnapshot(volume.ref, spec, call),
    );
    this.defer(() => this.harness.callBackend((call) => this.ability('snapshots').deleteSnapshot(snapshot.ref, call)));
    return snapshot;
  }
}
