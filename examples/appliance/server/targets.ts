import { createHash } from 'node:crypto';
import type { Tgtd } from './tgtd.js';

/** LUN 0 is tgtd's own. */
export const LUN = 1;

/** What one initiator sees of one volume. Without a `file`, it may log in, and finds no disk. */
export interface Target {
  readonly initiator: string;
  readonly readOnly: boolean;
  readonly file: string | undefined;
}

export function targetName(volume: string, initiator: string): string {
  return `iqn.2026-01.example.appliance:${volume}.${createHash('sha256').update(initiator).digest('hex').slice(0, 12)}`;
}

/** Each initiator gets a target of its own for each volume, so that it can be cut off alone. */
export class Targets {
  private readonly running = new Set<Target & { volume: string; tid: number; ready: boolean }>();
  private lastTid = 0;

  constructor(
    private readonly tgtd: Tgtd,
    private readonly chapUser: string,
  ) {}

  /** Gives a volume these targets. Any other is removed first, and no write through it lands afterwards. */
  async set(volume: string, wanted: readonly Target[]): Promise<void> {
    for (const target of this.of(volume)) {
      if (target.ready && wanted.some((other) => isSame(target, other))) continue;
      await this.tgtd.removeTarget(target.tid, target.initiator);
      this.running.delete(target);
    }
    for (const target of wanted) {
      if (!this.of(volume).some((other) => isSame(target, other))) await this.add(volume, target);
    }
  }

  async resize(volume: string): Promise<void> {
    for (const { tid, file } of this.of(volume)) if (file) await this.tgtd.reopen(tid, LUN, file);
  }

  async isLoggedIn(volume: string, initiator: string): Promise<boolean> {
    const target = this.of(volume).find((one) => one.initiator === initiator);
    return target !== undefined && (await this.tgtd.connections(target.tid, initiator)).length > 0;
  }

  private of(volume: string) {
    return [...this.running].filter((target) => target.volume === volume);
  }

  private async add(volume: string, { initiator, readOnly, file }: Target): Promise<void> {
    const tid = ++this.lastTid;
    const target = { initiator, readOnly, file, volume, tid, ready: false };
    await this.tgtd.admin('target', 'new', { tid, targetname: targetName(volume, initiator) });
    this.running.add(target);
    await this.tgtd.admin('account', 'bind', { tid, user: this.chapUser });
    if (file) {
      const params = `scsi_sn=${volume},scsi_id=${volume},readonly=${Number(readOnly)}`;
      await this.tgtd.admin('logicalunit', 'new', { tid, lun: LUN, 'backing-store': file });
      await this.tgtd.admin('logicalunit', 'update', { tid, lun: LUN, params });
    }
    // Until now, nobody could log in.
    await this.tgtd.admin('target', 'bind', { tid, 'initiator-name': initiator });
    target.ready = true;
  }
}

function isSame(a: Target, b: Target): boolean {
  return a.initiator === b.initiator && a.readOnly === b.readOnly && a.file === b.file;
}
