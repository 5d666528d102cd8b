import { InvalidArgument } from '../errors.js';

/** From `<sys/mount.h>`. */
export const MS = {
  RDONLY: 1,
  NOSUID: 2,
  NODEV: 4,
  NOEXEC: 8,
  SYNCHRONOUS: 16,
  REMOUNT: 32,
  DIRSYNC: 128,
  NOSYMFOLLOW: 256,
  NOATIME: 1024,
  NODIRATIME: 2048,
  BIND: 4096,
  RELATIME: 1 << 21,
  I_VERSION: 1 << 23,
  STRICTATIME: 1 << 24,
  LAZYTIME: 1 << 25,
} as const;

const BITS = new Map<string, number>([
  ['ro', MS.RDONLY],
  ['nosuid', MS.NOSUID],
  ['nodev', MS.NODEV],
  ['noexec', MS.NOEXEC],
  ['sync', MS.SYNCHRONOUS],
  ['dirsync', MS.DIRSYNC],
  ['nosymfollow', MS.NOSYMFOLLOW],
  ['noatime', MS.NOATIME],
  ['nodiratime', MS.NODIRATIME],
  ['relatime', MS.RELATIME],
  ['iversion', MS.I_VERSION],
  ['strictatime', MS.STRICTATIME],
  ['lazytime', MS.LAZYTIME],
]);

/** The defaults, and words that only fstab gives a meaning. So `rw` never undoes `ro`. */
const WITHOUT_EFFECT = new Set(
  'defaults rw suid dev exec async atime diratime norelatime nolazytime noiversion auto noauto nofail _netdev'.split(
    ' ',
  ),
);

/** These would have `mount` do something else than mount the volume. */
const FORBIDDEN =
  /^(r?bind|move|remount|loop|offset|sizelimit|helper|uhelper|r?(shared|slave|private|unbindable)|[Xx]-.*)(=|$)/;

/** Splits flags as users write them, `a,b` or one by one, and refuses those that are not allowed on a volume. */
export function splitMountFlags(flags: readonly string[]): string[] {
  // An SELinux context is quoted, because it holds commas.
  const options = flags.flatMap((flag) => flag.match(/(?:"[^"]*"|[^,])+/g) ?? []).map((option) => option.trim());
  const forbidden = options.find((option) => FORBIDDEN.test(option) || /[\0\n]/.test(option));
  if (forbidden !== undefined) {
    throw new InvalidArgument(`The mount option "${forbidden.split('=')[0] ?? ''}" is not allowed on a volume.`);
  }
  // The kernel reads one page of options, and silently drops the rest.
  if (Buffer.byteLength(options.join()) > 4000) throw new InvalidArgument('The mount options are over 4,000 bytes.');
  return options.filter((option) => option !== '' && !WITHOUT_EFFECT.has(option));
}

/** Sorts options into the bits that `mount(2)` takes and the text that the filesystem does. */
export function toMountArguments(options: readonly string[]): { bits: number; data: string } {
  return {
    bits: options.reduce((bits, option) => bits | (BITS.get(option) ?? 0), 0),
    data: filesystemOptions(options).join(','),
  };
}

/** The options that only a filesystem can make sense of. */
export function filesystemOptions(options: readonly string[]): string[] {
  return options.filter((option) => !BITS.has(option));
}

/** The options that a bind mount cannot apply: a filesystem's own, and the kernel's for a whole filesystem. */
export function beyondBind(options: readonly string[]): string[] {
  const whole = MS.SYNCHRONOUS | MS.DIRSYNC | MS.I_VERSION | MS.LAZYTIME;
  return options.filter((option) => ((BITS.get(option) ?? whole) & whole) !== 0);
}

/** For a message. Values are left out, since CSI counts them as sensitive. */
export function optionNames(options: readonly string[]): string {
  return options.map((option) => `"${option.split('=')[0] ?? ''}"`).join(', ');
}
