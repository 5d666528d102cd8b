import type { Call } from '../../contracts/call.js';
import type { AttachmentFault } from '../../contracts/volume-manager.js';
import { KernelView } from './kernel-view.js';
import type { Examination, HealthState } from './layers/layer.js';
import { isRaw } from './layers/records.js';
import { LAYERS } from './layers/table.js';
import type { NodeCore } from './node-core.js';
import type { AttachmentRecord } from './record.js';
import { findRemountObstacle } from './remount-check.js';

export interface NodeWithHealth extends NodeCore {
  readonly health: VolumeHealth;
}

/** Tells whether a write to an attached volume would work. It changes nothing, and keeps no pod's mount busy. */
export class VolumeHealth {
  private readonly states = new Map<string, HealthState>();

  constructor(private readonly node: NodeCore) {}

  /** As last examined. */
  faultOf({ holder }: AttachmentRecord): AttachmentFault | undefined {
    return this.states.get(holder.token)?.fault;
  }

  /** As last checked, since the attachment was found dead. */
  remountOf({ holder }: AttachmentRecord): HealthState['remount'] {
    return this.states.get(holder.token)?.remount;
  }

  /** Finds out whether the storage system could serve a new mount in place of a dead one. */
  async checkRemount(record: AttachmentRecord, call: Call): Promise<void> {
    const state = this.states.get(record.holder.token);
    if (state) state.remount = { obstacle: await findRemountObstacle(this.node, record, state, call) };
  }

  /** Forgets every other attachment. */
  keepOnly(records: readonly AttachmentRecord[]): void {
    const tokens = new Set(records.map(({ holder }) => holder.token));
    for (const token of this.states.keys()) if (!tokens.has(token)) this.states.delete(token);
  }

  /** The kernel does not report that a filesystem has stopped, so a table that is a second old could hide it. */
  viewOf(record: AttachmentRecord, routine = false): KernelView {
    return new KernelView(this.node, record, this.node.mounter.table(routine || isRaw(record) ? undefined : 0));
  }

  /** Checks the layers up to the first fault. A `routine` examination is thorough only if the last one found a fault. */
  async examine(
    record: AttachmentRecord,
    call: Call,
    routine = false,
    kernel: KernelView = this.viewOf(record, routine),
  ): Promise<Examination> {
    const { node } = this;
    const state = this.states.get(record.holder.token) ?? {};
    this.states.set(record.holder.token, state);
    const check = { kernel, state, thorough: !routine || state.fault !== undefined };
    let examination: Examination = {};
    for (const { kind } of record.layers) {
      if (!examination.fault) examination = (await LAYERS[kind].check?.(node, record, check, call)) ?? examination;
    }
    call.signal.throwIfAborted();
    state.fault = examination.fault;
    if (state.fault?.state !== 'dead') state.remount = undefined;
    return examination;
  }
}
