/** What a SCSI or virtio disk says of itself. At least one is needed, and each that is given must match before any write. */
export interface DiskIdentity {
  readonly serial?: string;
  /** Its NAA or EUI-64 designator, in hexadecimal. */
  readonly wwn?: string;
}

/** A CHAP account. It reaches no command line, log or journal. */
export interface ChapAccount {
  readonly username: string;
  readonly password: string;
}

/** A LUN of an iSCSI target. */
export interface IscsiDisk extends DiskIdentity {
  readonly kind: 'iscsi';
  /** `HOST`, `HOST:PORT` or `[IPV6]:PORT`. Multipath is not supported, so there is just one. */
  readonly portal: string;
  /** The target's name. */
  readonly iqn: string;
  readonly lun: number;
  readonly chap?: ChapAccount;
}

/** A namespace of an NVMe subsystem, over TCP. It needs a `uuid` or an `nguid`, and each that is given must match. */
export interface NvmeDisk {
  readonly kind: 'nvme';
  /** As in {@link IscsiDisk}. The port is 4420 by default. */
  readonly portal: string;
  /** The subsystem's name. */
  readonly nqn: string;
  readonly uuid?: string;
  readonly nguid?: string;
}

/** A disk that something else plugs into the node, as a hypervisor does after a grant. */
export interface PluggedDisk extends DiskIdentity {
  readonly kind: 'disk';
}

/** Where a block volume is. The engine logs in, finds the device, checks its identity, and undoes all that on detach. */
export type RemoteDisk = IscsiDisk | NvmeDisk | PluggedDisk;
