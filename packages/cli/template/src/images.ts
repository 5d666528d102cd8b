import { open, readFile, readdir, rename, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Labels, Machine, type Ref, type Volume, inject, undefinedIfMissing } from '@hawser/sdk';

export type Image = Volume & { readonly createdAt: Date };

/** An image is `REF.img`. It counts as existing only once `REF.json` has its labels, so it is never seen half made. */
export class Images {
  constructor(@inject(Machine) private readonly machine: Machine) {}

  path(ref: Ref, extension: 'img' | 'json' | 'tmp' = 'img'): string {
    return join(this.machine.dataDir, `${ref}.${extension}`);
  }

  async find(prefix: string, ref: Ref): Promise<Image | undefined> {
    if (!ref.startsWith(prefix) || ref.includes('/')) return undefined;
    const text = await readFile(this.path(ref, 'json'), 'utf8').catch(undefinedIfMissing);
    // Answer "does not exist" only when that is certain. This throws if the whole folder is gone, as when its disk is.
    if (text === undefined) return stat(this.machine.dataDir).then(() => undefined);
    const labels: Labels = JSON.parse(text);
    const file = await stat(this.path(ref)).catch(undefinedIfMissing);
    const problem = file ? undefined : `${this.path(ref)} is missing.`;
    return {
      ref,
      id: ref,
      kind: 'block',
      size: file?.size ?? 0,
      labels,
      createdAt: file?.mtime ?? new Date(0),
      problem,
    };
  }

  async *list(prefix: string): AsyncIterable<Image> {
    for (const name of await readdir(this.machine.dataDir)) {
      const image = name.endsWith('.json') && (await this.find(prefix, name.slice(0, -'.json'.length)));
      if (image) yield image;
    }
  }

  /** Returns the image if it exists. Otherwise removes what an interrupted call left, and has `fill` make the file. */
  async ensure(ref: Ref, labels: Labels, fill: (file: string) => Promise<unknown>): Promise<Image> {
    const existing = await this.find('', ref);
    if (existing) return existing;
    await rm(this.path(ref), { force: true });
    await fill(this.path(ref));
    await sync(this.path(ref));
    await this.setLabels(ref, labels);
    return this.ensure(ref, labels, fill);
  }

  async setLabels(ref: Ref, labels: Labels): Promise<void> {
    await writeFile(this.path(ref, 'tmp'), JSON.stringify(labels), { flush: true });
    await rename(this.path(ref, 'tmp'), this.path(ref, 'json'));
    await sync(this.machine.dataDir);
  }

  async remove(ref: Ref): Promise<void> {
    for (const extension of ['json', 'img', 'tmp'] as const) await rm(this.path(ref, extension), { force: true });
    await sync(this.machine.dataDir);
  }
}

async function sync(path: string): Promise<void> {
  const file = await open(path);
  await file.sync().finally(() => file.close());
}
