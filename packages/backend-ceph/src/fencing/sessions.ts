import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type Call, CommandFailed, type Executor, PermissionDenied, z } from '@hawser/sdk';
import type { FilesystemContext } from '../cephfs/filesystems.js';
import { addressIn } from '../cluster/client-address.js';
import { configOf } from '../cluster/credentials.js';
import { parseReply } from '../native/replies.js';

const sessionsSchema = z.array(z.object({ inst: z.string() }));

/** The clients that have a session with the filesystem. librados cannot talk to a metadata server, and `ceph` can. */
export async function sessionsOf(
  { connection, filesystem }: FilesystemContext,
  executor: Executor,
  call: Call,
): Promise<string[]> {
  const { user } = connection.login;
  const folder = await mkdtemp(join(tmpdir(), 'hawser-'));
  const config = join(folder, 'ceph.conf');
  const ask = async (rank: number): Promise<string[]> => {
    const tell = ['tell', `mds.${filesystem.name}:${rank}`, 'session', 'ls'];
    const { stdout } = await executor.run(['ceph', '--conf', config, '--id', user, '--format=json', ...tell], call);
    return parseReply(stdout, sessionsSchema, tell.join(' ')).flatMap(({ inst }) => addressIn(inst) ?? []);
  };
  try {
    await writeFile(config, configOf(connection), { mode: 0o600 });
    return (await Promise.all(filesystem.ranks.map(ask))).flat();
  } catch (cause) {
    if (!(cause instanceof CommandFailed) || !/EACCES|EPERM|ermission/.test(cause.message)) throw cause;
    const message = `client.${user} may not list the sessions of CephFS ${filesystem.name}, so it cannot confirm a fence.`;
    throw new PermissionDenied(`${message} Give it the mds cap \`allow *\`.`, { cause });
  } finally {
    await rm(folder, { recursive: true });
  }
}
