import { type Call, HawserError, sleep, z } from '@hawser/sdk';
import { ignore } from '../native/ceph-error.js';
import type { CephCommand } from '../native/connection.js';
import type { Site } from './filesystems.js';

/** Where a subvolume is in its filesystem. */
export const placeSchema = z.object({ group: z.string(), subvolume: z.string() });
export type Place = z.infer<typeof placeSchema>;

const statusSchema = z.object({
  status: z.object({ state: z.string(), failure: z.object({ error_msg: z.string() }).partial().optional() }),
});

/** The manager's commands for one subvolume. Each can be repeated. */
export class Subvolume {
  constructor(
    private readonly site: Site,
    private readonly place: Place,
  ) {}

  async create(size: number, pool: string | undefined, call: Call): Promise<void> {
    // Pods run as any user, and only those that the volume is bound into can see it.
    await this.inGroup(call, () => this.send('create', { size, mode: '777', pool_layout: pool }, call));
  }

  async path(call: Call): Promise<string> {
    return (await this.send('getpath', {}, call)).trim();
  }

  async setQuota(size: number, call: Call): Promise<void> {
    await this.send('resize', { new_size: String(size) }, call);
  }

  /** Ceph frees the space in the background, and keeps what the snapshots need until the last of them is removed. */
  async remove(call: Call): Promise<void> {
    await this.send('rm', { force: true, retain_snapshots: true }, call).catch(ignore('ENOENT'));
  }

  async takeSnapshot(name: string, call: Call): Promise<void> {
    await this.send('snapshot create', { snap_name: name }, call).catch(ignore('EEXIST'));
  }

  /** Fails with EAGAIN while a copy is being made from it. */
  async removeSnapshot(name: string, call: Call): Promise<void> {
    await this.send('snapshot rm', { snap_name: name, force: true }, call).catch(ignore('ENOENT'));
  }

  /** Has the manager make this subvolume as a copy, unless it has begun, and waits for the end. */
  async copy(from: Place, snapshot: string, pool: string | undefined, call: Call): Promise<void> {
    const { group, subvolume } = this.place;
    const target = {
      snap_name: snapshot,
      target_sub_name: subvolume,
      target_group_name: groupName(group),
      pool_layout: pool,
    };
    if (!(await this.copyStatus(call))) {
      await this.inGroup(call, () => new Subvolume(this.site, from).send('snapshot clone', target, call));
    }
    for (let pause = 20; ; pause = Math.min(pause * 1.5, 5000)) {
      const { state = 'removed', failure } = (await this.copyStatus(call)) ?? {};
      if (state === 'complete') return;
      if (state !== 'pending' && state !== 'in-progress') {
        throw new HawserError(
          'Internal',
          `Ceph's copy of ${from.subvolume} is ${state}: ${failure?.error_msg ?? "see the manager's log"}.`,
        );
      }
      await sleep(pause, call.signal);
    }
  }

  async cancelCopy(call: Call): Promise<void> {
    await this.site.connection
      .command('mgr', this.aboutCopy('cancel'), call)
      .catch(ignore('ENOENT', 'EINVAL', 'EOPNOTSUPP'));
  }

  private async copyStatus(call: Call): Promise<z.infer<typeof statusSchema>['status'] | undefined> {
    return (
      await this.site.connection.query('mgr', this.aboutCopy('status'), statusSchema, call).catch(ignore('ENOENT'))
    )?.status;
  }

  private aboutCopy(verb: string): CephCommand {
    const { group, subvolume } = this.place;
    return {
      prefix: `fs clone ${verb}`,
      vol_name: this.site.filesystem.name,
      clone_name: subvolume,
      group_name: groupName(group),
    };
  }

  private async inGroup(call: Call, work: () => Promise<string>): Promise<void> {
    if ((await work().catch(ignore('ENOENT'))) !== undefined) return;
    const group = {
      prefix: 'fs subvolumegroup create',
      vol_name: this.site.filesystem.name,
      group_name: this.place.group,
    };
    await this.site.connection.command('mgr', group, call);
    await work();
  }

  private send(verb: string, args: object, call: Call): Promise<string> {
    const { group, subvolume } = this.place;
    const which = { vol_name: this.site.filesystem.name, sub_name: subvolume, group_name: groupName(group) };
    return this.site.connection.command('mgr', { prefix: `fs subvolume ${verb}`, ...which, ...args }, call);
  }
}

/** The manager refuses to be told the name of its default group. */
function groupName(group: string): string | undefined {
  return group === '_nogroup' ? undefined : group;
}
