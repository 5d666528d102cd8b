import type { Store } from '../../contracts/store.js';
import { Unavailable, messageOf } from '../../errors.js';
import type { Logger } from '../../log.js';
import { ROUND_MS, Records, handleTag } from '../../store/records.js';
import { Loop } from '../../util/loop.js';
import { abortable, withTimeout } from '../../util/time.js';
import type { Membership } from '../membership.js';
import {
  PLACEMENT_FORMAT,
  PLACEMENT_TASK_FORMAT,
  PLACEMENT_VERSION,
  type Placement,
  type PlacementRecord,
  type PlacementTask,
  fromTask,
  placedTag,
  toTask,
} from './placement-record.js';

const PREFIX = 'placement/';

/**
 * Records which node has each volume and snapshot. A `key` is its name in the storage system.
 *
 * A name is reserved among the tasks, where controllers of every release look. Once it is made, the record moves to the
 * store's `placements`, unless a node still runs a Hawser that would not find it there: that node may be a controller too.
 * Records only ever move that way, so a reader who looks among the tasks first cannot miss one.
 */
export class Placements {
  private readonly tasks: Records<PlacementTask>;
  private readonly records: Records<PlacementRecord> | undefined;

  constructor(
    private readonly store: Store,
    private readonly membership: Membership,
  ) {
    this.tasks = Records.in(store, PLACEMENT_TASK_FORMAT);
    this.records = store.placements && new Records(store.placements, PLACEMENT_FORMAT);
  }

  async get(key: string, signal: AbortSignal): Promise<Placement | undefined> {
    const task = await this.tasks.get(PREFIX + key, signal);
    return (await this.records?.get(key, signal)) ?? (task && fromTask(task));
  }

  async byHandle(handle: string, signal: AbortSignal): Promise<Placement | undefined> {
    const [moved] = (await this.records?.tagged(handleTag(handle), signal)) ?? [];
    return moved?.value ?? (await this.tagged(handleTag(handle), signal))[0];
  }

  onNode(node: string, signal: AbortSignal): Promise<Placement[]> {
    return this.tagged(placedTag(node), signal);
  }

  /** Of two controllers that reserve one name at once, the first to write wins. Returns the winner's node. */
  async reserve(key: string, wanted: Placement, signal: AbortSignal): Promise<string> {
    for (;;) {
      const revision = await this.tasks.create(PREFIX + key, toTask(wanted), signal);
      if (revision !== undefined) {
        // The winner may have finished already, and removed its reservation.
        const made = await this.records?.get(key, signal);
        if (made) await this.tasks.table.delete(PREFIX + key, revision, signal);
        return (made ?? wanted).node;
      }
      const winner = await this.get(key, signal);
      if (winner) return winner.node;
    }
  }

  /** Frees a name, unless it was made meanwhile, or another controller has reserved it on another node. */
  async unreserve(key: string, node: string, signal: AbortSignal): Promise<void> {
    await this.tasks.update(PREFIX + key, (task) => (task?.node === node && !task.volume ? undefined : task), signal);
  }

  /** Removes any record of a name that nobody will ask for again. */
  async forgetName(key: string, signal: AbortSignal): Promise<void> {
    await this.tasks.update(PREFIX + key, () => undefined, signal);
    await this.records?.update(key, () => undefined, signal);
  }

  /** Records what a node has made. */
  async save(key: string, placement: Placement, signal: AbortSignal): Promise<void> {
    const records = this.writableRecords();
    try {
      const record = { ...placement, version: PLACEMENT_VERSION } as const;
      if (records && (await records.create(key, record, signal)) === undefined)
        await records.update(key, () => record, signal);
      await this.tasks.update(PREFIX + key, () => (records ? undefined : toTask(placement)), signal);
    } catch (cause) {
      // The store's own error, such as a lack of space or rights, could say that nothing was created.
      const { name, node } = placement;
      throw new Unavailable(`${name} was made on node ${node}, and that could not be recorded: ${messageOf(cause)}`, {
        cause,
      });
    }
  }

  /** Records that a volume or a snapshot has moved, or is about to be deleted. */
  async amend(
    handle: string,
    change: Partial<Pick<Placement, 'node' | 'deleting' | 'volume'>>,
    signal: AbortSignal,
  ): Promise<void> {
    const amendIn = async <T extends PlacementTask | PlacementRecord>(records: Records<T>): Promise<void> => {
      for (const entry of await records.tagged(handleTag(handle), signal)) {
        await records.update(entry.key, (old) => old && { ...old, ...change }, signal, entry);
      }
    };
    await amendIn(this.tasks);
    if (this.records) await amendIn(this.records);
  }

  async remove(handle: string, signal: AbortSignal): Promise<void> {
    for (const { table } of [this.tasks, this.records ?? []].flat()) {
      for (const { key, revision } of await table.list(handleTag(handle), signal))
        await table.delete(key, revision, signal);
    }
  }

  /** Moves the records that are among the tasks, each time that the last older node has been upgraded. */
  async migrate(log: Logger, stopping: AbortSignal): Promise<void> {
    if (!this.records) return;
    let migrated = false;
    const loop = new Loop({ name: 'migrating placements', log }, async (signal) => {
      const records = this.writableRecords();
      if (records && !migrated) await this.moveAll(records, signal);
      migrated = records !== undefined;
    });
    await abortable(this.membership.ready(), stopping);
    await loop.run(stopping).finally(this.membership.onChange(() => loop.trigger()));
  }

  private async moveAll(records: Records<PlacementRecord>, stopping: AbortSignal): Promise<void> {
    const tasks = await withTimeout(ROUND_MS, stopping, (signal) => this.store.list({ collection: 'tasks' }, signal));
    for (const { key } of tasks.filter((task) => task.key.startsWith(PREFIX))) {
      const settled = await withTimeout(ROUND_MS, stopping, (signal) =>
        this.move(records, key.slice(PREFIX.length), signal),
      );
      if (!settled) throw new Unavailable(`${key} changed while it was being moved.`);
    }
  }

  /** Returns `false` if it has to be tried again. Other controllers may be moving or deleting the same record. */
  private async move(records: Records<PlacementRecord>, key: string, signal: AbortSignal): Promise<boolean> {
    const entry = await this.tasks.table.get(PREFIX + key, signal);
    const task = PLACEMENT_TASK_FORMAT.schema.safeParse(entry?.value).data;
    if (!entry || !(task?.volume ?? task?.snapshot) || task.deleting) return true;
    const created = await records.create(key, fromTask(task), signal);
    if (created === undefined && !(await records.update(key, (old) => old && fromTask(task), signal))) return false;
    if (await this.tasks.table.delete(entry.key, entry.revision, signal)) return true;
    // The volume may have been deleted. Anyone else who has moved the record rewrote the copy first, so that one stays.
    if (created !== undefined) await records.table.delete(key, created, signal);
    return (await this.tasks.get(entry.key, signal)) === undefined;
  }

  private writableRecords(): Records<PlacementRecord> | undefined {
    const versions = this.membership.members().map(({ node }) => this.membership.record(node)?.placementVersion ?? 1);
    return versions.length > 0 && versions.every((version) => version >= PLACEMENT_VERSION) ? this.records : undefined;
  }

  private async tagged(tag: string, signal: AbortSignal): Promise<Placement[]> {
    const tasks = await this.tasks.tagged(tag, signal);
    const moved = (await this.records?.tagged(tag, signal)) ?? [];
    const byKey = new Map(tasks.map(({ key, value }) => [key.slice(PREFIX.length), fromTask(value)]));
    for (const { key, value } of moved) byKey.set(key, value);
    return [...byKey.values()];
  }
}
