import type { Call } from '../../../contracts/call.js';
import type { AttachmentFault, Attributes } from '../../../contracts/volume-manager.js';
import type { FilesystemUsage } from '../../../host/usage.js';
import type { Usage } from '../../api.js';
import type { Operation } from '../../operations/operation.js';
import type { ResolvedVolume } from '../../volumes/catalog.js';
import type { KernelView } from '../kernel-view.js';
import type { NodeCore } from '../node-core.js';
import type { AttachmentRecord, Stage } from '../record.js';
import type { LayerRecord } from './records.js';

/**
 * One layer of an attachment. The stack is the back end's source, then any device layers, then the filesystem or the raw
 * device. Layers are journalled before they open. They open, grow and are checked from the bottom up, and close from the
 * top down. A layer leaves out what it has nothing to do for.
 */
export interface Layer {
  /** Runs under the hold. In `record`, the layers below it are open, and the others planned. */
  open?(node: NodeCore, record: AttachmentRecord, request: AttachRequest, operation: Operation): Promise<LayerRecord>;
  /** Undoes `open`, or as much of it as happened, with no store and no secrets. */
  close?(node: NodeCore, record: AttachmentRecord, call: Call): Promise<void>;
  /** Takes the new size of what is below it. `size` is the least that the volume must have. */
  resize?(node: NodeCore, record: AttachmentRecord, size: number, operation: Operation): Promise<void>;
  /** Says why a write would not work. It changes nothing, and must not hang. */
  check?(node: NodeCore, record: AttachmentRecord, check: Check, call: Call): Promise<Examination>;
}

export interface AttachRequest {
  readonly found: ResolvedVolume;
  readonly stage: Stage;
  readonly usage: Usage;
  readonly attributes: Attributes;
  /** No controller has granted this node access. */
  readonly grantsItself?: boolean;
  /** It is for a transfer, which takes the bytes as they are: nothing is unlocked, and no mark changes. */
  readonly forTransfer?: boolean;
}

export interface Check {
  readonly kernel: KernelView;
  readonly state: HealthState;
  /** Whether to also ask what could hang, or could start a commit. */
  readonly thorough: boolean;
}

export interface Examination {
  readonly fault?: AttachmentFault;
  /** Absent for a raw volume, and if the filesystem was not asked. */
  readonly usage?: FilesystemUsage;
}

/** What is remembered of one attachment between checks. */
export interface HealthState {
  fault?: AttachmentFault;
  /** The back end's check that has not answered yet. A second one would only queue behind it. */
  backendCheck?: Promise<AttachmentFault | undefined>;
  /** Likewise for the filesystem's journal. */
  journalCheck?: Promise<AttachmentFault | undefined>;
  /** Likewise for the check whether a dead attachment could be made anew. */
  remountCheck?: Promise<string | undefined>;
  /** What that check last found. */
  remount?: { readonly obstacle: string | undefined };
  /** Since when its device has had requests in flight, and finished none. */
  stalled?: { readonly done: number; readonly since: number };
}
