import { randomUUID } from 'node:crypto';
import { open, unlink } from 'node:fs/promises';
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
  const path = join(tmpdir(), `hawser-${randomUUID()}`);
  const config = await open(path, 'wx', 0o600);
  try {
    // Without a name, the key goes with this process, however that ends. Ceph would take a pipe for an empty file.
    await unlink(path);
    await config.writeFile(configOf(connection));
    const login = ['--conf', `/proc/${process.pid}/fd/${config.fd}`, '--id', connection.login.user];
    // They can wait for ever, and only this process would stop them.
    return (await executor.run(['setpriv', '--pdeathsig=KILL', program, ...login, ...args], call)).stdout;
  } finally {
    await config.close();
  }
}
