import type { AttachmentFault, Call } from '@hawser/sdk';
import type { CephCluster } from '../cluster/registry.js';
import type { Connection } from '../native/connection.js';
import type { AttachSettings } from '../parameters.js';
import type { Image } from '../rbd/header.js';
import type { AttachmentDir, ClientRecord } from './attachment-dir.js';

/** A program or kernel driver through which a node reaches a volume, as the `mounter` setting names it. */
export interface CephMounter {
  /** What this host lacks to run it, if anything. */
  missingRequirement(call: Call, options?: { loadModules: boolean }): Promise<string | undefined>;
  /** Whether the recorded attachment is still there. */
  isAlive(dir: AttachmentDir, record: ClientRecord): boolean | Promise<boolean>;
  /** What is wrong with a complete attachment, as far as this node can tell by itself. */
  check(attached: CheckRequest, call: Call): Promise<AttachmentFault | undefined>;
  /** Also works on an attachment that is incomplete. */
  detach(dir: AttachmentDir, record: ClientRecord, call: Call): Promise<void>;
}

export interface CheckRequest {
  readonly dir: AttachmentDir;
  readonly record: ClientRecord;
  readonly isSubvolume: boolean;
}

/** Hawser 0.1.0 mounted the root if the manager had not returned a subvolume's path. */
export const SHOWS_ROOT: AttachmentFault = {
  state: 'dead',
  problem: 'It shows the root of the whole filesystem, with the files of other volumes.',
};

export interface Mapping {
  readonly dir: AttachmentDir;
  readonly device: string;
  readonly client: string;
}

export interface AttachRequest {
  readonly dir: AttachmentDir;
  readonly readOnly: boolean;
  readonly settings: AttachSettings;
  /** The connection mode, as the kernel's `ms_mode` names it. It replaces any that the options have. */
  readonly mode: string | undefined;
}

export interface MapResult extends Pick<ClientRecord, 'server'> {
  readonly device: string;
  /** The Ceph client's address, if the mounter knows it. */
  readonly address?: string;
}

export interface RbdMounter extends CephMounter {
  map(image: Image, request: AttachRequest, call: Call): Promise<MapResult>;
  /** Has the device take the image's new size, if it does not by itself. */
  resize?(image: Image, mapping: Mapping, call: Call): Promise<void>;
}

export interface CephFsPath {
  readonly cluster: CephCluster;
  readonly connection: Connection;
  readonly filesystem: string;
  readonly path: string;
}

export interface MountRequest extends Omit<AttachRequest, 'settings'> {
  /** This client's options, from the cluster's entry, the class and the request. */
  readonly options: readonly string[];
}

export interface CephFsMounter extends CephMounter {
  /** Mounts at `dir.mountPoint`, and returns the Ceph client's address. */
  mount(folder: CephFsPath, request: MountRequest, call: Call): Promise<string>;
}
