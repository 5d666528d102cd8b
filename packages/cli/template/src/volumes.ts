import { Executor, InUse, LoopDevices, NotFound, inject } from '@hawser/sdk';
import type { Access, Call, Labels, Plan, Ref, Source, Volume, VolumeManager, VolumeSpec } from '@hawser/sdk';
import { Images } from './images.js';

export const VOLUME = 'volume-';

/** Any method may be killed at any point and called again. The engine handles locks, filesystems and mounts. */
export class Volumes implements VolumeManager {
  constructor(
    @inject(Images) private readonly images: Images,
    @inject(Executor) private readonly executor: Executor,
    @inject(LoopDevices) private readonly loops: LoopDevices,
  ) {}

  plan(): Plan {
    return { kind: 'block' };
  }

  create(spec: VolumeSpec, call: Call): Promise<Volume> {
    const ref = VOLUME + spec.name;
    return this.images.ensure(ref, spec.labels(ref), (file) =>
      this.executor.run(['truncate', `--size=${spec.size}`, '--', file], call),
    );
  }

  get(ref: Ref): Promise<Volume | undefined> {
    return this.images.find(VOLUME, ref);
  }

  list(): AsyncIterable<Volume> {
    return this.images.list(VOLUME);
  }

  async label(ref: Ref, labels: Labels): Promise<void> {
    const volume = await this.get(ref);
    if (!volume) throw new NotFound(`${ref} does not exist.`);
    await this.images.setLabels(ref, { ...volume.labels, ...labels });
  }

  async delete(ref: Ref, call: Call): Promise<void> {
    const [device] = await this.loops.find(this.images.path(ref), call);
    if (device) throw new InUse(`${ref} is attached as ${device}. Stop using it first.`);
    await this.images.remove(ref);
  }

  async attach(ref: Ref, { readOnly }: Access, call: Call): Promise<Source> {
    return { kind: 'block', device: await this.loops.attach(this.images.path(ref), { readOnly }, call) };
  }

  async detach(ref: Ref, call: Call): Promise<void> {
    for (const device of await this.loops.find(this.images.path(ref), call)) await this.loops.detach(device, call);
  }
}
