import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { readFile, rename, rm, stat, truncate, utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { undefinedIfMissing } from '@hawser/sdk';
import { Fault } from './fault.js';
import { Targets } from './targets.js';
import type { Tgtd } from './tgtd.js';

const GIB = 2 ** 30;
const VOLUMES_PER_HOST = 16;

const run = promisify(execFile);

interface Stored {
  readonly id: string;
  readonly name: string;
  gib: number;
}

export interface Export {
  readonly host: string;
  readonly initiator: string;
  readonly readOnly: boolean;
}

/** While an initiator has any, it gets no access, whatever the exports say. */
export interface Ban {
  readonly name: string;
  readonly initiator: string;
}

export interface Volume extends Stored {
  readonly zone: string;
  exports: Export[];
  bans: Ban[];
}

export interface Snapshot extends Stored {
  readonly volume: string;
  readonly createdAt: string;
}

/** A new volume is a copy if it names a `snapshot` or a `volume`. */
export interface NewVolume {
  readonly name: string;
  readonly gib: number;
  readonly zone: string;
  readonly snapshot?: string;
  readonly volume?: string;
}

/** Volumes and snapshots, as sparse files in one folder. Changes must come one at a time. */
export class Storage {
  volumes: Volume[] = [];
  snapshots: Snapshot[] = [];
  private readonly targets: Targets;

  constructor(
    private readonly dir: string,
    private readonly tgtd: Tgtd,
    chapUser: string,
  ) {
    this.targets = new Targets(tgtd, chapUser);
  }

  async load(): Promise<void> {
    const text = await readFile(join(this.dir, 'state.json'), 'utf8').catch(undefinedIfMissing);
    if (text !== undefined) Object.assign(this, JSON.parse(text));
    for (const volume of this.volumes) await this.publish(volume);
  }

  volume(id: string): Volume {
    return this.volumes.find((volume) => volume.id === id) ?? missing(`volume ${id}`);
  }

  snapshot(id: string): Snapshot {
    return this.snapshots.find((snapshot) => snapshot.id === id) ?? missing(`snapshot ${id}`);
  }

  /** An empty file has the time 0, which any write changes. */
  async isEmpty({ id }: Volume): Promise<boolean> {
    const file = await stat(this.fileOf(id)).catch(undefinedIfMissing);
    return file?.mtimeMs === 0 && file.blocks === 0;
  }

  async createVolume({ name, gib, zone, snapshot, volume }: NewVolume): Promise<void> {
    refuseTaken(this.volumes, name);
    const origin = snapshot ? this.snapshot(snapshot) : volume ? this.volume(volume) : undefined;
    if (origin && origin.gib > gib) throw new Fault('invalid', `A copy of ${origin.id} needs ${origin.gib} GiB.`);
    const id = newId();
    await (origin ? this.copy(origin.id, id) : writeFile(this.fileOf(id), ''));
    await this.setSize(id, gib, !origin);
    this.volumes.push({ id, name, gib, zone, exports: [], bans: [] });
    await this.save();
  }

  async grow(id: string, gib: number): Promise<void> {
    const volume = this.volume(id);
    if (gib <= volume.gib) return;
    await this.tgtd.paused(async () => this.setSize(id, gib, await this.isEmpty(volume)));
    await this.targets.resize(id);
    volume.gib = gib;
    await this.save();
  }

  /** Its snapshots go with it. */
  async deleteVolume(id: string): Promise<void> {
    const [exported] = this.volume(id).exports;
    if (exported) throw new Fault('busy', `Volume ${id} is exported to ${exported.host}. Remove that export first.`);
    await this.remove([id, ...this.snapshots.filter(({ volume }) => volume === id).map((snapshot) => snapshot.id)]);
  }

  async createSnapshot(name: string, volume: string): Promise<void> {
    refuseTaken(this.snapshots, name);
    const { gib } = this.volume(volume);
    const id = newId();
    await this.copy(volume, id);
    this.snapshots.push({ id, name, gib, volume, createdAt: new Date().toISOString() });
    await this.save();
  }

  async deleteSnapshot(id: string): Promise<void> {
    await this.remove([this.snapshot(id).id]);
  }

  async export(id: string, wanted: Export): Promise<void> {
    const { host, initiator, readOnly } = wanted;
    const volume = this.volume(id);
    const others = volume.exports.filter((other) => other.host !== host);
    const old = volume.exports.find((other) => other.host === host);
    const twin = others.find((other) => other.initiator === initiator);
    if (twin) throw new Fault('invalid', `${host} and ${twin.host} both use ${initiator}. Give each its own name.`);
    const attached = this.volumes.filter(({ exports }) => exports.some((other) => other.host === host));
    if (!old && attached.length >= VOLUMES_PER_HOST)
      throw new Fault('limit', `${host} has ${VOLUMES_PER_HOST} volumes, which is the most. Detach one first.`);
    const changes = old && (old.initiator !== initiator || old.readOnly !== readOnly);
    if (changes && (await this.targets.isLoggedIn(id, old.initiator)))
      throw new Fault('busy', `${host} is logged in to volume ${id} with other access. Log it out first.`);
    volume.exports = [...others, wanted];
    await this.publish(volume);
  }

  async unexport(id: string, host: string): Promise<void> {
    const volume = this.volume(id);
    volume.exports = volume.exports.filter((other) => other.host !== host);
    await this.publish(volume);
  }

  async ban(id: string, ban: Ban): Promise<void> {
    const volume = this.volume(id);
    if (!volume.bans.some(({ name, initiator }) => name === ban.name && initiator === ban.initiator))
      volume.bans.push(ban);
    await this.publish(volume);
  }

  async unban(id: string, name: string): Promise<void> {
    const volume = this.volume(id);
    volume.bans = volume.bans.filter((ban) => ban.name !== name);
    await this.publish(volume);
  }

  private async publish({ id, exports, bans }: Volume): Promise<void> {
    await this.save();
    const fileFor = (iqn: string) => (bans.some(({ initiator }) => initiator === iqn) ? undefined : this.fileOf(id));
    await this.targets.set(
      id,
      exports.map(({ initiator, readOnly }) => ({ initiator, readOnly, file: fileFor(initiator) })),
    );
  }

  private async setSize(id: string, gib: number, empty: boolean): Promise<void> {
    await truncate(this.fileOf(id), gib * GIB);
    if (empty) await utimes(this.fileOf(id), 0, 0);
  }

  private async copy(from: string, to: string): Promise<void> {
    await this.tgtd.paused(() => run('cp', ['--sparse=always', '--', this.fileOf(from), this.fileOf(to)]));
    await run('sync', ['--', this.fileOf(to)]);
  }

  private async remove(ids: string[]): Promise<void> {
    this.volumes = this.volumes.filter(({ id }) => !ids.includes(id));
    this.snapshots = this.snapshots.filter(({ id }) => !ids.includes(id));
    await this.save();
    for (const id of ids) await rm(this.fileOf(id));
  }

  private async save(): Promise<void> {
    const file = join(this.dir, 'state.json');
    await writeFile(`${file}.new`, JSON.stringify({ volumes: this.volumes, snapshots: this.snapshots }));
    await rename(`${file}.new`, file);
  }

  private fileOf(id: string): string {
    return join(this.dir, `${id}.img`);
  }
}

function newId(): string {
  return randomBytes(10).toString('hex');
}

export function missing(what: string): never {
  throw new Fault('missing', `There is no ${what}.`);
}

function refuseTaken(objects: readonly Stored[], name: string): void {
  if (objects.some((object) => object.name === name)) throw new Fault('taken', `The name ${name} is taken.`);
}
