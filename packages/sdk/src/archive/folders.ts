import { lstat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import type { Call } from '../contracts/call.js';
import { NoSpace, Refused, errnoOf } from '../errors.js';
import { CommandFailed, type Executor } from '../host/executor.js';
import { systemCall } from '../host/libc.js';
import { FILES } from './manifest.js';

// A filesystem volume's files, to and from a tar stream.

/**
 * SELinux's labels belong to a node's policy, and its runtime sets them at each mount. CephFS's attributes are its
 * settings, such as a volume's quota and pool.
 */
const FAITHFUL = [
  '--numeric-owner',
  '--xattrs',
  '--xattrs-include=*',
  '--xattrs-exclude=security.selinux',
  '--xattrs-exclude=ceph.*',
  '--blocking-factor=256',
];

/** tar's exit code when a file has changed while it was read. */
const SOME_DIFFER = 1;

/** The bytes that its files take. */
export async function measureFolder(executor: Executor, root: string, call: Call): Promise<number> {
  const { stdout } = await executor.run(['du', '--summarize', '--block-size=1', '--', root], call);
  return parseInt(stdout, 10);
}

export async function packFolder(
  executor: Executor,
  root: string,
  consume: (tar: Readable) => Promise<void>,
  call: Call,
): Promise<void> {
  const format = ['--format=posix', '--sparse', '--quoting-style=literal', '--pax-option=delete=atime,delete=ctime'];
  // `S` leaves the targets of symbolic links alone.
  const naming = `--transform=s,^\\.,${FILES},S`;
  const { stderr } = await executor.run(
    ['tar', '--create', '--file=-', ...FAITHFUL, '--acls', ...format, naming, `--directory=${root}`, '.'],
    call,
    { consume, accept: [SOME_DIFFER] },
  );
  for (const line of stderr.split('\n')) {
    if (await meansLoss(root, line))
      throw new Refused(`The files could not be read as they are: ${line.replace(/^tar: /, '')}`);
  }
}

/** Whether one of tar's warnings says that the archive lacks something. */
async function meansLoss(root: string, warning: string): Promise<boolean> {
  if (/Cannot (\w*getxattr|acl_)|File (shrank|removed)/.test(warning)) return true;
  const [, changed] = /^tar: (.*): file changed as we read it$/.exec(warning) ?? [];
  if (changed === undefined) return false;
  // On CephFS a folder's size is that of all that is below it, and is still catching up after a copy.
  return !(await lstat(join(root, changed)).catch(() => undefined))?.isDirectory();
}

export async function unpackFolder(
  executor: Executor,
  root: string,
  feed: AsyncIterable<Buffer>,
  call: Call,
): Promise<void> {
  const how = [
    '--same-owner',
    '--same-permissions',
    '--read-full-records',
    '--warning=no-timestamp',
    `--transform=s,^${FILES},.,S`,
    // With this, tar sets an ACL on every file. Without it, it still sets those that files had, as extended attributes.
    ...((await supportsAttribute(root, 'system.posix_acl_access')) ? ['--acls'] : []),
    // NFS 4 shows an ACL on every file, and no other filesystem takes one.
    ...((await supportsAttribute(root, 'system.nfs4_acl')) ? [] : ['--xattrs-exclude=system.nfs4_*']),
  ];
  const { stderr } = await executor
    .run(['tar', '--extract', '--file=-', ...FAITHFUL, ...how, `--directory=${root}`], call, { feed })
    .catch((error: unknown) => {
      if (!(error instanceof CommandFailed)) throw error;
      throw unwritten(
        error.result.stderr || error.message,
        error.code === 'NoSpace' || error.result.stderr.includes('Wrote only'),
        error,
      );
    });
  // It only warns of an extended attribute that it could not set.
  if (stderr !== '') throw unwritten(stderr, false);
  await executor.run(['sync', '--file-system', '--', root], call);
}

export async function emptyFolder(executor: Executor, root: string, call: Call): Promise<void> {
  await executor.run(['find', root, '-xdev', '-mindepth', '1', '-delete'], call);
}

async function supportsAttribute(path: string, name: string): Promise<boolean> {
  try {
    await systemCall('getxattr', path, name, null, 0);
    return true;
  } catch (error) {
    if (errnoOf(error) !== 'ENODATA' && errnoOf(error) !== 'ENOTSUP') throw error;
    return errnoOf(error) === 'ENODATA';
  }
}

function unwritten(stderr: string, isFull: boolean, cause?: unknown): Error {
  const [first = ''] = stderr.replace(/^tar: /, '').split('\n');
  return isFull
    ? new NoSpace(`The files do not fit into the volume: ${first}`, { cause })
    : new Refused(`The files could not be written as they were: ${first}`, { cause });
}
