import { type Call, CommandFailed, type Executor, PermissionDenied, z } from '@hawser/sdk';
import type { FilesystemContext } from '../cephfs/filesystems.js';
import { addressIn } from '../cluster/client-address.js';
import { runTool } from '../cluster/tools.js';
import { parseReply } from '../native/replies.js';

const sessionsSchema = z.array(
  z.object({ inst: z.string(), client_metadata: z.object({ root: z.string().optional() }).optional() }),
);

/**
 * The clients that have a session with the filesystem, or only those that have mounted `path` or a folder in it. librados
 * cannot talk to a metadata server, and `ceph` can.
 */
export async function sessionsOf(
  { connection, filesystem }: FilesystemContext,
  executor: Executor,
  call: Call,
  path?: string,
): Promise<string[]> {
  const { user } = connection.login;
  const ask = async (rank: number): Promise<string[]> => {
    const tell = ['tell', `mds.${filesystem.name}:${rank}`, 'session', 'ls'];
    const stdout = await runTool(executor, connection, ['ceph', '--format=json', ...tell], call);
    return parseReply(stdout, sessionsSchema, tell.join(' '))
      .filter(({ client_metadata: mount }) => path === undefined || `${mount?.root ?? ''}/`.startsWith(`${path}/`))
      .flatMap(({ inst }) => addressIn(inst) ?? []);
  };
  try {
    return (await Promise.all(filesystem.ranks.map(ask))).flat();
  } catch (cause) {
    if (!(cause instanceof CommandFailed) || !/EACCES|EPERM|ermission/.test(cause.message)) throw cause;
    const message = `client.${user} may not list the sessions of CephFS ${filesystem.name}, so it cannot confirm a fence.`;
    throw new PermissionDenied(`${message} Give it the mds cap \`allow *\`.`, { cause });
  }
}
