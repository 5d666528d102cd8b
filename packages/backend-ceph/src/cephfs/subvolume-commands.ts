import { type Call, type Claim, HawserError, NotFound, Unavailable, z } from '@hawser/sdk';
import { sleep, waitUntil } from '@hawser/sdk/util';
import { claimEntries } from '../claim-keys.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import type { CephCommand } from '../native/commands.js';
import type { FilesystemContext } from './filesystems.js';

/** A subvolume's group and name. Records store it in the field `place`. */
export const locationSchema = z.object({ group: z.string(), subvolume: z.string() });
export type SubvolumeLocation = z.infer<typeof locationSchema>;

const statusSchema = z.object({
  status: z.object({ state: z.string(), failure: z.object({ error_msg: z.string() }).partial().optional() }),
});

/** CephFS gives `statfs` a quota in whole blocks of this size, rounded down, so a smaller one would show no space at all. */
export const BLOCK = 4 * 2 ** 20;
const CANCEL_MS = 20_000;
const BUSY_PAUSE_MS = 2000;

const NO_COPY = 'no copy';

/**
 * A manager that is interrupted while it creates a subvolume leaves a folder with no metadata. From then on it takes
 * that for a subvolume of its oldest format, which cannot be removed while it has snapshots. It must be removed and
 * created again.
 */
export class IncompleteSubvolume extends Unavailable {
  constructor({ subvolume }: SubvolumeLocation) {
    super(`Ceph's manager was interrupted while it made the subvolume ${subvolume}. Try again.`);
  }
}

/** The manager's commands for one subvolume. Each can be repeated. */
export class SubvolumeCommands {
  constructor(
    private readonly context: FilesystemContext,
    private readonly place: SubvolumeLocation,
  ) {}

  /** Sets no quota, because a delayed repeat of this command would undo a later expansion. */
  async create(pool: string | undefined, call: Call): Promise<void> {
    // Pods run as any user, and only those that the volume is bound into can see it.
    await this.withGroup(call, () => this.send('create', { mode: '777', pool_layout: pool }, call));
  }

  /** Gives a new subvolume its quota, and returns its path. */
  async finish(size: number, call: Call): Promise<string> {
    const path = (await this.raiseQuota(size, call).catch(ignore('ENODATA')))?.path;
    if (path === undefined || path.endsWith(`/${this.place.subvolume}`)) throw new IncompleteSubvolume(this.place);
    return path;
  }

  /** It is only a note, so a manager that lacks the command, or a user who may not run it, does without. */
  async nameClaim(claim: Claim, call: Call): Promise<void> {
    for (const [key, value] of claimEntries(claim)) {
      await this.send('metadata set', { key_name: key, value }, call).catch(ignore('EINVAL', 'EOPNOTSUPP', 'EACCES'));
    }
  }

  /** Sets a quota of at least `size`, unless it has one. Only `growSubvolume` is safe beside another controller. */
  async raiseQuota(size: number, call: Call): Promise<{ path: string }> {
    const wanted = Math.ceil(size / BLOCK) * BLOCK;
    const info = (): ReturnType<SubvolumeCommands['info']> => this.info(call).catch(this.explainMissing());
    const before = await info();
    if (before.quota >= wanted) return before;
    await this.send('resize', { new_size: String(wanted) }, call).catch(this.explainMissing());
    const after = await info();
    if (after.quota >= wanted) return after;
    throw new Unavailable(`The quota of subvolume ${this.place.subvolume} was changed by somebody else. Try again.`);
  }

  /** Ceph frees the space in the background, and keeps what the snapshots need until the last of them is removed. */
  async remove(call: Call): Promise<void> {
    const remove = (retain: boolean): Promise<unknown> =>
      this.send('rm', { force: true, retain_snapshots: retain || undefined }, call).catch(ignore('ENOENT'));
    await remove(true).catch((error: unknown) => {
      // An incomplete subvolume cannot retain snapshots. Without that option, Ceph refuses if it has any.
      if (!failedWith(error, 'EINVAL')) throw error;
      return remove(false);
    });
  }

  /** Returns `undefined` if it does not exist. One that is kept only for its snapshots has no path, and no quota is 0. */
  async describe(call: Call): Promise<{ path?: string; quota: number } | undefined> {
    const schema = z.union([
      z.object({ state: z.literal('snapshot-retained') }).transform(() => ({ quota: 0 })),
      this.infoSchema(),
    ]);
    return this.context.connection
      .query<{ path?: string; quota: number }>('mgr', this.subvolumeCommand('info'), schema, call)
      .catch(ignore('ENOENT'));
  }

