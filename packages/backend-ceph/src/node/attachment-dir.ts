import { createHash } from 'node:crypto';
import { mkdir, readdir, rename, rm, rmdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Machine, type Ref, Refused, errnoOf, z } from '@hawser/sdk';
import { deserialize, serialize } from '../cluster/records.js';
import { CEPHFS_MOUNTERS, RBD_MOUNTERS } from '../config.js';
import { readIfPresent } from '../read-if-present.js';

/** Running attachments of earlier releases have this file too, so its name must stay. */
const RECORD_FILE = 'note';
const MAX_SOCKET_PATH_BYTES = 107;

const recordSchema = z.object({
  /** A record from an earlier boot is ignored: its attachment is gone, and its device names now mean other disks. */
  bootId: z.string(),
  mounter: z.enum([...RBD_MOUNTERS, ...CEPHFS_MOUNTERS]),
  /** The `Volume.id` of an image. */
  image: z.string().optional(),
  device: z.object({ path: z.string(), sequence: z.string() }).optional(),
  /** The process that the kernel names as an NBD device's server. */
  server: z.number().optional(),
  /** The Ceph client's address. It is set once the attachment is complete. */
  client: z.string().optional(),
  /** Missing if Hawser 0.1.0 attached it, whose helpers lack some settings and all mount options. */
  revision: z.number().optional(),
});

/** What this node knows of an attachment, so that it can detach with no cluster to ask. */
export type ClientRecord = z.infer<typeof recordSchema>;

/** The folder of one volume's attachment on this node. */
export class AttachmentDir {
  /** Short, since a socket's path has at most 107 bytes. */
  readonly name: string;
  readonly path: string;

  constructor(
    private readonly machine: Machine,
    ref: Ref,
  ) {
    this.name = createHash('sha256').update(`${machine.node}\n${machine.dataDir}\n${ref}`).digest('hex').slice(0, 16);
    this.path = join(machine.dataDir, this.name);
  }

  /** Where a filesystem or an export is mounted. */
  get mountPoint(): string {
    return join(this.path, `ceph-${this.name}`);
  }

  get socket(): string {
    return join(this.path, 'sock');
  }

  read(): ClientRecord | undefined {
    const file = join(this.path, RECORD_FILE);
    const text = readIfPresent(file);
    // The file is not synced, so after a power cut it may hold garbage. Check the boot id before parsing it.
    return text.includes(this.machine.bootId) ? deserialize(text, recordSchema, file) : undefined;
  }

  async write(record: Omit<ClientRecord, 'bootId'>): Promise<void> {
    await mkdir(this.path, { recursive: true, mode: 0o700 });
    await writeFile(join(this.path, `${RECORD_FILE}.new`), serialize({ ...record, bootId: this.machine.bootId }));
    await rename(join(this.path, `${RECORD_FILE}.new`), join(this.path, RECORD_FILE));
  }

  /** Gives a program a ceph.conf, and with it a key, for as long as it takes to start. */
  async withConfig<T>(config: string, work: (file: string) => Promise<T>): Promise<T> {
    const file = join(this.path, 'ceph.conf');
    await writeFile(file, config, { mode: 0o600 });
    try {
      return await work(file);
    } finally {
      await rm(file, { force: true });
    }
  }

  /** Never recursive: a folder in here is a mount point. */
  async remove(): Promise<void> {
    try {
      for (const entry of await readdir(this.path, { withFileTypes: true })) {
        await (entry.isDirectory() ? rmdir : rm)(join(this.path, entry.name));
      }
      await rmdir(this.path);
    } catch (error) {
      if (errnoOf(error) !== 'ENOENT') throw error;
    }
  }
}

export function checkSocketPath(path: string): string {
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES) return path;
  throw new Refused(`${path} is too long for a socket. Choose a data folder with a shorter path.`);
}
