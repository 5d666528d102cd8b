import { mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Machine, inject, undefinedIfMissing } from '@hawser/sdk';
import { isDatasetName, lastNameOf, parentOf } from './names.js';

/**
 * Where this node adopted each foreign handle, which itself names no pool. Without that, a volume whose pool is not
 * imported would look deleted. Whether it is there, and adopted, is still asked of ZFS.
 */
export class AdoptionHints {
  private readonly folder: string;

  constructor(@inject(Machine) machine: Machine) {
    this.folder = join(machine.dataDir, 'adopted');
  }

  async nameOf(handle: string): Promise<string | undefined> {
    const parent = await readFile(join(this.folder, handle), 'utf8').catch(undefinedIfMissing);
    return parent !== undefined && isDatasetName(parent) ? `${parent}/${handle}` : undefined;
  }

  async save(name: string): Promise<void> {
    await mkdir(this.folder, { recursive: true });
    await writeFile(join(this.folder, lastNameOf(name)), parentOf(name), { flush: true });
  }

  remove(handle: string): Promise<void> {
    return rm(join(this.folder, handle), { force: true });
  }
}
