/** Which parts of a driver a process runs. */
export type Role = 'all' | 'controller' | 'node';

/** The machine that this process runs on. Inject it. */
export abstract class Machine {
  /** The node's name, which no other machine in the cluster may have. */
  abstract readonly node: string;
  /** Changes with each boot, which proves that the attachments of the last one are gone. */
  abstract readonly bootId: string;
  /** A folder for the back end's own files. It survives restarts, and has the same path on the host. */
  abstract readonly dataDir: string;
  abstract readonly role: Role;
  /** Whether this process may attach and mount. */
  abstract readonly privileged: boolean;
}
