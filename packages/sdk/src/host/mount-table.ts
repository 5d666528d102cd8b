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

/**
 * The mounts at one instant. Asking it touches none of them, and so cannot hang on a broken one. Paths must be free of
 * symbolic links.
 */
export class MountTable {
  /** Takes the text of `/proc/self/mountinfo`. */
  constructor(private readonly mountinfo: string) {}

  /** Every mount, oldest first. On a busy node it is much quicker to ask for those whose line mentions some text. */
  all(mentioning = ''): Mount[] {
    return this.linesWith(mentioning.replace(/[ \t\n\\]/g, escape)).map(parseLine);
  }

  /** The mount that shows at exactly this path. */
  at(path: string): Mount | undefined {
    return this.linesWith(` ${path.replace(/[ \t\n\\]/g, escape)} `)
      .map(parseLine)
      .findLast((mount) => mount.path === path);
  }

  /** A busy node has thousands of mounts, so the text is searched, and forwards, which V8 does many times faster. */
  private linesWith(needle: string): string[] {
    const { mountinfo } = this;
    const lines = [];
    for (let hit = mountinfo.indexOf(needle); hit >= 0 && hit < mountinfo.length;) {
      const end = mountinfo.indexOf('\n', hit) + 1 || mountinfo.length;
      lines.push(mountinfo.slice(mountinfo.lastIndexOf('\n', hit) + 1, end).trimEnd());
      hit = mountinfo.indexOf(needle, end);
    }
    return lines.filter(Boolean);
  }
}

function parseLine(line: string): Mount {
  const fields = line.split(' ');
  const dash = fields.indexOf('-', 6);
  const field = (index: number): string => unescape(fields[index] ?? '');
  return {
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
