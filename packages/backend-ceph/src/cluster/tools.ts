import type { Call, Executor } from '@hawser/sdk';
import type { Connection } from '../native/connection.js';
import { configOf } from './credentials.js';

/**
 * Puts standard input in a file with no name, as descriptor 3, so that the key goes with the tool, however that ends.
 * Ceph would take a pipe for an empty file. mktemp is quiet, because its "Permission denied" would pass for Ceph's.
 */
const WITH_CONFIG = `
  file=$(mktemp -q) || { echo "No file can be made in \${TMPDIR:-/tmp}." >&2; exit 1; }
  exec 3>"$file"; rm "$file"; cat >&3
  exec "$@"`;

/** Runs one of Ceph's tools as the connection's user, for what librados's C interface lacks. Returns its output. */
export async function runTool(
  executor: Executor,
  connection: Connection,
  [program, ...args]: readonly ['ceph' | 'rados', ...string[]],
  call: Call,
): Promise<string> {
  // They can wait for ever, and only this process would stop them.
  const wrapper = ['setpriv', '--pdeathsig=KILL', 'sh', '-ec', WITH_CONFIG, 'sh'] as const;
  const login = ['--conf', '/proc/self/fd/3', '--id', connection.login.user];
  return (await executor.run([...wrapper, program, ...login, ...args], call, { input: configOf(connection) })).stdout;
}
