import { lstatSync } from 'node:fs';
import { chmod, mkdir } from 'node:fs/promises';
import {
  type Access,
  type AttachmentFault,
  type Call,
  type Expansion,
  InUse,
  type Labels,
  LoopDevices,
  type Plan,
  type Ref,
  type Source,
  type Traits,
  type Volume,
  type VolumeManager,
  type VolumeSpec,
  inject,
  z,
} from '@hawser/sdk';
import { Attachments } from './attachments.js';
import { withFsync, growTo } from './files.js';
import { LocalPool, POOL } from './pool.js';
import { type VolumeType, volumeType } from './record.js';
import { type Entry, type VolumeDirectory, DataDirectories } from './volume-directory.js';
import { UseDetector } from './use-detector.js';

export const parameters = z.object({ type: volumeType.default('image') });
export type Parameters = z.infer<typeof parameters>;

export class LocalVolumes implements VolumeManager<Parameters>, Expansion {
  private readonly directory: VolumeDirectory;

  constructor(
    @inject(DataDirectories) directories: DataDirectories,
    @inject(LocalPool) private readonly pool: LocalPool,
    @inject(UseDetector) private readonly useDetector: UseDetector,
    @inject(Attachments) private readonly attachments: Attachments,
    @inject(LoopDevices) private readonly loops: LoopDevices,
  ) {
    this.directory = directories.volumes;
  }

  plan({ type }: Parameters): Plan {
    return { ...traitsOf(type), folder: type === 'directory' };
  }

  create(spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    return this.make(spec, call, async (data) => {
      if (spec.parameters.type === 'image') return withFsync(data, 'wx', (file) => file.truncate(spec.size));
      await mkdir(data);
      // A pod may run as any user. On the host, the folders above it let only Hawser's own user in.
      await chmod(data, 0o777);
    });
  }

  /** Returns the volume of that name, or makes it with the data that `fill` puts at a path. */
  async make(spec: VolumeSpec<Parameters>, call: Call, fill: (data: string) => Promise<void>): Promise<Volume> {
    const { name, size } = spec;
    const existing = await this.directory.findDurable(name);
    if (existing) return toVolume(existing);
    this.pool.requireFits(name, size);
    const description = { type: spec.parameters.type, size, labels: spec.labels(name) };
    return toVolume(await this.directory.add(name, description, fill, call));
  }

  get(ref: Ref): Promise<Volume | undefined> {
    return Promise.resolve().then(() => {
      const entry = this.directory.find(ref);
      return entry && toVolume(entry);
    });
  }

  async *list(call: Call): AsyncIterable<Volume> {
    for await (const entry of this.directory.list(call)) yield toVolume(entry);
  }

  async *listNamed(name: string): AsyncIterable<Volume> {
    const volume = await this.get(name);
    if (volume) yield volume;
  }

  label(ref: Ref, labels: Labels, call: Call): Promise<void> {
    return this.directory.locked(ref, call, (entry) =>
      this.directory.update(entry, { labels: { ...entry.labels, ...labels } }),
    );
  }

  delete(ref: Ref, call: Call): Promise<void> {
    return this.directory.remove(ref, call, async (entry) => {
      const { devices, mounts, nested } = await this.useDetector.inspect(entry, call);
      const user = [...mounts, ...nested][0]?.path ?? devices[0];
      if (user === undefined) return;
      throw new InUse(`Volume ${ref} is in use at ${user}, so it was not deleted. Unmount or detach that first.`);
    });
  }

  async attach(ref: Ref, access: Access, call: Call): Promise<Source> {
    return this.attachments.attach(this.directory.get(ref), access, call);
  }

  /** Reads no record, so that a volume with a damaged one can still be detached. */
  async detach(ref: Ref, call: Call): Promise<void> {
    const data = this.directory.dataOf(ref);
    if (data !== undefined) await this.attachments.detach(data, call);
  }

  async check(ref: Ref, source: Source): Promise<AttachmentFault | undefined> {
    const data = this.directory.dataOf(ref);
    return data === undefined ? undefined : this.attachments.check(data, source);
  }

  expand(ref: Ref, wanted: number, call: Call): Promise<number> {
    return this.directory.locked(ref, call, async (entry) => {
      const now = toVolume(entry).size;
      const size = Math.max(now, wanted);
      if (size > now) this.pool.requireFits(ref, size);
      // Also when it has the size already: the attempt that grew it may have been killed before it flushed.
      if (entry.type === 'directory') await this.directory.update(entry, { size });
      else await withFsync(entry.data, 'r+', (file) => growTo(file, size));
      return size;
    });
  }

  async refresh(_ref: Ref, source: Source, call: Call): Promise<void> {
    if (source.kind === 'block') await this.loops.refresh(source.device, call);
  }
}

export function traitsOf(type: VolumeType): Traits {
  return { kind: type === 'image' ? 'block' : 'filesystem', pool: POOL };
}

/** An image's size is its file's, so that growing it is one step. A directory's is only a number in its record. */
export function toVolume({ name, type, size, labels, data }: Entry): Volume {
  const volume = { ...traitsOf(type), ref: name, id: name, size, labels, attributes: { pool: POOL, path: data } };
  const found = lstatSync(data, { throwIfNoEntry: false });
  if (!found) return { ...volume, problem: `Its data, ${data}, is missing.` };
  return type === 'image' ? { ...volume, size: found.size } : volume;
}
