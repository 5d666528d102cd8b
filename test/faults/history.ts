/** Milliseconds on the machine's monotonic clock, which all of the suite's processes share. */
export const now = () => Number(process.hrtime.bigint() / 1000n) / 1000;

export interface Span {
  start: number;
  end: number;
}

export type Sharing = 'one pod' | 'one node' | 'any';

/** What a block holds if it was zeroed or never written. Any other whole block reads as `VOLUME/POD/SERIAL`. */
export const ZEROS = 'zeros';
/** A block that is not all of one write. */
export const TORN = 'torn';

interface Facts {
  /** A volume is about to be asked for. */
  volume: {
    volume: string;
    flavor: string;
    sharing: Sharing;
    /** An encrypted device reads as noise where it was never written. */
    noisy?: boolean;
    from?: { volume: string; snapshot?: string };
  };
  /**
   * One call to a driver. One that failed may have had its effect all the same, at any later time. A call on a group is here
   * once for each member, as a call on that snapshot.
   */
  call: {
    rpc: string;
    driver: string;
    volume: string;
    ok: boolean;
    error?: string;
    snapshot?: string;
    group?: string;
    /** The snapshot may only be taken of a frozen or idle volume. */
    frozen?: boolean;
    pod?: string;
    /** The size that was asked for, or the answer's if that is larger. */
    size?: number;
    /** A new snapshot's name in the storage system. */
    stored?: string;
    abnormal?: boolean;
    /** What the kernel showed at the call's path once the answer had come. */
    mounted?: boolean;
    deviceSize?: number;
  };
  /** A write and its fsync. With no block, the pod failed before it could write. */
  write: { volume: string; pod: string; node: string; block?: number; value?: string; ok: boolean; error?: string };
  read: { volume: string; pod: string; blocks: Record<number, string> };
  /** A pod wrote the time `start` into a file, and closed it with no fsync. */
  closed: { volume: string; pod: string };
  /** What a new pod found at the top of its filesystem besides the pods' own files, and the time in the closed one. */
  files: { volume: string; pod: string; names: string[]; closed?: number };
  /** All this time, the kernel had the pod waiting for a frozen filesystem. */
  frozen: { volume: string; pod: string };
  /** The snapshots that were listed of a group, after each call for it had been answered with an error. */
  refusal: { group: string; volume: string; left: string[] };
  /** From the request to the end of a volume's move. `cancelled`: a cancel was accepted. `found`: the nodes that have its folder. */
  move: {
    volume: string;
    from: string;
    to: string;
    phase: string;
    problem?: string;
    cancelled: boolean;
    found: string[];
  };
  /** What the storage system itself lists. A size is null where it keeps none. */
  storage: { volumes: Record<string, number | null>; snapshots: string[] };
  /** From its injection to its healing. */
  fault: { kind: string; target: string };
  /** A driver's process ended. `refused` is an orderly exit that named a state file which the suite had damaged. */
  exit: { driver: string; cause: 'killed' | 'refused' | 'itself'; how: string };
  /** Something that is not the driver's, and that a fault had put within its reach. */
  bystander: { what: string; volume: string; intact: boolean };
  /** Whether plain retries finished a step once everything was healed. */
  recovery: { step: string; volume: string; ok: boolean; error?: string };
  /** What remains after everything was deleted. */
  leftovers: { items: string[] };
}

export type EventOf<Type extends keyof Facts> = { type: Type } & Span & Facts[Type];
export type Event = { [Type in keyof Facts]: EventOf<Type> }[keyof Facts];

export const only = <Type extends keyof Facts>(history: Event[], type: Type) =>
  history.filter((event): event is Event & EventOf<Type> => event.type === type);

export const overlap = (one: Span, other: Span) => one.start <= other.end && other.start <= one.end;

/** Sends an event to the main process, which keeps the history. */
export function record<Type extends keyof Facts>(type: Type, facts: Facts[Type] & Partial<Span>) {
  const end = now();
  process.stdout.write(`${JSON.stringify({ type, start: end, end, ...facts })}\n`);
}

/** Looks events up by a key of theirs. */
export function indexBy<T>(items: T[], keyOf: (item: T) => string | undefined) {
  const groups = new Map<string | undefined, T[]>();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return (key: string | undefined) => groups.get(key) ?? [];
}
