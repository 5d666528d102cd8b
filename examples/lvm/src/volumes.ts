import { Executor, inject, z } from '@hawser/sdk';
import type {
  Access,
  Call,
  Expansion,
  Labels,
  Plan,
  Ref,
  Source,
  Volume,
  VolumeManager,
  VolumeSpec,
} from '@hawser/sdk';
import { INACTIVE, Lvm, VOLUME_REF, groupOf, tags } from './lvm.js';

export const parameters = z.object({
  pool: z.string().regex(/^\w[\w.+-]{0,49}\/\w[\w.+-]*$/, 'write it as VOLUME_GROUP/THIN_POOL'),
});
export type Parameters = z.infer<typeof parameters>;

export class Volumes implements VolumeManager<Parameters>, Expansion {
  constructor(
    @inject(Lvm) private readonly lvm: Lvm,
    @inject(Executor) private readonly executor: Executor,
  ) {}

  plan({ pool }: Parameters): Plan {
    return { kind: 'block', pool };
  }

  async create({ name, size, labels, parameters: { pool } }: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const ref = `${groupOf(pool)}/${name}`;
    const existing = await this.lvm.find(ref, call);
    if (existing) return existing;
    const options = [`--name=${name}`, `--virtualsize=${size}b`, ...INACTIVE, ...tags('--addtag', labels(ref))];
    await this.lvm.run(['lvcreate', '--thin', ...options, pool], call);
    return this.lvm.require(ref, call);
  }

  async get(ref: Ref, call: Call): Promise<Volume | undefined> {
    return VOLUME_REF.test(ref) ? this.lvm.find(ref, call) : undefined;
  }

  async *list(call: Call): AsyncIterable<Volume> {
    yield* (await this.lvm.thinVolumes(call)).filter(({ ref }) => VOLUME_REF.test(ref));
  }

  async label(ref: Ref, labels: Labels, call: Call): Promise<void> {
    const old = Object.entries((await this.lvm.require(ref, call)).labels);
    const replaced = Object.fromEntries(old.filter(([key, value]) => key in labels && labels[key] !== value));
    await this.lvm.run(['lvchange', ...tags('--deltag', replaced), ...tags('--addtag', labels), ref], call);
  }

  delete(ref: Ref, call: Call): Promise<void> {
    return this.lvm.remove(ref, call);
  }

  async attach(ref: Ref, { readOnly }: Access, call: Call): Promise<Source> {
    const device = `/dev/${ref}`;
    await this.lvm.run(['lvchange', '--activate=y', '--ignoreactivationskip', ref], call);
    // Unlike `lvchange --permission`, this ends with the activation, and changes nothing on the disk.
    if (readOnly) await this.executor.run(['blockdev', '--setro', device], call);
    return { kind: 'block', device };
  }

  async detach(ref: Ref, call: Call): Promise<void> {
    if ((await this.lvm.find(ref, call))?.active) await this.lvm.run(['lvchange', '--activate=n', ref], call);
  }

  async expand(ref: Ref, size: number, call: Call): Promise<number> {
    const volume = await this.lvm.require(ref, call);
    if (volume.size >= size) return volume.size;
    // lvextend never shrinks a volume. It fails if somebody else has grown it that far meanwhile.
    const [outcome] = await Promise.allSettled([this.lvm.run(['lvextend', `--size=${size}b`, ref], call)]);
    const grown = (await this.lvm.require(ref, call)).size;
    if (grown < size && outcome.status === 'rejected') throw outcome.reason;
    return grown;
  }
}
