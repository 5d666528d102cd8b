import {
  type Call,
  type Cloning,
  InvalidArgument,
  type Ref,
  type Volume,
  type VolumeSpec,
  inject,
  withSignal,
} from '@hawser/sdk';
import type { Dataset } from './dataset.js';
import { ZfsExpansion } from './expansion.js';
import { failedWith } from './failures.js';
import { Keys, PROMPT, asksForEncryption, encryptionOf } from './keys.js';
import { poolOf } from './names.js';
import type { Parameters } from './parameters.js';
import { Partials } from './partials.js';
import { type DatasetSpec, type Properties, WANTED, datasetSpecOf, options } from './properties.js';
import { TemporarySnapshots } from './temporary-snapshots.js';
import { Zfs } from './zfs.js';

type Spec = VolumeSpec<Parameters>;

const CLONE_ATTEMPTS = 10;

/** Makes volumes that start with another's data: by `zfs clone` where that will do, and else by send and receive. */
export class Copies implements Cloning<Parameters> {
  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(Keys) private readonly keys: Keys,
    @inject(TemporarySnapshots) private readonly temporarySnapshots: TemporarySnapshots,
    @inject(Partials) private readonly partials: Partials,
    @inject(ZfsExpansion) private readonly expansion: ZfsExpansion,
  ) {}

  async clone(volume: Ref, spec: Spec, call: Call): Promise<Volume> {
    const origin = await this.zfs.volume(volume, call);
    const made = await this.findExisting(spec, call);
    if (!made) return this.temporarySnapshots.with(volume, call, (snapshot) => this.copy(snapshot, origin, spec, call));
    await this.temporarySnapshots.dropAll(volume, call);
    return made;
  }

  async findExisting(spec: Spec, call: Call): Promise<Volume | undefined> {
    const { name, thick } = datasetSpecOf(spec);
    const made = await this.zfs.summary(name, call);
    if (!made?.isZvol || !made.isOwned || made.size >= spec.size) return made?.toVolume();
    // An earlier attempt may have been killed before it could grow its clone.
    const zvol = await this.zfs.read(name, call);
    const wanted = Number(zvol.own(WANTED) ?? 0);
    if (wanted > zvol.size) await this.expansion.growZvol(zvol, wanted, thick, call);
    return (await this.zfs.volumeSummary(name, call)).toVolume();
  }

  /** Copies a snapshot of the dataset `origin`. */
  async copy(snapshot: string, origin: Dataset, spec: Spec, call: Call): Promise<Volume> {
    const { parameters } = spec;
    const target = datasetSpecOf(spec, origin.number('volblocksize'));
    const parent = await this.zfs.find(parameters.poolname, call);
    if (!parent) {
      throw new InvalidArgument(`${parameters.poolname} does not exist on the origin's node. Correct "poolname".`);
    }
    // A clone shares its origin's blocks, so it is encrypted only if the origin is, whatever it is told.
    const root = origin.text('encryptionroot');
    const inherits = parameters.encryption !== 'off' && parent.text('encryptionroot') !== undefined;
    const mustEncrypt = root === undefined && (asksForEncryption(parameters) || inherits);

    if (poolOf(snapshot) === poolOf(target.name) && !mustEncrypt) {
      await this.cloneInPool(snapshot, origin, target, call);
    } else if (root !== undefined) {
      // A raw stream stays encrypted on its way, and keeps its key.
      const keylocation = await this.keys.location(root, call);
      await this.sendAndReceive(['--raw', snapshot], target, keylocation === PROMPT ? {} : { keylocation }, call);
    } else {
      const encryption = encryptionOf(parameters, call);
      if (encryption.keylocation === PROMPT) {
        throw new InvalidArgument(
          `${target.name} cannot be encrypted with a secret's key, because its origin is not encrypted and ZFS takes ` +
            'no such key while it receives. Use a class with a "keylocation", or with an encrypted parent.',
        );
      }
      if (inherits) await this.keys.load(parent, call);
      await this.sendAndReceive(['--large-block', snapshot], target, encryption, call);
    }
    return (await this.zfs.volumeSummary(target.name, call)).toVolume();
  }

  private async cloneInPool(snapshot: string, origin: Dataset, target: DatasetSpec, call: Call): Promise<void> {
    const { name, isZvol, thick, properties } = target;
    // The origin may have grown since its size was checked, and a smaller `volsize` would truncate the clone.
    const size = isZvol ? Math.max(target.size, (await this.zfs.summary(snapshot, call))?.size ?? 0) : target.size;
    // A zvol's size is part of its encrypted data.
    if (isZvol) await this.keys.load(origin, call);
    const space = isZvol ? { volsize: size, [WANTED]: size, refreservation: thick ? 'auto' : undefined } : {};
    const command = ['zfs', 'clone', ...options({ ...properties, ...space }), snapshot, name] as const;
    // An abort must not come between the clone and its growth, since no retry may come.
    const unabortable = withSignal(call, new AbortController().signal);
    // ZFS sets a clone's size while it is still making its device, which OpenZFS 2.1 can find busy. It then destroys the
    // clone, unless udev has that open.
    for (let attempt = 1; ; attempt += 1) {
      call.signal.throwIfAborted();
      try {
        await this.zfs.run(command, unabortable);
        return;
      } catch (error) {
        if (attempt === CLONE_ATTEMPTS || !failedWith(error, /is busy/)) throw error;
        const left = await this.zfs.find(name, unabortable);
        if (left?.isOwned) {
          await this.expansion.growZvol(left, size, thick, unabortable);
          return;
        }
      }
    }
  }

  private async sendAndReceive(
    source: readonly string[],
    target: DatasetSpec,
    encryption: Properties,
    call: Call,
  ): Promise<void> {
    const settings = options({ ...target.properties, ...encryption });
    await this.partials.with(target.name, call, async (partial) => {
      await this.temporarySnapshots.reserve(partial, call, (snapshot) =>
        this.zfs.run(['zfs', 'send', ...source], call, { pipeTo: ['zfs', 'receive', '-u', ...settings, snapshot] }),
      );
      if (target.isZvol) {
        await this.expansion.growZvol(await this.zfs.read(partial, call), target.size, target.thick, call);
      } else {
        // `zfs receive` succeeds even if it could not set a property, such as a reservation that does not fit.
        await this.zfs.set(partial, target.properties, call);
      }
      await this.zfs.run(['zfs', 'rename', partial, target.name], call);
    });
  }
}
