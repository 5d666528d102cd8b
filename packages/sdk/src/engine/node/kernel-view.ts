import type { Source } from '../../contracts/volume-manager.js';
import { isWithin } from '../../host/folders.js';
import type { MountEntry, MountTable } from '../../host/mount-table.js';
import { looksLikeHandle } from '../volumes/handle.js';
import type { NodeCore } from './node-core.js';
import { type Note, type Target, rootOf } from './record.js';

export type Host = Pick<NodeCore, 'machine' | 'mounter' | 'devices' | 'journal'>;

/** What the kernel shows of one volume at one instant. A note says only what Hawser meant to do. */
export class KernelView {
  readonly table: MountTable;
  /** What the volume's mounts show now. */
  private readonly mount: Note['mount'];

  constructor(
    private readonly node: Host,
    private readonly note: Note,
    table?: MountTable,
  ) {
    this.table = table ?? node.mounter.table();
    this.mount = followRename(note, this.table);
  }

  /** Whether a mount at one of the note's paths is the volume's. */
  owns(mount: MountEntry): boolean {
    const { holder, raw, recovered } = this.note;
    const own = this.mount;
    if (holder.bootId !== this.node.machine.bootId) return false;
    // A device's node is bound from within /dev. It may be that of a read-only view.
    if (raw) return mount.root !== '/';
    // The attach was cut short, after it had found its path vacant.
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
    return this.note.targets.filter(({ path }) => this.isAt(path));
  }

  /** The paths at which the staged filesystem is mounted. */
  roots(): string[] {
    const { note } = this;
    const places = note.raw ? [] : [...note.stages, ...(note.recovered ? note.targets : [])];
    return places.map(({ path }) => rootOf(note, path)).filter((root) => this.isAt(root));
  }

  /** Whether the volume is attached and mounted as the note says. */
  async isIntact(): Promise<boolean> {
    const { phase, recovered, raw } = this.note;
    if (phase !== 'ready' || recovered || this.mount !== this.note.mount) return false;
    return raw ? this.hasOwnDevice() : this.roots().length > 0;
  }

  /** Whether a block volume's device is still the one that was attached, and not a later one with its name. */
  async hasOwnDevice(): Promise<boolean> {
    const { source, device, holder } = this.note;
    const now = source?.kind === 'block' ? await this.node.devices.inspect(source.device) : undefined;
    if (!now || holder.bootId !== this.node.machine.bootId) return false;
    return now.size > 0 && now.number === device?.number && now.sequence === device.sequence;
  }

  /** The volume's mounts that no note knows: moved with a renamed folder, or bound elsewhere by somebody. */
  async strays(): Promise<MountEntry[]> {
    const { phase, holder, source, device, mountedByBackend } = this.note;
    const { mount } = this;
    // Past `ready`, its device number may have gone to something else.
    if (phase !== 'ready' || holder.bootId !== this.node.machine.bootId || !source || !mount) return [];
    // Somebody else's folder or export has uses that are none of Hawser's business.
    if (source.kind !== 'block' && !looksLikeHandle(holder.handle)) return [];
    const strays = unnoted(this.node, this.table, mountsOf(this.table, source, mount), mountedByBackend);
    return strays.length > 0 && device && !(await this.hasOwnDevice()) ? [] : strays;
  }
}

/** When a plain folder is renamed or removed, all of its binds show another root. They must still be unmounted. */
function followRename({ source, mount, stages, targets, mountedByBackend }: Note, table: MountTable): Note['mount'] {
  if (source?.kind !== 'directory' || mountedByBackend !== undefined || !mount) return mount;
  const binds = [...stages, ...targets]
    .flatMap(({ path }) => table.stackAt(path))
    .filter(({ device }) => device === mount.device);
  const [oldest] = binds;
  return !oldest || binds.some(({ root }) => root === mount.root) ? mount : { ...mount, root: oldest.root };
}

export function mountsOf(
  table: MountTable,
  source: Source,
  { device, root }: NonNullable<Note['mount']>,
): MountEntry[] {
  return table
    .all(root === '/' ? device : root)
    .filter((mount) => mount.device === device && isWithin(mount.root, root))
    .filter((mount) => source.kind !== 'filesystem' || isWithin(mount.from, source.from)); // NFS shares devices.
}

/** Leaves out the mounts that a note or the back end accounts for, and the copies that propagation makes of each. */
export function unnoted(
  { journal }: Host,
  table: MountTable,
  mounts: readonly MountEntry[],
  backendsOwn: string | undefined,
): MountEntry[] {
  const isNoted = ({ path }: MountEntry): boolean => path === backendsOwn || journal.at(path) !== undefined;
  if (mounts.every(isNoted)) return [];
  const seen = new Set(mounts.filter(isNoted).map((mount) => table.mountPointOf(mount)));
  return mounts.filter((mount) => !seen.has(table.mountPointOf(mount)));
}
