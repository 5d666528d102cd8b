import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { type Server, type Socket, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { backgroundCall, createLogger, z } from '@hawser/sdk';
import { afterAll, expect, it } from '@jest/globals';
import { queryAdminSocket } from '../src/node/admin-socket.js';
import { appliedOptions } from '../src/node/mount-options.js';
import { withQmp } from '../src/node/qmp.js';

const CONTEXT = 'context="system_u:object_r:container_file_t:s0:c1,c2"';
const GREETING = '{"QMP":{"version":{"qemu":{"major":7}}}}\n';

const dir = mkdtempSync(join(tmpdir(), 'hawser-'));
const servers: Server[] = [];
const callWith = (signal = new AbortController().signal) => backgroundCall(createLogger('silent'), signal);

async function serve(accept: (socket: Socket) => void) {
  const path = join(dir, String(servers.length));
  servers.push(createServer(accept).listen(path));
  await once(servers.at(-1), 'listening');
  return path;
}

afterAll(() => {
  for (const server of servers) server.close();
  rmSync(dir, { recursive: true });
});

it.each([
  ['fuse', ['max_read=65536', 'sync', 'ms_mode=secure', CONTEXT]],
  ['kernel', ['sync', 'rasize=0', 'nowsync', 'caps_wanted_delay_max=9', 'ms_mode=secure', CONTEXT]],
] as const)('gives the mounter %s the mount options that it takes', (mounter, applied) => {
  const given =
    'max_read=65536 sync rasize=0 nowsync caps_wanted_delay_max=9 ms_mode=secure recover_session=clean share discard';
  expect(appliedOptions(mounter, [...given.split(' '), CONTEXT], () => true)).toEqual(applied);
  expect(appliedOptions(mounter, [CONTEXT], () => false)).toEqual([]);
});

it.each(['secret=hush', 'rasize=1,secret=hush', 'syncs=hush'])(
  'refuses the mount option %s by its name alone',
  (option) => {
    expect(() => appliedOptions('kernel', [option])).toThrow(`option "${option.split('=')[0]}" as`);
  },
);

it.each([
  ['', 'hung up'],
  ['\0\0\0\x09{}', 'hung up'],
  ['\0\0\0\x05ERROR', 'unexpected answer to "status": ERROR'],
  ['\0\0\0\x02{}', 'unexpected answer'],
])('does not take %j from an admin socket for an answer', async (reply, error) => {
  const path = await serve((socket) => socket.once('data', () => socket.end(reply)));
  await expect(queryAdminSocket(path, { prefix: 'status' }, z.object({ id: z.number() }), callWith())).rejects.toThrow(
    error,
  );
});

it('sends nothing to a QEMU that has not greeted, and hangs up when the call is given up', async () => {
  const given = new AbortController();
  let heard: Promise<unknown[]>;
  const path = await serve((socket) => {
    heard = socket.toArray();
    given.abort();
  });
  await expect(withQmp(path, callWith(given.signal), (qmp) => qmp.run('block_resize'))).rejects.toThrow();
  expect(await heard).toEqual([]);
});

it("does not take an event, or the answer to another client's command, for QEMU's answer", async () => {
  const path = await serve((socket) => {
    socket.write(GREETING);
    socket.on('data', (data) => {
      const { execute, id } = JSON.parse(String(data));
      if (execute === 'qmp_capabilities') socket.write(`${JSON.stringify({ id, return: {} })}\n`);
      else socket.end('{"event":"SHUTDOWN"}\n{"id":"hawser","return":{}}\n');
    });
  });
  await expect(withQmp(path, callWith(), (qmp) => qmp.run('block_resize'))).rejects.toThrow('ended before');
  await expect(withQmp(join(dir, 'none'), callWith(), (qmp) => qmp.run('x'))).rejects.toThrow('cannot be reached');
});