  /** One that is kept only for its snapshots has no path. */
  async layout(call: Call): Promise<{ path?: string; features: string[] }> {
    const schema = z.object({ path: z.string().optional(), features: z.array(z.string()) });
    return this.context.connection
      .query('mgr', this.subvolumeCommand('info'), schema, call)
      .catch(this.explainMissing());
  }

  /** When the snapshot was taken, or `undefined` if it does not exist. */
  async snapshotTime(name: string, call: Call): Promise<Date | undefined> {
    const command = { ...this.subvolumeCommand('snapshot info'), snap_name: name };
    // The manager names no zone, and its container has UTC.
    const time = z
      .string()
      .transform((text) => new Date(`${text.replace(' ', 'T')}Z`))
      .pipe(z.date());
    const info = await this.context.connection
      .query('mgr', command, z.object({ created_at: time }), call)
      .catch(ignore('ENOENT'));
    return info?.created_at;
  }

  /** The name of the pool that has its data, or that of one of its snapshots. */
  async dataPool(snapshot: string | undefined, call: Call): Promise<string> {
    const command = { ...this.subvolumeCommand(snapshot ? 'snapshot info' : 'info'), snap_name: snapshot };
    const asking = this.context.connection.query('mgr', command, z.object({ data_pool: z.string() }), call);
    return (await asking.catch(this.explainMissing(snapshot && `Snapshot ${snapshot} of subvolume`))).data_pool;
  }

  async takeSnapshot(name: string, call: Call): Promise<void> {
    await this.send('snapshot create', { snap_name: name }, call).catch(ignore('EEXIST')).catch(this.explainMissing());
  }

  /** Fails with EAGAIN while a copy is being made from it. */
  async removeSnapshot(name: string, call: Call): Promise<void> {
    await this.send('snapshot rm', { snap_name: name, force: true }, call).catch(ignore('ENOENT'));
  }

  /**
   * Asks the manager to create this subvolume as a copy, unless it has already begun, and waits until it is complete.
   */
  async copy(from: SubvolumeLocation, snapshot: string, pool: string | undefined, call: Call): Promise<void> {
    const { group, subvolume } = this.place;
    const target = {
      snap_name: snapshot,
      target_sub_name: subvolume,
      target_group_name: groupName(group),
      pool_layout: pool,
    };
    const origin = new SubvolumeCommands(this.context, from);
    if (!(await this.hasBegunAsCopy(call))) {
      await this.withGroup(call, () => origin.startCopy(target, call))
        .catch(ignore('EEXIST'))
        .catch(origin.explainMissing(`Snapshot ${snapshot} of subvolume`));
    }
    for (let pause = 20; ; pause = Math.min(pause * 1.5, 5000)) {
      const { state = 'removed', failure } = (await this.copyStatus(call)) ?? {};
      if (state === 'complete') return;
      if (state === NO_COPY) throw new IncompleteSubvolume(this.place);
      if (pause > 1000 && state === 'pending' && (await this.seemsLost(from, snapshot, call)))
        throw new IncompleteSubvolume(this.place);
      if (!isUnderWay(state)) {
        throw new HawserError(
          'Internal',
          `Ceph's copy of ${from.subvolume} is ${state}: ${failure?.error_msg ?? "see the manager's log"}.`,
        );
      }
      await sleep(pause, call.signal);
    }
  }

  /**
   * Returns `false` if the manager has lost the copy. Only its refusal to cancel proves that, since no other command
   * checks its queue.
   */
  async cancelCopy(from: SubvolumeLocation, snapshot: string, call: Call): Promise<boolean> {
    try {
      await this.context.connection.command('mgr', this.cloneCommand('cancel'), call);
    } catch (error) {
      if (!failedWith(error, 'ENOENT', 'EINVAL', 'EOPNOTSUPP')) throw error;
      if (failedWith(error, 'EINVAL') && (await this.seemsLost(from, snapshot, call))) return false;
    }
    await waitUntil(async () => !(await this.isBeingCopied(call)), CANCEL_MS, call.signal);
    return true;
  }

  async hasBegunAsCopy(call: Call): Promise<boolean> {
    return (await this.copyStatus(call)) !== undefined;
  }

