import type { Call } from '../../contracts/call.js';
import { messageOf } from '../../errors.js';
import { type IoController, type IoLimits, hasLimits } from '../../host/io-limits.js';
import type { Holder } from '../../ledger/hold.js';
import { canonicalJson } from '../../util/digest.js';
import { abortable } from '../../util/time.js';
import type { Core } from '../core.js';
import type { ResolvedVolume } from '../volumes/catalog.js';
import { readLimits } from '../volumes/labels.js';
import { identityOf } from './layers/records.js';
import type { AttachmentRecord } from './record.js';

/** Keeps each attachment's device to its I/O limits. A volume whose limits cannot be enforced is still mounted, and says so. */
export class Limiter {
  /** By the hold's token. */
  private readonly problems = new Map<string, string>();

  constructor(
    private readonly core: Pick<Core, 'backend' | 'machine'>,
    private readonly controller: IoController,
  ) {}

  problemOf({ holder }: AttachmentRecord): string | undefined {
    return this.problems.get(holder.token);
  }

  /** The volume was first read before the hold. A controller that changed its limits just then found no holder to tell. */
  async ofNewHold({ metadata, volume }: ResolvedVolume, call: Call): Promise<IoLimits | undefined> {
    const { backend } = this.core;
    if (!metadata || volume.kind !== 'block') return undefined;
    // On its owner, a change and a mount take the same lock.
    const now =
      backend.scope === 'node'
        ? volume
        : await call.step('reading the limits', () => backend.volumes.get(volume.ref, call));
    return readLimits((now ?? volume).labels);
  }

  /** Runs under the volume's lock. */
  async apply(record: AttachmentRecord, call: Call): Promise<void> {
    const [{ holder, limits }, device] = [record, identityOf(record)];
    if (!limits || !device) return;
    try {
      await abortable(this.controller.set(device.number, limits), call.signal);
      this.problems.delete(holder.token);
    } catch (error) {
      this.note(record, error);
    }
  }

  /** Whether the hold has other limits than the record, or the kernel has lost them, as a new cgroup has. */
  async isDue(record: AttachmentRecord, holder: Holder | undefined): Promise<boolean> {
    const [{ limits }, device] = [record, identityOf(record)];
    if (holder?.limits && canonicalJson(holder.limits) !== canonicalJson(limits ?? null)) return true;
    if (!hasLimits(limits) || !device) return false;
    try {
      return !(await this.controller.has(device.number, limits)) || this.problems.has(record.holder.token);
    } catch (error) {
      this.note(record, error);
      return false;
    }
  }

  /** The kernel keeps a loop device's limits for whichever volume has its number next. */
  async lift(record: AttachmentRecord, call: Call): Promise<void> {
    if (record.holder.bootId === this.core.machine.bootId && (record.limits || record.recovered))
      await this.apply({ ...record, limits: {} }, call);
    this.problems.delete(record.holder.token);
  }

  private note({ holder, limits }: AttachmentRecord, error: unknown): void {
    if (hasLimits(limits)) this.problems.set(holder.token, `Its I/O limits are not enforced. ${messageOf(error)}`);
    else this.problems.delete(holder.token);
  }
}
