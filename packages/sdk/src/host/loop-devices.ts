import { readFile, stat } from 'node:fs/promises';
import { basename } from 'node:path';
import { inject } from '../backend/inject.js';
import type { Call } from '../contracts/call.js';
import { InUse, errnoOf } from '../errors.js';
import { waitUntil } from '../time.js';
import { undefinedIfMissing } from './block-devices.js';
import { Executor } from './executor.js';

/** Shows files as block devices. Inject it. */
export abstract class LoopDevices {
  /** Returns the file's loop device, setting one up unless it has one. */
  abstract attach(file: string, options: { readonly readOnly: boolean }, call: Call): Promise<string>;
  /** The file's loop devices. They are matched by inode, since a path means another file in another mount namespace. */
  abstract find(file: string, call: Call): Promise<string[]>;
  /** Makes the device take its file's new size. */
  abstract refresh(device: string, call: Call): Promise<void>;
  /** Resolves only once the device has let go of its file. Throws `InUse` while it is open or mounted. */
  abstract detach(device: string, call: Call): Promise<void>;
}

/** udev opens a device for a moment after each change. */
const SETTLE_MS = 3000;

export class Losetup implements LoopDevices {
  constructor(@inject(Executor) private readonly executor: Executor) {}

  async attach(file: string, options: { readonly readOnly: boolean }, call: Call): Promise<string> {
    const flags = ['--find', '--show', '--nooverlap', ...(options.readOnly ? ['--read-only'] : [])];
    return (await this.executor.run(['losetup', ...flags, '--', file], call)).stdout.trim();
  }

  async find(file: string, call: Call): Promise<string[]> {
    // Given a file that it cannot stat, losetup compares paths instead.
    if (!(await stat(file).catch(undefinedIfMissing))) return [];
    const { stdout } = await this.executor.run(
      ['losetup', '--noheadings', '--output=NAME', '--associated', file],
      call,
    );
    return stdout.split(/\s+/).filter(Boolean);
  }

  async refresh(device: string, call: Call): Promise<void> {
    await this.executor.run(['losetup', '--set-capacity', device], call);
  }

  async detach(device: string, call: Call): Promise<void> {
    const before = await bindingOf(device);
    if (before === undefined) return;
    // On an open device this succeeds, and only arranges for the detach to happen at the last close.
    await this.executor.run(['losetup', '--detach', device], call);
    if (await waitUntil(async () => (await bindingOf(device)) !== before, SETTLE_MS, call.signal)) return;
    throw new InUse(`${device} is still open or mounted, perhaps in a container. Stop what uses it, and try again.`);
  }
}

/** Tells one use of a loop device from the next, which may begin the moment that it is free. */
async function bindingOf(device: string): Promise<string | undefined> {
  const folder = `/sys/block/${basename(device)}`;
  try {
    const file = await readFile(`${folder}/loop/backing_file`, 'utf8');
    const sequence = await readFile(`${folder}/diskseq`, 'utf8').catch(undefinedIfMissing);
    return file === '' ? undefined : (sequence ?? file);
  } catch (error) {
    if (errnoOf(error) === 'ENOENT' || errnoOf(error) === 'ENODEV') return undefined;
    throw error;
  }
}
