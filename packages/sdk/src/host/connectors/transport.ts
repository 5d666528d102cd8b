import type { Call } from '../../contracts/call.js';
import type { AttachmentFault } from '../../contracts/volume-manager.js';
import { waitUntil } from '../../util/time.js';
import type { Device } from './sysfs.js';

/** How long I/O waits for a target that is away, before it fails. It outlasts an array's change of controller. */
export const OUTAGE_SECONDS = 120;

/** An iSCSI session, or an NVMe controller. */
export interface Session {
  /** As in sysfs: `session3`, `nvme0`. */
  readonly name: string;
  /** The kernel gives a name out again, but not this. */
  readonly instance: string;
  readonly portal: string;
  /** The name that the node logged in with. */
  readonly initiator?: string;
}

/** What a node logs in to: an iSCSI target or an NVMe subsystem, at one portal. */
export interface Target {
  readonly name: string;
  /** As `formatPortal` writes it. */
  readonly portal: string;
  /** How long after its start a login that was cut short may still succeed. */
  readonly lateMs: number;
  /** The node's name, as the host's file has it now. */
  initiator(): Promise<string | undefined>;
  /** The sessions with a target of this name, at any portal and whoever opened them. */
  sessions(): Promise<Session[]>;
  devices(session: Session): Promise<Device[]>;
  /** Returns `false` if someone else has just logged in. */
  logIn(call: Call): Promise<boolean>;
  logOut(session: Session, call: Call): Promise<void>;
}

/** The way to one disk. It remembers nothing. */
export interface Transport {
  readonly target?: Target;
  /** Waits for the disk's device, and returns it only if it is that disk now. */
  discover(call: Call): Promise<Device>;
  /** Reads only sysfs. */
  fault(device: Device): Promise<AttachmentFault | undefined>;
  rescan(device: Device, call: Call): Promise<void>;
  /** Where a disk has an address of its own, whose device the node adds and removes. */
  readonly slot?: {
    readonly name: string;
    /** It may be another disk's. */
    occupant(): Promise<Device | undefined>;
    clear(call: Call): Promise<void>;
  };
}

/** Names a target in records and in messages. */
export function keyOf({ name, portal }: Target): string {
  return `${name} at ${portal}`;
}

export async function sessionOf(target: Target): Promise<Session | undefined> {
  return (await target.sessions()).find(({ portal }) => portal === target.portal);
}

const APPEAR_MS = 30_000;

/** Looks again until there is a device, or the time is up. */
export function awaitDevice(look: () => Promise<Device | undefined>, call: Call): Promise<Device | undefined> {
  return call.step('waiting for the device', async () => {
    let device: Device | undefined;
    await waitUntil(async () => (device = await look()) !== undefined, APPEAR_MS, call.signal);
    return device;
  });
}

/** What the state of a SCSI device means. */
export function scsiFault(state: string | undefined): AttachmentFault | undefined {
  if (state === 'running') return undefined;
  if (state === 'blocked' || state === 'quiesce') {
    return { state: 'stuck', problem: 'The connection to its storage is lost, and I/O waits for it to come back.' };
  }
  return { state: 'dead', problem: `The kernel fails all I/O to its disk, which is ${state ?? 'gone'}.` };
}

/** What the state of an NVMe controller means. */
export function nvmeFault(state: string | undefined): AttachmentFault | undefined {
  if (state === 'live') return undefined;
  if (state === 'connecting' || state === 'resetting' || state === 'new') {
    return { state: 'stuck', problem: `Its NVMe controller is ${state}, and I/O waits for it.` };
  }
  return { state: 'dead', problem: `The kernel fails all I/O to its NVMe controller, which is ${state ?? 'gone'}.` };
}
