import { createHash } from 'node:crypto';
import { mkdir, readdir, rename, rm, rmdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Machine, type Ref, Refused, errnoOf, z } from '@hawser/sdk';
import { readIfPresent } from '../cluster/files.js';
import { deserialize, serialize } from '../cluster/records.js';
import { CEPHFS_MOUNTERS, RBD_MOUNTERS } from '../config.js';

const MAX_SOCKET_PATH_BYTES = 107;

const noteSchema = z.object({
  /** What an earlier boot noted is gone, and its device names now mean other disks. */
  bootId: z.string(),
  mounter: z.enum([...RBD_MOUNTERS, ...CEPHFS_MOUNTERS]),
  /** The `Volume.id` of an image. */
  image: z.string().optional(),
  device: z.object({ path: z.string(), sequence: z.string() }).optional(),
  /** The process that the kernel names as an NBD device's server. */
  server: z.number().optional(),
  /** Set once the attachment is complete. */
  client: z.string().optional(),
  /** Missing if the first release attached it, whose helpers lack some settings and all mount options. */
  revision: z.number().optional(),
});

/** What this node knows of an attachment, so that it can detach with no cluster to ask. */
export type Note = z.infer<typeof noteSchema>;

/** The folder of one volume's attachment on this node. */
export class Slot {
  /** Short, since a socket's path has at most 107 bytes. */
  readonly name: string;
  readonly folder: string;

  constructor(
    private readonly machine: Machine,
    ref: Ref,
  ) {
    this.name = createHash('sha256').update(`${machine.node}\n${machine.dataDir}\n${ref}`).digest('hex').slice(0, 16);
    this.folder = join(machine.dataDir, this.name);
  }

  /** Where a filesystem or an export is mounted. */
  get mountPoint(): string {
    return join(this.folder, `ceph-${this.name}`);
  }

  get socket(): string {
    return join(this.folder, 'sock');
  }

  read(): Note | undefined {
    const path = join(this.folder, 'note');
    const text = readIfPresent(path);
    // A power cut can leave anything in a file that was not synced, and makes it meaningless anyway.
    return text.includes(this.machine.bootId) ? deserialize(text, noteSchema, path) : undefined;
  }

  async write(note: Omit<Note, 'bootId'>): Promise<void> {
    await mkdir(this.folder, { recursive: true, mode: 0o700 });
    await writeFile(join(this.folder, 'note.new'), serialize({ ...note, bootId: this.machine.bootId }));
    await rename(join(this.folder, 'note.new'), join(this.folder, 'note'));
  }

  /** Gives a program a ceph.conf, and with it a key, for as long as it takes to start. */
  async withConfig<T>(config: string, work: (path: string) => Promise<T>): Promise<T> {
    const path = join(this.folder, 'ceph.conf');
    await writeFile(path, config, { mode: 0o600 });
    try {
      return await work(path);
    } finally {
      await rm(path, { force: true });
    }
  }

  /** Never recursive: a folder in here is a mount point. */
  async remove(): Promise<void> {
    try {
      for (const entry of await readdir(this.folder, { withFileTypes: true })) {
        await (entry.isDirectory() ? rmdir : rm)(join(this.folder, entry.name));
      }
      await rmdir(this.folder);
    } catch (error) {
      if (errnoOf(error) !== 'ENOENT') throw error;
    }
  }
}

export function checkSocketPath(path: string): string {
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES) return path;
  throw new Refused(`${path} is too long for a socket. Choose a data folder with a shorter path.`);
}
