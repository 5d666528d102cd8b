import { mkdir, readdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { CONFIG, Machine, type Ref, inject, undefinedIfMissing } from '@hawser/sdk';
import { parseRef, sourceOf } from './refs.js';
import type { Config, Share } from './settings.js';

/**
 * The shares to look on when asked for all volumes, since that call names none: those of the setting `shares`, and
 * those of the volumes that were made or found with this data folder.
 */
export class KnownShares {
  private readonly folder: string;

  constructor(
    @inject(CONFIG) private readonly config: Config,
    @inject(Machine) machine: Machine,
  ) {
    this.folder = join(machine.dataDir, 'known');
  }

  async all(): Promise<Share[]> {
    const names = (await readdir(this.folder).catch(undefinedIfMissing)) ?? [];
    const shares = [...this.config.shares, ...names.flatMap((name) => parseRef(name.replaceAll('#', '/')) ?? [])];
    return [...new Map(shares.map((share) => [sourceOf(share), share])).values()];
  }

  async remember(ref: Ref): Promise<void> {
    await mkdir(this.folder, { recursive: true });
    await writeFile(this.file(ref), '');
  }

  forget(ref: Ref): Promise<void> {
    return rm(this.file(ref), { force: true });
  }

  private file(ref: Ref): string {
    return join(this.folder, ref.replaceAll('/', '#'));
  }
}
