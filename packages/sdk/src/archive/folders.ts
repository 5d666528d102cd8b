import type { Readable } from 'node:stream';
import type { Call } from '../contracts/call.js';
import { NoSpace, Refused } from '../errors.js';
import { CommandFailed, type Executor } from '../host/executor.js';
import { FILES } from './manifest.js';

// A filesystem volume's files, to and from a tar stream.

/** SELinux's labels belong to a node's policy, and its runtime sets them at each mount. */
const FAITHFUL = [
  '--numeric-owner',
  '--acls',
  '--xattrs',
  '--xattrs-include=*',
  '--xattrs-exclude=security.selinux',
  '--blocking-factor=256',
];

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
  const format = ['--format=posix', '--sparse', '--pax-option=delete=atime,delete=ctime'];
  // `S` leaves the targets of symbolic links alone.
  const naming = `--transform=s,^\\.,${FILES},S`;
  await executor.run(
    ['tar', '--create', '--file=-', ...FAITHFUL, ...format, naming, `--directory=${root}`, '.'],
    call,
    { consume },
  );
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
  ];
  const { stderr } = await executor
    .run(['tar', '--extract', '--file=-', ...FAITHFUL, ...how, `--directory=${root}`], call, { feed })
    .catch((error: unknown) => {
      if (!(error instanceof CommandFailed)) throw error;
      throw unwritten(error.result.stderr || error.message, error.code === 'NoSpace', error);
    });
  // It only warns of an extended attribute that it could not set.
  if (stderr !== '') throw unwritten(stderr, false);
  await executor.run(['sync', '--file-system', '--', root], call);
}

export async function emptyFolder(executor: Executor, root: string, call: Call): Promise<void> {
  await executor.run(['find', root, '-xdev', '-mindepth', '1', '-delete'], call);
}

function unwritten(stderr: string, isFull: boolean, cause?: unknown): Error {
  const [first = ''] = stderr.replace(/^tar: /, '').split('\n');
  return isFull
    ? new NoSpace(`The files do not fit into the volume: ${first}`, { cause })
    : new Refused(`The files could not be written as they were: ${first}`, { cause });
}
