import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Call, Executor } from '@hawser/sdk';
import type { Connection } from '../native/connection.js';
import { configOf } from './credentials.js';

/** Runs one of Ceph's tools as the connection's user, for what librados's C interface lacks. Returns its output. */
export async function runTool(
  executor: Executor,
  connection: Connection,
  [program, ...args]: readonly ['ceph' | 'rados', ...string[]],
  call: Call,
): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), 'hawser-'));
  const config = join(folder, 'ceph.conf');
  try {
    await writeFile(config, configOf(connection), { mode: 0o600 });
    const login = ['--conf', config, '--id', connection.login.user];
    // They can wait for ever, and only this process would stop them.
    return (await executor.run(['setpriv', '--pdeathsig=KILL', program, ...login, ...args], call)).stdout;
  } finally {
    await rm(folder, { recursive: true });
  }
}
