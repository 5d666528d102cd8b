import type { Readable, Writable } from 'node:stream';
import { type Call, type Pass, type Ref, Refused, inject } from '@hawser/sdk';
import { readFrom } from '@hawser/sdk/util';
import type { DatasetHistory } from '../dataset.js';
import { Keys, PROMPT } from '../keys.js';
import { isMark, markName } from '../marks.js';
import { Zfs } from '../zfs.js';
import { IntentLogs } from './intent-logs.js';
import { carriedSnapshots, manifestOf } from './manifest.js';
import { endPart, writeChunk, writeManifest } from './round-format.js';

/** Sends each snapshot as a stream of its own, so that other programs' snapshots and a clone's origin are left out. */
export class Sender {
  /** The volumes that were made ready for the move under way, by this process and so since the last boot. */
  private readonly prepared = new Set<Ref>();

  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(Keys) private readonly keys: Keys,
    @inject(IntentLogs) private readonly intentLogs: IntentLogs,
  ) {}

  async send(ref: Ref, pass: Pass, output: Writable, call: Call): Promise<void> {
    const keylocation = pass.base === undefined || !this.prepared.has(ref) ? await this.prepare(ref, call) : undefined;
    const [mark, base] = [markName(ref, pass.mark), pass.base && markName(ref, pass.base)];
    await this.zfs.snapshot(mark, {}, call);
    const [volume, below] = await Promise.all([this.zfs.readAll(ref, call), this.zfs.below(ref, call)]);
    const child = below.find(({ name }) => !name.includes('@'));
    if (child) throw new Refused(`${ref} has datasets below it, such as ${child.name}. Move or destroy them first.`);
    const baseAt = below.findIndex(({ name }) => name === base);
    if (base && baseAt < 0)
      throw new Refused(
        `${base} is gone, so the other node's copy cannot be brought up to date. Move the volume again.`,
      );

    const markAt = below.findIndex(({ name }) => name === mark);
    const snapshots = carriedSnapshots(volume, below.slice(0, markAt));
    await writeManifest(output, manifestOf(volume, snapshots, keylocation));
    const names = [...(base ? [] : snapshots.map(({ name }) => name)), mark];
    const total = estimate(below.slice(baseAt + 1, markAt + 1), base ? undefined : names[0]);
    // Not `--embed`, which an encrypted parent could not receive.
    const form = volume.text('encryptionroot') === undefined ? ['--large-block', '--compressed'] : ['--raw'];
    let done = 0;
    const consume = async (stream: Readable): Promise<void> => {
      for await (const chunk of readFrom(stream)) {
        await writeChunk(output, chunk);
        call.progress?.((done += chunk.length), Math.max(done, total));
      }
    };
    for (const [at, name] of names.entries()) {
      const from = names[at - 1] ?? base;
      await this.zfs.run(['zfs', 'send', ...form, ...(from ? ['-i', from] : []), name], call, { consume });
      await endPart(output);
    }
    // Marks hold on to space. One that is newer than the base may yet turn out to have arrived.
    const older = below.slice(0, Math.max(baseAt, 0)).map(({ name }) => name);
    await this.zfs.destroySnapshots(older.filter(isMark), call);
  }

  forget(ref: Ref): void {
    this.prepared.delete(ref);
  }

  /** Returns where its key is, if ZFS encrypts it. */
  private async prepare(ref: Ref, call: Call): Promise<string | undefined> {
    const volume = await this.zfs.volume(ref, call);
    const key = await this.keys.describe(volume, call);
    // A raw stream's copy has a key of its own, which the other node's parent does not load.
    if (key?.isParents && key.location === PROMPT) {
      throw new Refused(
        `${ref} has the key of ${key.root}, which is typed in, so the other node could not load it. Give ${key.root} a ` +
          '"keylocation" that both nodes can read, or clone the volume to the other node.',
      );
    }
    await this.intentLogs.replay(volume, key, call);
    this.prepared.add(ref);
    return key?.location;
  }
}

/** Blocks are sent as they are stored. `whole` is the snapshot that is sent in full, if one is. */
function estimate(snapshots: readonly DatasetHistory[], whole: string | undefined): number {
  return snapshots.reduce(
    (sum, one) => (one.name === whole ? one.number('referenced') : sum + one.number('written')),
    0,
  );
}
