import { type Call, InvalidArgument, PermissionDenied, Unavailable } from '@hawser/sdk';
import { addressIn } from '../cluster/client-address.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import type { Reply } from '../native/commands.js';
import type { Connection } from '../native/connection.js';

/** 31 years, since Ceph's clock ends in 2106. The default is an hour, after which the old writer could write again. */
const FENCE_SECONDS = 1e9;

function send(
  connection: Connection,
  blocklistop: 'add' | 'rm',
  addr: string,
  call: Call,
  seconds = FENCE_SECONDS,
): Promise<Reply> {
  // The monitors accept only a floating-point number.
  const expire = blocklistop === 'add' ? seconds + 0.5 : undefined;
  return connection.command('mon', { prefix: 'osd blocklist', blocklistop, addr, expire }, call);
}

/** An address with no nonce would stand for every client on its host. */
function checked(client: string): string {
  if (addressIn(client) === client) return client;
  throw new InvalidArgument(`"${client}" is not the address and nonce of a Ceph client, so it was not fenced.`);
}

export async function blocklist(connection: Connection, client: string, call: Call, seconds?: number): Promise<void> {
  const { stderr } = await send(connection, 'add', checked(client), call, seconds);
  if (!stderr.includes('blocklisting ')) {
    throw new Unavailable(`The monitors did not confirm that ${client} is blocklisted (${stderr.trim()}). Try again.`);
  }
}

export async function unblocklist(connection: Connection, client: string, call: Call): Promise<void> {
  await send(connection, 'rm', checked(client), call);
}

export type Blocklist = (client: string) => boolean;

/** Reads which clients the cluster refuses. The reply is two JSON arrays back to back, so it is searched as text. */
export async function blocklistOf(connection: Connection, call: Call): Promise<Blocklist> {
  const { stdout: text } = await connection.command('mon', { prefix: 'osd blocklist ls' }, call);
  if (!text.trim().startsWith('[')) {
    throw new Unavailable(`Ceph cluster ${connection.login.cluster} did not list its blocklist. Try again.`);
  }
  const entries = new Set(text.match(/(?:\d+(?:\.\d+){3}|\[[\da-f:.]+\]):\d+\/\d+/gi));
  // An entry with no port and no nonce stands for the whole host.
  return (client) => entries.has(client) || entries.has(client.replace(/:\d+\/\d+$/, ':0/0'));
}

/**
 * Fails with EACCES or EPERM if the user may not do this to the blocklist. It changes nothing: the monitors check the
 * user's rights first, and then reject the invalid address.
 */
export async function probeBlocklist(connection: Connection, operation: 'add' | 'rm', call: Call): Promise<void> {
  await send(connection, operation, 'x/1', call).catch(ignore('EINVAL'));
}

export async function checkRightToFence(connection: Connection, call: Call): Promise<void> {
  const { user, cluster } = connection.login;
  for (const operation of ['add', 'rm'] as const) {
    await probeBlocklist(connection, operation, call).catch((cause: unknown) => {
      if (!failedWith(cause, 'EACCES', 'EPERM')) throw cause;
      throw new PermissionDenied(
        `client.${user} may not ${operation === 'add' ? 'fence' : 'lift a fence'} in Ceph cluster ${cluster}. Add ` +
          '`allow command "osd blocklist"` to its mon caps.',
        { cause },
      );
    });
  }
}
