import { type Call, CommandFailed, type Executor, PermissionDenied, Unavailable, withSignal, z } from '@hawser/sdk';
import { withTimeout } from '@hawser/sdk/util';
import type { FilesystemContext } from '../cephfs/filesystems.js';
import { addressIn } from '../cluster/client-address.js';
import { runTool } from '../cluster/tools.js';
import { parseReply } from '../native/replies.js';

const sessionsSchema = z.array(
  z.object({ inst: z.string(), client_metadata: z.object({ root: z.string().optional() }).optional() }),
);

const ANSWER_MS = 30_000;

/** Newer metadata servers, such as Ceph 20's, hang up on a user with no mds cap at all, and `ceph` connects again for ever. */
export class SilentServers extends Unavailable {}

/** From 126 on, the exit code is the shell's, which could not start `ceph`. */
function isDenial(error: unknown): boolean {
  return error instanceof CommandFailed && error.result.exitCode < 126 && /EACCES|EPERM|ermission/.test(error.message);
}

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
  const explain = (cause: unknown, signal: AbortSignal): unknown => {
    if (signal.aborted && !call.signal.aborted) {
      const message = `The metadata servers of CephFS ${filesystem.name} do not answer client.${user}.`;
      return new SilentServers(`${message} Check \`ceph status\`, and that it has the mds cap \`allow *\`.`, { cause });
    }
    if (!isDenial(cause)) return cause;
    const message = `client.${user} may not list the sessions of CephFS ${filesystem.name}, so it cannot confirm a fence.`;
    return new PermissionDenied(`${message} Give it the mds cap \`allow *\`.`, { cause });
  };
  const ask = async (rank: number): Promise<string[]> => {
    const tell = ['tell', `mds.${filesystem.name}:${rank}`, 'session', 'ls'];
    const stdout = await withTimeout(ANSWER_MS, call.signal, (signal) =>
      runTool(executor, connection, ['ceph', '--format=json', ...tell], withSignal(call, signal)).catch(
        (cause: unknown) => {
          throw explain(cause, signal);
        },
      ),
    );
    return parseReply(stdout, sessionsSchema, tell.join(' '))
      .filter(({ client_metadata: mount }) => path === undefined || `${mount?.root ?? ''}/`.startsWith(`${path}/`))
      .flatMap(({ inst }) => addressIn(inst) ?? []);
  };
  return (await Promise.all(filesystem.ranks.map(ask))).flat();
}
