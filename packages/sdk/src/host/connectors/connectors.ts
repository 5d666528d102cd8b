import type { Finding } from '../../contracts/abilities.js';
import type { Call } from '../../contracts/call.js';
import type { Initiator } from '../../contracts/node-inventory.js';
import type { RemoteDisk } from '../../contracts/remote-disk.js';
import type { AttachmentFault, Ref } from '../../contracts/volume-manager.js';

/**
 * Connects this node to remote disks. The engine does so for a back end with the trait `connectors`, which needs to
 * inject it only for `initiator`. Each method may be killed and repeated, and remembers its volume across restarts.
 */
export abstract class Connectors {
  /** The names that this node logs in with, of those that the host has. */
  abstract initiator(call: Call): Promise<Initiator>;
  /** Logs in if need be, waits for the disk, checks its identity, and returns its device. */
  abstract connect(ref: Ref, disk: RemoteDisk, options: { readonly readOnly: boolean }, call: Call): Promise<string>;
  /** The device that `connect` gave in this boot, even a dead one, if the kernel still has it. */
  abstract find(ref: Ref, call: Call): Promise<string | undefined>;
  /** Undoes `connect`, with the meaning of `VolumeManager.detach`. It logs out after the last volume of a target. */
  abstract disconnect(ref: Ref, call: Call): Promise<void>;
  /** Has the device take its disk's new size. It does nothing for a volume that was not connected. */
  abstract rescan(ref: Ref, call: Call): Promise<void>;
  /** With the meaning of `VolumeManager.check`. */
  abstract check(ref: Ref, call: Call): Promise<AttachmentFault | undefined>;
  /** Whether this node has the programs, the daemon and the kernel modules that a kind needs. It is cheap. */
  abstract checkSetup(kind: RemoteDisk['kind'], call: Call): Promise<readonly Finding[]>;
}
