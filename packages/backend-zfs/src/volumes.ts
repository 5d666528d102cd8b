import {
  type Access,
  AlreadyExists,
  type AttachmentFault,
  type Attributes,
  type Call,
  InvalidArgument,
  type Labels,
  type Plan,
  type Ref,
  Refused,
  type Source,
  type StaticVolumes,
  type Volume,
  type VolumeManager,
  type VolumeSpec,
  inject,
  messageOf,
} from '@hawser/sdk';
import { Attachments } from './attachments.js';
import { RELABEL } from './channel-programs.js';
import { describeReplica, identityOf } from './dataset.js';
import { isAlreadyExists, failedWith } from './failures.js';
import { Keys, encryptionOf, keyInput } from './keys.js';
import { isMadeForClone } from './localpv.js';
import { isVolumeRef } from './names.js';
import { type Parameters, plan } from './parameters.js';
import { LABELS, formatLabels, datasetSpecOf, options } from './properties.js';
import { Tombstones } from './tombstones.js';
import { Zfs } from './zfs.js';

/** A volume is a dataset or a zvol, and its ref is its name in ZFS. */
export class ZfsVolumes implements VolumeManager<Parameters>, StaticVolumes {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(Keys) private readonly keys: Keys,
    @inject(Tombstones) private readonly tombstones: Tombstones,
    @inject(Attachments) private readonly attachments: Attachments,
  ) {}

  plan(parameters: Parameters, fsType: string | undefined): Plan {
    return plan(parameters, fsType);
  }

  async create(spec: VolumeSpec<Parameters>, call: Call): Promise<Volume> {
    const { name, isZvol, thick, size, properties } = datasetSpecOf(spec);
    const { poolname, volblocksize } = spec.parameters;
    const encryption = encryptionOf(spec.parameters, call);
    const input = keyInput(name, encryption.keylocation, call);
    const zvol = isZvol ? ['-V', String(size), ...(thick ? [] : ['-s']), ...options({ volblocksize })] : [];
    const create = (): Promise<string> =>
      this.zfs.run(['zfs', 'create', ...zvol, ...options({ ...properties, ...encryption }), name], call, { input });
    try {
      await create().catch(async (error: unknown) => {
        if (!failedWith(error, /key is not loaded/)) throw error;
        await this.keys.load(await this.zfs.find(poolname, call), call);
        await create();
      });
    } catch (cause) {
      if (!isAlreadyExists(cause)) throw cause;
      const existing = await this.get(name, call);
      if (existing) return existing;
      throw new AlreadyExists(`${name} was being deleted. Try again.`, { cause });
    }
    return { ...identityOf(name, isZvol), size, labels: spec.labels(name) };
  }

  async get(ref: Ref, call: Call): Promise<Volume | undefined> {
    if (!isVolumeRef(ref)) return undefined;
    const dataset = await this.zfs.withPoolCheck(ref, call, () => this.zfs.summary(ref, call));
    if (dataset?.isReplica) call.log.warn(describeReplica(ref));
    return dataset?.isInternal === false ? dataset.toVolume() : undefined;
  }

  async *list(call: Call): AsyncIterable<Volume> {
    for (const dataset of await this.zfs.all('filesystem,volume', call)) {
      if (!dataset.isOwned || dataset.isInternal || !isVolumeRef(dataset.name)) continue;
      try {
        yield dataset.toVolume();
      } catch (error) {
        call.log.warn('A dataset was left out of a listing.', { error: messageOf(error) });
      }
    }
  }

  /** A channel program returns once its transaction group is on disk. */
  async label(ref: Ref, labels: Labels, call: Call): Promise<void> {
    for (;;) {
      const dataset = await this.zfs.volumeSummary(ref, call);
      if (dataset.isReplica) throw new Refused(describeReplica(ref));
      const [before, after] = [dataset.own(LABELS) ?? '', formatLabels({ ...dataset.toVolume().labels, ...labels })];
      if ((await this.zfs.evaluate(RELABEL, ref, call, { before, after })) === 'labelled') return;
    }
  }

  async delete(ref: Ref, call: Call): Promise<void> {
    if (!isVolumeRef(ref)) return;
    await this.zfs.requirePool(ref, call);
    await this.releaseOrigin(ref, call);
    if (!(await this.tombstones.destroyOrTombstone(ref, call))) await this.tombstones.reclaimAll(ref, call);
  }

  async attach(ref: Ref, access: Access, call: Call): Promise<Source> {
    return this.attachments.attach(await this.zfs.volume(ref, call), access, call);
  }

  async detach(ref: Ref, call: Call): Promise<void> {
    if (isVolumeRef(ref)) await this.attachments.detach(ref, call);
  }

  check(ref: Ref, source: Source): Promise<AttachmentFault | undefined> {
    return this.attachments.check(ref, source);
  }

  /** Takes the attribute `dataset`, or ZFS LocalPV's form: the last part as the handle, and the rest as `poolname`. */
  resolve(name: string, attributes: Attributes): Promise<Ref | undefined> {
    const given = new Map(Object.entries(attributes).map(([key, value]) => [key.toLowerCase(), value]));
    const parent = given.get('poolname') ?? given.get('openebs.io/poolname');
    const ref = given.get('dataset') ?? (parent === undefined ? undefined : `${parent}/${name}`);
    if (ref === undefined || isVolumeRef(ref)) return Promise.resolve(ref);
    return Promise.reject(new InvalidArgument(`"${ref}" cannot be a static volume. Name it as pool/dataset.`));
  }

  /** Has ZFS destroy the snapshot that ZFS LocalPV took for a clone together with that clone, so that no crash leaves it. */
  private async releaseOrigin(ref: Ref, call: Call): Promise<void> {
    if (!(this.zfs.lastSummary(ref, call) ?? (await this.zfs.summary(ref, call)))?.isAdopted) return;
    const origin = (await this.zfs.find(ref, call))?.text('origin');
    if (origin === undefined || !isMadeForClone(origin, ref)) return;
    if ((await this.zfs.summary(origin, call))?.isOwned === false) await this.zfs.destroySnapshot(origin, call);
  }
}
