import type { Attributes, Call, Foreign, ForeignHandle, Labels } from '@hawser/sdk';
import type { CephCluster } from '../cluster/registry.js';
import type { Pool } from '../native/pool.js';
import type { Parameters } from '../parameters.js';
import type { CsiHandle } from './handle.js';
import type { JournalEntry } from './journal.js';

/** One of ceph-csi's handles, and the cluster that it names. */
export interface Subject extends Omit<CsiHandle, 'cluster'> {
  readonly foreign: ForeignHandle;
  readonly cluster: CephCluster;
}

/** A volume or a snapshot of ceph-csi's that exists. */
export interface Found extends Pick<Foreign<Parameters>, 'ref' | 'claim' | 'encryption' | 'parameters'> {
  /** Labels it, unless it has labels. */
  adopt(labels: Labels): Promise<void>;
}

/** What differs between ceph-csi's RBD and CephFS drivers. Each method throws `Refused` for a layout that it does not know. */
export interface CsiStorage {
  /** Where the entry would be, or `undefined` if the pool or the filesystem does not exist. */
  journalPool(subject: Subject, call: Call): Promise<Pool | undefined>;
  /** Whether a volume with this name exists, though it has no entry. */
  exists(subject: Subject, pool: Pool, name: string, call: Call): Promise<boolean>;
  /** Returns `undefined` if it is gone, or if its deletion has begun. */
  find(subject: Subject, entry: JournalEntry, call: Call, attributes?: Attributes): Promise<Found | undefined>;
  /** Removes all that is left of it but its entry. Returns `false`, having changed nothing, if it exists. */
  clear(subject: Subject, entry: JournalEntry, call: Call): Promise<boolean>;
}
