// A program: `remove-folder NAME PERMIT CODE` removes the folder NAME of the working directory. If it meets something that
// must stay, it prints that path and exits with CODE.
//
// `rm --one-file-system` will not do. NFS mounts a server's other filesystem only once its folder is opened, and rm has
// compared devices by then.
import {
  closeSync,
  constants,
  fchmodSync,
  fstatSync,
  lstatSync,
  openSync,
  readdirSync,
  rmdirSync,
  statSync,
  unlinkSync,
  writeSync,
} from 'node:fs';

const [name = '', permit = '', keptCode] = process.argv.slice(2);
const device = statSync('.').dev;

/** Runs `work`, unless it fails with one of these codes. */
function unless<T>(codes: readonly string[], work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    if (error instanceof Error && 'code' in error && codes.includes(String(error.code))) return undefined;
    throw error;
  }
}

/** A file or a link that has taken a folder's place is not opened. */
const NO_FOLDER = ['ENOENT', 'ENOTDIR', 'ELOOP'];

/** `shown` is the path for people. The real one goes through an open folder, which no link can replace. */
function remove(path: Buffer, shown: string): void {
  const fd = unless(NO_FOLDER, () => openSync(path, constants.O_DIRECTORY | constants.O_NOFOLLOW));
  if (fd === undefined) return;
  // Without the permit, another process has finished this deletion, and the folder may be a new volume's.
  if (shown === name) lstatSync(permit);
  const here = `/proc/self/fd/${fd}/`;
  const { dev, mode } = fstatSync(fd);
  const entries = readdirSync(here, { encoding: 'buffer', withFileTypes: true });
  const isShare = entries.some((entry) => entry.isDirectory() && String(entry.name) === '.hawser');
  if (dev !== device || (isShare && unless(NO_FOLDER, () => readdirSync(`${here}.hawser/volumes`))?.length)) {
    writeSync(1, shown);
    process.exit(Number(keptCode));
  }
  // Where root is squashed, it needs the right to write like anybody else.
  if (!(mode & constants.S_IWUSR)) fchmodSync(fd, 0o700);
  for (const entry of entries) {
    const child = Buffer.concat([Buffer.from(here), entry.name]);
    if (entry.isDirectory()) remove(child, `${shown}/${String(entry.name)}`);
    else
      unless(['ENOENT'], () => {
        unlinkSync(child);
      });
  }
  closeSync(fd);
  unless(['ENOENT'], () => {
    rmdirSync(path);
  });
}

try {
  remove(Buffer.from(name), name);
} catch (error) {
  writeSync(2, String(error));
  process.exitCode = 1;
}
