import { type Call, InvalidArgument, PermissionDenied, Unavailable } from '@hawser/sdk';
import { listPools } from '../cluster/maps.js';
import { failedWith, ignore } from '../native/ceph-error.js';
import type { Reply } from '../native/commands.js';
import type { Connection } from '../native/connection.js';
import { addressIn } from '../node/client.js';
import { namesInEveryGroup } from './placement.js';

/** Ceph's default is an hour, after which the old writer carries on. This is 31 years, since Ceph's clock ends in 2106. */
const FENCE_SECONDS = 1e9;

function send(
  connection: Connection,
  blocklistop: 'add' | 'rm',
  addr: string,
  call: Call,
  seconds = FENCE_SECONDS,
): Promise<Reply> {
  // The monitors want a fraction.
  const expire = blocklistop === 'add' ? seconds + 0.5 : undefined;
  return connection.command('mon', { prefix: 'osd blocklist', blocklistop, addr, expire }, call);
}

/** An address with no nonce would stand for every client on its host. */
function checked(client: string): string {
  if (addressIn(client) === client) return client;
  throw new InvalidArgument(`"${client}" is not the address and nonce of a Ceph client, so it was not fenced.`);
}

export async function blocklist(connection: Connection, client: string, call: Call, seconds?: number): Promise<void> {
  const { said } = await send(connection, 'add', checked(client), call, seconds);
  if (!said.includes('blocklisting ')) {
    throw new Unavailable(`The monitors did not confirm that ${client} is blocklisted (${said.trim()}). Try again.`);
  }
}

export async function unblocklist(connection: Connection, client: string, call: Call): Promise<void> {
  await send(connection, 'rm', checked(client), call);
}

/**
 * Resolves once these pools' OSDs refuse whoever is blocklisted. OSDs learn of a new map in their own time, but none
 * answers a request before it has the map that the request was sent with. So each placement group is asked something.
 */
export async function awaitOsds(
  connection: Connection,
  pools: readonly number[],
  namespace: string,
  call: Call,
): Promise<void> {
  await connection.catchUp(call);
  for (const { pool: id, pg_num: groups } of await listPools(connection, call)) {
    const pool = pools.includes(id) ? await connection.pool(id, namespace, call) : undefined;
    if (pool) await Promise.all(namesInEveryGroup(namespace, groups).map((name) => pool.touch(name, call)));
  }
}

/** The monitors check a user's rights before they read the address, so one that is no address changes nothing. */
export async function checkRightToFence(connection: Connection, call: Call): Promise<void> {
  const { user, cluster } = connection.login;
  for (const operation of ['add', 'rm'] as const) {
    await send(connection, operation, 'x/1', call)
      .catch(ignore('EINVAL'))
      .catch((cause: unknown) => {
        if (!failedWith(cause, 'EACCES', 'EPERM')) throw cause;
        throw new PermissionDenied(
          `client.${user} may not ${operation === 'add' ? 'fence' : 'lift a fence'} in Ceph cluster ${cluster}. Add ` +
            '`allow command "osd blocklist"` to its mon caps.',
          { cause },
        );
      });
  }
}
