import { dirname, join, relative } from 'node:path';

/** One line of the kernel's mount table. */
export interface Mount {
  /** Where it is mounted. */
  readonly path: string;
  /** The filesystem's device number, as `7:3`. */
  readonly device: string;
  /** Which folder of the filesystem shows there. A bind mount has its source's. */
  readonly root: string;
  readonly type: string;
  /** What was mounted, such as `/dev/loop3` or `tank/data`. */
  readonly from: string;
  /** The options of this mount alone, such as `ro` and `nosuid`. */
  readonly options: readonly string[];
  /** The options of the filesystem, wherever it is mounted. */
  readonly filesystemOptions: readonly string[];
  /** Whether mounts made below it spread to other mount namespaces. */
  readonly shared: boolean;
}

/** A mount, and its place in the tree of mounts. The ids mean nothing in another mount namespace. */
export interface MountEntry extends Mount {
  readonly id: string;
  /** The id of the mount that it sits on. */
  readonly parent: string;
}

/**
 * The mounts at one instant. Asking it touches none of them, and so cannot hang on a broken one. Paths must be free of
 * symbolic links.
 */
export class MountTable {
  private readonly stacks = new Map<string, readonly MountEntry[]>();

  /** Takes the text of `/proc/self/mountinfo`. */
  constructor(private readonly mountinfo: string) {}

  /** Every mount, oldest first. On a busy node it is much quicker to ask for those whose line mentions some text. */
  all(mentioning = ''): MountEntry[] {
    return this.linesWith(mentioning.replace(/[ \t\n\\]/g, escape)).map(parseLine);
  }

  /** The latest mount at exactly this path. A mount on a folder above may cover it: see {@link MountTable.containing}. */
  at(path: string): MountEntry | undefined {
    return this.stackAt(path).at(-1);
  }

  /** Every mount at exactly this path, covered or not, oldest first. */
  stackAt(path: string): readonly MountEntry[] {
    const stack =
      this.stacks.get(path) ??
      this.linesWith(` ${path.replace(/[ \t\n\\]/g, escape)} `, path === '/' ? ROOT_LINE : undefined)
        .map(parseLine)
        .filter((mount) => mount.path === path);
    this.stacks.set(path, stack);
    return stack;
  }

  /** The mount that a look-up of this path would end in. */
  containing(path: string): MountEntry | undefined {
    const stack = this.stackAt(path);
    // A look-up starts at the process's root, and does not go into what was mounted over that.
    if (path === '/') return stack.find(({ id, parent }) => !stack.some((one) => one.id === parent && one.id !== id));
    const above = this.containing(dirname(path));
    const topOf = (mount: MountEntry | undefined): MountEntry | undefined => {
      const next = stack.find(({ id, parent }) => !mount || (parent === mount.id && id !== parent));
      return next ? topOf(next) : mount;
    };
    return topOf(above);
  }

  /** The filesystem that a path is on, and its place there, as a bind mount of it would show them. */
  placeOf(path: string): Pick<Mount, 'device' | 'root'> | undefined {
    const home = this.containing(path);
    return home && { device: home.device, root: join(home.root, relative(home.path, path)) };
  }

  /** Names the folder that a mount sits on. It is the same for the copies that propagation makes at other paths. */
  mountPointOf({ parent, path }: MountEntry): string {
    for (let above = path; ; above = dirname(above)) {
      const home = this.stackAt(above).find(({ id }) => id === parent);
      if (home) return `${home.device} ${join(home.root, relative(home.path, path))}`;
      if (above === '/') return path;
    }
  }

  /** A busy node has thousands of mounts, so the text is searched, and forwards, which V8 does many times faster. */
  private linesWith(needle: string, pattern?: RegExp): string[] {
    const { mountinfo } = this;
    const lines = [];
    for (let hit = mountinfo.indexOf(needle); hit >= 0 && hit < mountinfo.length;) {
      const end = mountinfo.indexOf('\n', hit) + 1 || mountinfo.length;
      lines.push(mountinfo.slice(mountinfo.lastIndexOf('\n', hit) + 1, end).trimEnd());
      hit = mountinfo.indexOf(needle, end);
    }
    return lines.filter((line) => line !== '' && (pattern?.test(line) ?? true));
  }
}

/**
 * Whether ext4 has stopped taking writes, after an error or a shutdown. It says so in its options, and still shows
 * `rw`.
 */
export function hasStopped(mount: Mount): boolean {
  return mount.filesystemOptions.some((option) => option === 'emergency_ro' || option === 'shutdown');
}

/** Most lines mention "/" as their root. Parsing them all to find the one that has it as its path would be slow. */
const ROOT_LINE = /^(\S+ ){4}\/ /;

function parseLine(line: string): MountEntry {
  const fields = line.split(' ');
  const dash = fields.indexOf('-', 6);
  const field = (index: number): string => unescape(fields[index] ?? '');
  return {
    id: field(0),
    parent: field(1),
    path: field(4),
    device: field(2),
    root: field(3),
    type: field(dash + 1),
    from: field(dash + 2),
    options: field(5).split(','),
    filesystemOptions: field(dash + 3).split(','),
    shared: fields.slice(6, dash).some((tag) => tag.startsWith('shared:')),
  };
}

function escape(character: string): string {
  return `\\${character.charCodeAt(0).toString(8).padStart(3, '0')}`;
}

function unescape(field: string): string {
  if (!field.includes('\\')) return field;
  return field.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));
}
