import type { AttachmentFault, Call } from '@hawser/sdk';
import type { Connection } from '../native/connection.js';
import type { AttachSettings } from '../parameters.js';
import type { Image } from '../rbd/header.js';
import type { Note, Slot } from './slot.js';

/** One of the programs or kernel drivers through which a node can reach a volume. */
export interface Client {
  /** What this host lacks to run it, if anything. */
  lacks(call: Call, options?: { loadModules: boolean }): Promise<string | undefined>;
  /** Whether the attachment that the note describes is still there. */
  isAlive(slot: Slot, note: Note): boolean | Promise<boolean>;
  /** What is wrong with a complete attachment, as far as this node can tell by itself. */
  check(attached: Attached, call: Call): Promise<AttachmentFault | undefined>;
  /** Undoes as much as was done. */
  detach(slot: Slot, note: Note, call: Call): Promise<void>;
}

export interface Attached {
  readonly slot: Slot;
  readonly note: Note;
  readonly isSubvolume: boolean;
}

/** The first release mounted the root when the manager had not told a subvolume's path. */
export const SHOWS_ROOT: AttachmentFault = {
  state: 'dead',
  problem: 'It shows the root of the whole filesystem, with the files of other volumes.',
};

export interface Mapping {
  readonly slot: Slot;
  readonly device: string;
  readonly client: string;
}

export interface Request {
  readonly slot: Slot;
  readonly readOnly: boolean;
  readonly settings: AttachSettings;
}

export interface Mapped extends Pick<Note, 'server'> {
  readonly device: string;
  /** The Ceph client's address, if it can be told. */
  readonly address?: string;
}

export interface ImageClient extends Client {
  map(image: Image, request: Request, call: Call): Promise<Mapped>;
  /** Has the device take the image's new size, if it does not by itself. */
  resize?(image: Image, mapping: Mapping, call: Call): Promise<void>;
}

export interface Folder {
  readonly connection: Connection;
  readonly filesystem: string;
  readonly path: string;
}

export interface FolderRequest extends Request {
  /** Those of the user's mount options that this client takes. */
  readonly mountOptions: readonly string[];
}

export interface FolderClient extends Client {
  /** Mounts at the slot's mount point, and returns the client's address. */
  mount(folder: Folder, request: FolderRequest, call: Call): Promise<string>;
}