  async isBeingCopied(call: Call): Promise<boolean> {
    return isUnderWay((await this.copyStatus(call))?.state);
  }

  /**
   * The manager records a copy as pending, and then queues it. If it dies in between, it never makes, cancels or removes
   * that copy. One that was queued leaves `pending` before it leaves the queue, so its state is asked for again last.
   */
  async seemsLost(from: SubvolumeLocation, snapshot: string, call: Call): Promise<boolean> {
    const isPending = async (): Promise<boolean> => (await this.copyStatus(call))?.state === 'pending';
    if (!(await isPending())) return false;
    const command = {
      ...new SubvolumeCommands(this.context, from).subvolumeCommand('snapshot info'),
      snap_name: snapshot,
    };
    const schema = z.object({ has_pending_clones: z.enum(['yes', 'no']) });
    const info = await this.context.connection.query('mgr', command, schema, call).catch(ignore('ENOENT'));
    return info?.has_pending_clones !== 'yes' && isPending();
  }

  /** Ceph 16 queues any number of copies. Ceph 18 refuses one while four are under way, so it waits here instead. */
  private async startCopy(target: object, call: Call): Promise<object> {
    for (;;) {
      try {
        return await this.send('snapshot clone', target, call);
      } catch (error) {
        if (!failedWith(error, 'EAGAIN') || !String(error).includes('cloner threads are busy')) throw error;
      }
      await call.step('waiting for the manager to finish other copies', () => sleep(BUSY_PAUSE_MS, call.signal));
    }
  }

  private info(call: Call): Promise<{ path: string; quota: number }> {
    return this.context.connection.query('mgr', this.subvolumeCommand('info'), this.infoSchema(), call);
  }

  private infoSchema(): z.ZodType<{ path: string; quota: number }> {
    const schema = z.object({
      // Any other path would show a pod other volumes' files.
      path: z.string().refine((path) => path.startsWith('/') && path.split('/').includes(this.place.subvolume)),
      bytes_quota: z.union([z.number(), z.literal('infinite').transform(() => 0)]),
    });
    return schema.transform(({ path, bytes_quota: quota }) => ({ path, quota }));
  }

  private explainMissing(what = 'Subvolume'): (cause: unknown) => never {
    return (cause) => {
      if (!failedWith(cause, 'ENOENT')) throw cause;
      const { group, subvolume } = this.place;
      throw new NotFound(`${what} ${group}/${subvolume} does not exist in CephFS ${this.context.filesystem.name}.`, {
        cause,
      });
    };
  }

  private async copyStatus(call: Call): Promise<z.infer<typeof statusSchema>['status'] | undefined> {
    try {
      return (await this.context.connection.query('mgr', this.cloneCommand('status'), statusSchema, call)).status;
    } catch (error) {
      if (failedWith(error, 'EOPNOTSUPP')) return { state: NO_COPY };
      if (failedWith(error, 'ENOENT')) return undefined;
      throw error;
    }
  }

  private cloneCommand(verb: string): CephCommand {
    const { group, subvolume } = this.place;
    return {
      prefix: `fs clone ${verb}`,
      vol_name: this.context.filesystem.name,
      clone_name: subvolume,
      group_name: groupName(group),
    };
  }

  private async withGroup(call: Call, work: () => Promise<object>): Promise<void> {
    if ((await work().catch(ignore('ENOENT'))) !== undefined) return;
    const group = {
      prefix: 'fs subvolumegroup create',
      vol_name: this.context.filesystem.name,
      group_name: this.place.group,
    };
    await this.context.connection.command('mgr', group, call);
    await work();
  }

  private send(verb: string, args: object, call: Call): Promise<object> {
    return this.context.connection.command('mgr', { ...this.subvolumeCommand(verb), ...args }, call);
  }

  private subvolumeCommand(verb: string): CephCommand {
    const { group, subvolume } = this.place;
    return {
      prefix: `fs subvolume ${verb}`,
      vol_name: this.context.filesystem.name,
      sub_name: subvolume,
      group_name: groupName(group),
    };
  }
}

function isUnderWay(state: string | undefined): boolean {
  return state === 'pending' || state === 'in-progress';
}

/** The manager refuses to be told the name of its default group. */
function groupName(group: string): string | undefined {
  return group === '_nogroup' ? undefined : group;
}
