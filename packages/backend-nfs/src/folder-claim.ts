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
 * - `closed`: a deletion wants the folder, so no new volume may start on it.
 * - `doomed`: that deletion found it unused, and may have removed a part.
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
    const isOpen = async (): Promise<boolean> => !inTheWay(await this.read(), 'closed', folder);
    if (!(await waitUntil(isOpen, DELETION_MS, call.signal))) {
      throw new Unavailable(`The folder ${folder} on ${share.name} is being deleted with another volume. Try again.`);
    }
    const made = this.path('made', folder);
    const intent = `${draft}/intent.${digest(folder, 24)}`;
    if (!(await share.makeFolder(folder, intent))) return (await this.read()).some(({ path }) => path === made);
    await share.write({ [made]: folder });
    return true;
  }

  /** Gives up the claim, and leaves the folder as it is. */
  drop(): Promise<void> {
    return this.share.erase(this.path('used', this.folder));
  }

  /** Gives up the claim, and deletes the folders that Hawser made and that only this claim has kept. */
  async release(call: Call): Promise<void> {
    await this.drop();
    const marks = await this.read();
    // A deletion that was cut short may have left `closed` on a folder that has lost its `made`.
    const isCandidate = ({ path, folder }: Mark): boolean =>
      path === this.path('closed', folder) ||
      (path === this.path('made', folder) && overlap(folder, this.folder) && !inTheWay(marks, 'used', folder));
    const folders = new Set(marks.filter(isCandidate).map(({ folder }) => folder));
    for (const folder of folders) await this.removeIfUnused(folder);
    if (folders.size === 0) {
      call.log.info(`The folder ${this.folder} stays: Hawser did not make it, or another volume uses it.`);
    }
  }

  private async removeIfUnused(folder: string): Promise<void> {
    const { share } = this;
    const [made, closed, doomed] = [
      this.path('made', folder),
      this.path('closed', folder),
      this.path('doomed', folder),
    ];
    await share.write({ [closed]: folder });
    const marks = await this.read();
    const has = (wanted: string): boolean => marks.some(({ path }) => path === wanted);
    // A claim that came after `doomed` is still waiting, and must not get what is left of the data.
    if (has(doomed) || (has(made) && !inTheWay(marks, 'used', folder))) {
      await share.write({ [doomed]: folder });
      await share.removeFolder(folder, doomed);
      await share.erase(made, doomed);
    }
    await share.erase(closed);
  }

  private path(kind: Kind, folder: string): string {
    return `${MARKS}/${this.group}.${kind}.${digest(folder, 24)}${kind === 'made' ? '' : `.${this.key}`}`;
  }

  private async read(): Promise<Mark[]> {
    const marks = await this.share.read([MARKS], `${this.group}.*`);
    // A pod that was given the whole share can write here.
    const isSound = (folder: string): boolean => folderSchema.safeParse(folder).data === folder;
    return [...marks].flatMap(([path, folder]) => (isSound(folder) ? { path, folder } : []));
  }
}

function inTheWay(marks: readonly Mark[], kind: Kind, folder: string): boolean {
  return marks.some((mark) => mark.path.includes(`.${kind}.`) && overlap(mark.folder, folder));
}
