import { basename, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import {
  type Call,
  type Command,
  CommandFailed,
  type ErrorCode,
  type Executor,
  HawserError,
  type RunResult,
} from '@hawser/sdk';
import { RECORDS } from './paths.js';

const REMOVE_FOLDER = fileURLToPath(new URL('../dist/remove-folder.js', import.meta.url));

const [MISSING, NO_FOLDER, KEPT] = [90, 91, 92];

/**
 * Goes from the share's root `$1` down to the folder `$2`, and makes what is missing if `$3` says so. A pod may swap a
 * part for a symbolic link at any moment, so each step asks the kernel where it has ended up. From then on `.` is that
 * folder, whatever happens to its path. `test -e` will not do: it takes a time-out for "missing".
 */
const ENTER = `
  kind() {
    found=$(stat --format=%F -- "$1" 2>&1) && return
    case $found in *'No such file or directory') found=missing ;; *) echo "$found" >&2; exit 1 ;; esac
  }
  enter() {
    kind "./$1"
    if [ "$found" = missing ] && [ "$2" = make ]; then mkdir -p -- "./$1"; kind "./$1"; fi
    [ "$found" != missing ] || exit ${MISSING}
    [ "$found" = directory ] || exit ${NO_FOLDER}
    expected=$PWD/$1
    cd -P -- "./$1"
    [ "$PWD" = "$expected" ] || exit ${NO_FOLDER}
  }
  set -ef; umask 022; IFS=/
  cd -P -- "$1"
  for part in $2; do [ "$part" = . ] || enter "$part" "$3"; done
  shift 3
`;

const FAILURES: readonly (readonly [RegExp, ErrorCode, string])[] = [
  [/Input\/output error|timed out|Stale file/i, 'Unavailable', 'Check the server.'],
  [/Permission denied|not permitted|Read-only/i, 'Refused', 'Export it with "rw" and "no_root_squash".'],
];

/**
 * The files of a share while it is mounted. Only child processes touch them, since those can be killed when the server
 * dies. Records are symbolic links that are never followed: NFS makes or replaces one in a single, durable step.
 */
export class MountedShare {
  constructor(
    readonly name: string,
    readonly root: string,
    private readonly executor: Executor,
    private readonly call: Call,
  ) {}

  /** The records in these folders of `.hawser`, by path. The folders are read in turn, and a missing one is empty. */
  async read(folders: readonly string[], pattern = '*'): Promise<Map<string, string>> {
    const base = this.record('');
    const find = [...folders.map((one) => this.record(one)), '-name', pattern, '-type', 'l', '-printf', '%p\\0%l\\0'];
    for (let attempt = 1; ; attempt += 1) {
      const result = await this.run(['find', ...find], [1]);
      const errors = result.stderr.split('\n').filter((line) => line && !line.endsWith('No such file or directory'));
      if (errors.length === 0) {
        const pairs = result.stdout.matchAll(/([^\0]*)\0([^\0]*)\0/g);
        return new Map([...pairs].map(([, path = '', value = '']) => [path.slice(base.length + 1), value]));
      }
      // Another machine has removed a folder while it was being read.
      const raced = errors.every((line) => line.endsWith('Stale file handle'));
      if (!raced || attempt === 3) throw this.explain(new CommandFailed('find', { ...result, stdout: '' }));
    }
  }

  /** Makes `.hawser`, closed to other users, and these folders in it. */
  async prepare(folders: readonly string[]): Promise<void> {
    const script = 'umask 077; mkdir -p -- "$@"';
    await this.run(['sh', '-c', script, 'sh', ...folders.map((one) => this.record(one))]);
  }

  async write(records: Readonly<Record<string, string>>): Promise<void> {
    const script = 'while [ $# -gt 0 ]; do ln -sfT -- "$2" "$1" || exit; shift 2; done';
    const pairs = Object.entries(records).flatMap(([path, value]) => [this.record(path), value]);
    await this.run(['sh', '-c', script, 'sh', ...pairs]);
  }

  async rename(from: string, to: string): Promise<void> {
    await this.run(['mv', '-T', '--', this.record(from), this.record(to)]);
  }

  async erase(...paths: string[]): Promise<void> {
    await this.run(['rm', '-rf', '--one-file-system', '--', ...paths.map((path) => this.record(path))]);
  }

  /** Whether the folder exists. */
  async has(folder: string): Promise<boolean> {
    return folder === '' || (await this.within(folder, ':')).exitCode !== MISSING;
  }

  /**
   * Makes the folder and its parents, and says whether it is new. The record `intent` is written first, so that after a
   * crash or a lost answer the retry knows the folder, if still empty, from one that was there before.
   */
  async makeFolder(folder: string, intent: string): Promise<boolean> {
    const script = `
      kind "./$1"
      if [ "$found" = missing ]; then
        ln -sfT -- "$1" "$2"
        mkdir -p -- "./$1"
      fi
      enter "$1"
      kind "$2"
      [ "$found" = missing ] || find . -maxdepth 0 -empty`;
    const { stdout, exitCode } = await this.within(dirname(folder), script, [basename(folder), this.record(intent)], {
      make: true,
      about: folder,
    });
    if (exitCode === MISSING) throw this.missing(folder);
    return stdout !== '';
  }

  async setMode(folder: string, mode: string): Promise<void> {
    const script = '[ "$(stat --format=%05a .)" = "$1" ] || chmod "$1" .';
    if ((await this.within(folder, script, [mode])).exitCode === MISSING) throw this.missing(folder);
  }

  /** Shows the folder at `target`. Mounting `SERVER:/SHARE/FOLDER` instead would follow symbolic links. */
  async bind(folder: string, target: string): Promise<void> {
    const flags = ['--no-mtab', '--no-canonicalize', '--bind'];
    // A whole share can be used even if it does not let root in.
    const { exitCode } = await (folder === ''
      ? this.run(['mount', ...flags, this.root, target])
      : this.within(folder, 'exec mount "$@"', [...flags, '.', target]));
    if (exitCode === MISSING) throw this.missing(folder);
  }

  /** Removes the folder with all that is in it, if the record `permit` still exists once the folder is open. */
  async removeFolder(folder: string, permit: string): Promise<void> {
    const args = [process.execPath, REMOVE_FOLDER, basename(folder), this.record(permit), String(KEPT)];
    const { exitCode, stdout } = await this.within(dirname(folder), 'exec "$@"', args, { accept: [NO_FOLDER, KEPT] });
    if (exitCode !== KEPT) return;
    const where = `${join(dirname(folder), stdout)} on ${this.name}`;
    throw new HawserError(
      'Refused',
      `The folder ${folder} is not deleted yet, because ${where} is another filesystem, or a share with volumes of ` +
        'its own. Unmount that on the server, or delete those volumes.',
    );
  }

  private record(path: string): string {
    return join(this.root, RECORDS, path);
  }

  private async within(
    folder: string,
    script: string,
    args: readonly string[] = [],
    { make = false, about = folder, accept = [] as number[] } = {},
  ): Promise<RunResult> {
    const command = ['sh', '-c', ENTER + script, 'sh', this.root, folder, make ? 'make' : '', ...args] as const;
    const result = await this.run(command, [MISSING, NO_FOLDER, ...accept]);
    if (result.exitCode !== NO_FOLDER || accept.includes(NO_FOLDER)) return result;
    throw new HawserError(
      'Refused',
      `The path ${about} on ${this.name} has a file or a symbolic link in place of a folder. Hawser follows no link, ` +
        'since it could lead out of the share. Remove it, or choose another "subDir".',
    );
  }

  private missing(folder: string): HawserError {
    return new HawserError('Refused', `The folder ${folder} has gone from ${this.name}. Restore it on the server.`);
  }

  private run(command: Command, accept: readonly number[] = []): Promise<RunResult> {
    return this.executor.run(command, this.call, { accept }).catch((error: unknown) => {
      throw error instanceof CommandFailed ? this.explain(error) : error;
    });
  }

  private explain(cause: CommandFailed): HawserError {
    const [, code = cause.code, remedy = ''] = FAILURES.find(([pattern]) => pattern.test(cause.message)) ?? [];
    const reason = cause.message.replaceAll(`${this.root}/`, '');
    return new HawserError(code, `${this.name} cannot be used (${reason}). ${remedy}`.trim(), { cause });
  }
}
