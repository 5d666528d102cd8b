import type { Source } from '../../contracts/volume-manager.js';
import { Refused } from '../../errors.js';
import { isWithin } from '../../host/folders.js';
import type { MountEntry, MountTable } from '../../host/mount-table.js';
import {
  type MountIdentity,
  deviceOf,
  identityOf,
  isPlainFolder,
  isRaw,
  mountOf,
  openLayer,
} from './layers/records.js';
import type { NodeCore } from './node-core.js';
import { type AttachmentRecord, type Target, isStatic, rootOf } from './record.js';

/** What the kernel shows of one volume at one instant. A record says only what Hawser meant to do. */
export class KernelView {
  readonly table: MountTable;
  /** What the volume's mounts show now. */
  private readonly mount: MountIdentity | undefined;

  constructor(
    private readonly node: NodeCore,
    private readonly record: AttachmentRecord,
    table?: MountTable,
  ) {
    this.table = table ?? node.mounter.table();
    this.mount = followRename(record, this.table);
  }

  /** Whether a mount at one of the record's paths is the volume's. */
  owns(mount: MountEntry): boolean {
    const { holder, recovered } = this.record;
    const own = this.mount;
    if (holder.bootId !== this.node.machine.bootId) return false;
    // A device's node is bound from within /dev. It may be that of a read-only view.
    if (isRaw(this.record)) return mount.root !== '/';
    // The attach was cut short, after it had checked that nothing was mounted at its path.
    if (!own) return true;
    return mount.device === own.device && (recovered ? isWithin(mount.root, own.root) : mount.root === own.root);
  }

  /** Whether the volume is mounted at `path`, even if something covers it. */
  isAt(path: string): boolean {
    return this.table.stackAt(path).some((mount) => this.owns(mount));
  }

  /** The volume's mount that `path` leads to, unless something covers it. */
  showing(path: string): MountEntry | undefined {
    const mount = this.table.containing(path);
    return mount?.path === path && this.owns(mount) ? mount : undefined;
  }

  /** The targets through which a pod can still reach the volume. */
  liveTargets(): Target[] {
    return this.record.targets.filter(({ path }) => this.isAt(path));
  }

  /** The paths at which the staged filesystem is mounted. */
  roots(): string[] {
    const { record } = this;
    const places = isRaw(record) ? [] : [...record.stages, ...(record.recovered ? record.targets : [])];
    return places.map(({ path }) => rootOf(record, path)).filter((root) => this.isAt(root));
  }

  /** A mount of the staged filesystem that nothing covers. */
  visibleMount(): MountEntry | undefined {
    return this.roots()
      .map((root) => this.showing(root))
      .find(Boolean);
  }

  /** A path that leads to the staged filesystem. A covered one would lead to another disk. */
  visibleRoot(): string {
    const mount = this.visibleMount();
    if (mount) return mount.path;
    const { handle } = this.record.holder;
    throw new Refused(`Another mount covers volume ${handle} at ${this.roots().join(', ')}. Unmount that first.`);
  }

  /** Whether the volume is attached and mounted as the record says. */
  async isIntact(): Promise<boolean> {
    const { phase, recovered } = this.record;
    if (phase !== 'ready' || recovered || this.mount !== mountOf(this.record)) return false;
    return isRaw(this.record) ? this.hasOwnDevice() : this.roots().length > 0;
  }

  /** Whether a block volume's device is still the one that was attached, and not a later one with its name. */
  async hasOwnDevice(): Promise<boolean> {
    const [path, device] = [deviceOf(this.record), identityOf(this.record)];
    const now = path === undefined ? undefined : await this.node.devices.inspect(path);
    if (!now || this.record.holder.bootId !== this.node.machine.bootId) return false;
    return now.size > 0 && now.number === device?.number && now.sequence === device.sequence;
  }

  /** The volume's mounts that are in no record: moved with a renamed folder, or bound elsewhere by somebody. */
  async unknownMounts(): Promise<MountEntry[]> {
    const { mount, record } = this;
    const { phase, holder } = record;
    const { source, device } = openLayer(record, 'source') ?? {};
    // Past `ready`, its device number may have gone to something else.
    if (phase !== 'ready' || holder.bootId !== this.node.machine.bootId || !source || !mount) return [];
    // A static folder or export may be mounted by others, which is no concern of Hawser's.
    if (source.kind !== 'block' && isStatic(record)) return [];
    const unknownMounts = unrecorded(
      this.node,
      this.table,
      mountsOf(this.table, source, mount),
      openLayer(record, 'backend-mount')?.path,
    );
    return unknownMounts.length > 0 && device && !(await this.hasOwnDevice()) ? [] : unknownMounts;
  }
}

/** When a plain folder is renamed or removed, all of its binds show another root. They must still be unmounted. */
function followRename(record: AttachmentRecord, table: MountTable): MountIdentity | undefined {
  const mount = mountOf(record);
  if (!mount || !isPlainFolder(record)) return mount;
  const binds = [...record.stages, ...record.targets]
    .flatMap(({ path }) => table.stackAt(path))
    .filter(({ device }) => device === mount.device);
  const [oldest] = binds;
  return !oldest || binds.some(({ root }) => root === mount.root) ? mount : { ...mount, root: oldest.root };
}

export function mountsOf(table: MountTable, source: Source, { device, root }: MountIdentity): MountEntry[] {
  return table
    .all(root === '/' ? device : root)
    .filter((mount) => mount.device === device && isWithin(mount.root, root))
    .filter((mount) => source.kind !== 'filesystem' || isWithin(mount.from, source.from)); // NFS shares devices.
}

/** Leaves out the mounts that a record or the back end accounts for, and the copies that propagation makes of each. */
export function unrecorded(
  { journal }: NodeCore,
  table: MountTable,
  mounts: readonly MountEntry[],
  backendsOwn: string | undefined,
): MountEntry[] {
  const isRecorded = ({ path }: MountEntry): boolean => path === backendsOwn || journal.at(path) !== undefined;
  if (mounts.every(isRecorded)) return [];
  const seen = new Set(mounts.filter(isRecorded).map((mount) => table.mountPointOf(mount)));
  return mounts.filter((mount) => !seen.has(table.mountPointOf(mount)));
}
