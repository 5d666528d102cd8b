import { randomUUID } from 'node:crypto';
import { type Call, Unavailable } from '@hawser/sdk';
import { digest, waitUntil } from '@hawser/sdk/util';
import type { MountedShare } from './mounted-share.js';
import { overlap, partsOf } from './paths.js';
import { folder as folderSchema } from './settings.js';

/** How long a new volume waits for a deletion that is in its way. */
const DELETION_MS = 10_000;

export const MARKS = 'folders';

/**
 * - `used`: a volume has the folder.
 * - `made`: Hawser made the folder, and may delete it.
 * - `closed`: one attempt at a deletion wants the folder, so no new volume may start on it.
 * - `doomed`: what `closed` is renamed to once the folder is found unused. A part of it may be gone.
 */
type Kind = 'used' | 'made' | 'closed' | 'doomed';

interface Mark {
  readonly path: string;
  readonly folder: string;
}

/**
 * One volume's claim on its folder, which other volumes may share, contain or lie in. It takes no lock, which a dead
 * process could keep. A create writes `used` and then looks for `closed`; a delete writes `closed` and then looks for
 * `used`. So of two that race, at least one sees the other.
 */
export class FolderClaim {
  /** Folders that overlap have the same first part, so only the marks of that group are ever read. */
  private readonly group: string;

  constructor(
    private readonly share: MountedShare,
    private readonly key: string,
    private readonly folder: string,
  ) {
    this.group = digest(partsOf(folder.toLowerCase())[0] ?? '', 12);
  }

  /** Claims the folder, and makes it if need be. Returns whether it is one that Hawser made, now or earlier. */
  async take(draft: string, call: Call): Promise<boolean> {
    const { share, folder } = this;
    await share.write({ [this.path('used', folder)]: folder });
    // One listing could miss a mark that is being renamed, so the old name is read first and the new one after it.
    const isOpen = async (): Promise<boolean> =>
      !inTheWay(await this.read('closed'), 'closed', folder) && !inTheWay(await this.read('doomed'), 'doomed', folder);
    if (!(await waitUntil(isOpen, DELETION_MS, call.signal))) {
      throw new Unavailable(`The folder ${folder} on ${share.name} is being deleted with another volume. Try again.`);
    }
    const made = this.path('made', folder);
    const intent = `${draft}/intent.${digest(folder, 24)}`;
    if (!(await share.makeFolder(folder, intent))) return (await this.read('made')).some(({ path }) => path === made);
    await share.write({ [made]: folder });
    return true;
  }

  /** Gives up the claim, and leaves the folder as it is. */
  drop(): Promise<void> {
    return this.share.erase(this.path('used', this.folder));
  }

  /** Gives up the claim, and deletes the folders that Hawser made and that only this claim has kept. */
  async release(call: Call): Promise<void> {
    const { share } = this;
    await this.drop();
    // An earlier attempt may only be stalled. Without its mark, it cannot go on.
    const earlier = (await this.read('closed')).filter(({ path, folder }) =>
      path.startsWith(this.path('closed', folder)),
    );
    if (earlier.length > 0) await share.erase(...earlier.map(({ path }) => path));

    const marks = await this.read();
    const own = (kind: Kind): string[] =>
      marks.flatMap(({ path, folder }) => (path === this.path(kind, folder) ? folder : []));
    const doomed = own('doomed');
    const unused = own('made').filter((folder) => overlap(folder, this.folder) && !inTheWay(marks, 'used', folder));
    for (const folder of new Set([...doomed, ...unused])) {
      // A claim that came after `doomed` is still waiting, and must not get what is left of the data.
      if (!doomed.includes(folder) && !(await this.doom(folder))) continue;
      await share.removeFolder(folder, this.path('doomed', folder));
      await share.erase(this.path('made', folder), this.path('doomed', folder));
    }
    if (doomed.length + unused.length === 0) {
      call.log.info(`The folder ${this.folder} stays: Hawser did not make it, or another volume uses it.`);
    }
  }

  /** Returns `false` if a volume has claimed the folder, or another deletion has removed it. */
  private async doom(folder: string): Promise<boolean> {
    const closed = `${this.path('closed', folder)}.${randomUUID()}`;
    await this.share.write({ [closed]: folder });
    const marks = await this.read();
    const mayGo = marks.some(({ path }) => path === this.path('made', folder)) && !inTheWay(marks, 'used', folder);
    await (mayGo ? this.share.rename(closed, this.path('doomed', folder)) : this.share.erase(closed));
    return mayGo;
  }

  private path(kind: Kind, folder: string): string {
    return `${MARKS}/${this.group}.${kind}.${digest(folder, 24)}${kind === 'made' ? '' : `.${this.key}`}`;
  }

  private async read(kind?: Kind): Promise<Mark[]> {
    const marks = await this.share.read([MARKS], `${this.group}.${kind ?? ''}*`);
    // A pod that was given the whole share can write here.
    const isSound = (folder: string): boolean => folderSchema.safeParse(folder).data === folder;
    return [...marks].flatMap(([path, folder]) => (isSound(folder) ? { path, folder } : []));
  }
}

function inTheWay(marks: readonly Mark[], kind: Kind, folder: string): boolean {
  return marks.some((mark) => mark.path.includes(`.${kind}.`) && overlap(mark.folder, folder));
}
