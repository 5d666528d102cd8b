import type { Readable } from 'node:stream';
import { isDeepStrictEqual } from 'node:util';
import {
  AlreadyExists,
  type Call,
  InvalidArgument,
  type Labels,
  type Pass,
  type Ref,
  Refused,
  inject,
} from '@hawser/sdk';
import { ADOPT } from '../channel-programs.js';
import { Keys, PROMPT } from '../keys.js';
import { guidOf } from '../kstat.js';
import { Marks, markName } from '../marks.js';
import { parentOf, poolOf, snapshotRef } from '../names.js';
import { Partials } from '../partials.js';
import { LABELS, POOL, type Properties, formatLabels, options, parseLabels } from '../properties.js';
import { SnapshotIndex } from '../snapshot-index.js';
import { ZfsVolumes } from '../volumes.js';
import { Zfs } from '../zfs.js';
import { type Manifest, RoundReader } from './round-format.js';

/** Never receives with `-F`, so it cannot overwrite anything: a round either makes a dataset, or adds a snapshot to an unchanged one. */
export class Receiver {
  /** What each copy was last given. The last round is waited for, and seldom changes any. */
  private readonly properties = new Map<Ref, Properties>();

  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(Keys) private readonly keys: Keys,
    @inject(Marks) private readonly marks: Marks,
    @inject(Partials) private readonly partials: Partials,
    @inject(SnapshotIndex) private readonly index: SnapshotIndex,
    @inject(ZfsVolumes) private readonly volumes: ZfsVolumes,
  ) {}

  async receive(ref: Ref, { mark, base }: Pass, labels: Labels, input: Readable, call: Call): Promise<void> {
    const reader = new RoundReader(input);
    const manifest = await reader.manifest();
    if (base === undefined) {
      await this.prepare(ref, manifest, call);
      const merged = { ...parseLabels(manifest.labels, ref), ...labels };
      await this.partials.with(ref, call, async (partial) => {
        await this.fill(partial, mark, merged, manifest, reader, call);
        await this.index.rename(partial, ref, call).finally(() => {
          for (const { name } of manifest.snapshots) this.index.add(`${ref}@${name}`);
        });
      });
    } else {
      await this.catchUp(ref, base, labels, manifest, call);
      await this.receivePart(markName(ref, mark), {}, reader, call);
    }
    this.properties.set(ref, manifest.properties);
  }

  forget(ref: Ref): void {
    this.properties.delete(ref);
  }

  private async prepare(ref: Ref, { snapshots, keylocation }: Manifest, call: Call): Promise<void> {
    const parent = await this.zfs.withPoolCheck(ref, call, () => this.zfs.find(parentOf(ref), call));
    if (!parent)
      throw new InvalidArgument(`The new node has no ${parentOf(ref)}. Create it there with "zfs create -p".`);
    if (await this.zfs.summary(ref, call))
      throw new AlreadyExists(`The new node has ${ref} already. Remove that, or choose another node.`);
    for (const { name } of snapshots) {
      const namesake = await this.index.byName(name, poolOf(ref), call);
      if (namesake && snapshotRef(namesake.name) === snapshotRef(`${ref}@${name}`)) {
        throw new AlreadyExists(
          `The new node has ${namesake.name}, which could not be told from ${ref}@${name}. Destroy it there, or choose another node.`,
        );
      }
    }
    // A plain stream takes the encryption of its new parent.
    if (keylocation === undefined) await this.keys.load(parent, call);
  }

  private async fill(
    partial: string,
    mark: string,
    labels: Labels,
    manifest: Manifest,
    reader: RoundReader,
    call: Call,
  ): Promise<void> {
    const { mountpoint, volmode, compression, dedup, checksum, copies } = manifest.properties;
    const keylocation = manifest.keylocation === PROMPT ? undefined : manifest.keylocation;
    let first: Properties = {
      ...{ [LABELS]: formatLabels(labels), [POOL]: guidOf(poolOf(partial)) },
      ...{ mountpoint, volmode, compression, dedup, checksum, copies, keylocation },
    };
    for (const { name, properties } of manifest.snapshots) {
      // Until it has its labels, only a mark's name shows that it is Hawser's to remove.
      const unlabelled = markName(partial, name);
      await this.receivePart(unlabelled, first, reader, call);
      await this.zfs.evaluate(ADOPT, unlabelled, call, properties);
      await this.zfs.run(['zfs', 'rename', unlabelled, `${partial}@${name}`], call);
      first = {};
    }
    await this.receivePart(markName(partial, mark), first, reader, call);
    // `zfs receive` succeeds even if it could not set a property.
    await this.zfs.set(partial, { ...manifest.properties, keylocation }, call);
    if (keylocation !== undefined) await this.zfs.run(['zfs', 'load-key', '-n', partial], call);
  }

  /** Follows what has happened to the original since the last round, but for its data. */
  private async catchUp(ref: Ref, base: string, labels: Labels, manifest: Manifest, call: Call): Promise<void> {
    const present = (await this.zfs.volumeSummary(ref, call)).toVolume().labels;
    const own = (await this.marks.ownSnapshots(ref, call)) ?? [];
    if (!own.includes(markName(ref, base)))
      throw new Refused(`${ref} on the new node is not this move's copy, or has lost its mark. Move the volume again.`);
    if (!isDeepStrictEqual({ ...present, ...labels }, present)) await this.volumes.label(ref, labels, call);
    const kept = new Set([markName(ref, base), ...manifest.snapshots.map(({ name }) => `${ref}@${name}`)]);
    await this.zfs.destroySnapshots(
      own.filter((name) => !kept.has(name)),
      call,
    );
    if (!isDeepStrictEqual(this.properties.get(ref), manifest.properties))
      await this.zfs.set(ref, manifest.properties, call);
  }

  /** ZFS has committed the snapshot when this returns, and removes what it has of a stream that fails. */
  private async receivePart(snapshot: string, properties: Properties, reader: RoundReader, call: Call): Promise<void> {
    await this.zfs.run(['zfs', 'receive', '-u', ...options(properties), snapshot], call, { feed: reader.part() });
  }
}
