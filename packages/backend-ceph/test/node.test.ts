import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { type Server, type Socket, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { backgroundCall, createLogger, z } from '@hawser/sdk';
import { afterAll, expect, it } from '@jest/globals';
import { queryAdminSocket } from '../src/node/admin-socket.js';
import { chooseMode, forKernel, modeSettings } from '../src/node/connection-mode.js';
import { appliedOptions } from '../src/node/mount-options.js';
import { clusterOptions } from '../src/node/parameter-options.js';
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
  ['fuse', ['max_write=65536', 'sync', 'ms_mode=secure', CONTEXT]],
  ['kernel', ['sync', 'rasize=0', 'nowsync', 'caps_wanted_delay_max=9', 'ms_mode=secure', CONTEXT]],
] as const)('gives the mounter %s the mount options that it takes', (mounter, applied) => {
  const given =
    'max_write=65536 max_read=65536 sync rasize=0 nowsync caps_wanted_delay_max=9 ms_mode=secure recover_session=clean share discard';
  expect(appliedOptions(mounter, [...given.split(' '), CONTEXT], () => true)).toEqual(applied);
  expect(appliedOptions(mounter, [CONTEXT], () => false)).toEqual([]);
});

it.each(['secret=hush', 'rasize=1,secret=hush', 'syncs=hush'])(
  'refuses the mount option %s by its name alone',
  (option) => {
    expect(() => appliedOptions('kernel', [option])).toThrow(`option "${option.split('=')[0]}" as`);
  },
);

const clusterOf = (protocols: string[], clientMode = 'crc secure') => ({
  login: { cluster: 'east' },
  setting: () => clientMode,
  query: async () => ({ mons: [{ public_addrs: { addrvec: protocols.map((type) => ({ type, addr: type })) } }] }),
});

it.each([
  ['', 'crc secure', ['v1', 'v2'], 'v1', undefined],
  ['', 'crc secure', ['v2'], 'v2 ms_mode=prefer-crc', undefined],
  ['ms_mode=crc ms_mode=legacy', 'crc secure', ['v1', 'v2'], 'v1 ms_mode=legacy', undefined],
  ['ms_mode=secure rasize=0 ms_mode=crc', 'crc secure', ['v2'], 'v2 rasize=0 ms_mode=secure', 'secure'],
  ['ms-client-mode=secure', 'crc secure', ['v1', 'v2'], 'v2 ms_mode=secure', 'secure'],
  ['ms_mode=prefer-secure', 'secure', ['v1', 'v2'], 'v2 ms_mode=secure', 'secure'],
  ['', 'secure, crc', ['v1', 'v2'], 'v2 ms_mode=prefer-secure', 'secure crc'],
])(
  'gives every mounter the mode of %j, with ms_client_mode %j and %j',
  async (text, own, protocols, kernel, others) => {
    const [connection, given] = [clusterOf(protocols, own), text.split(' ').filter(Boolean)];
    const mode = await chooseMode(connection, given, callWith());
    const { addresses, options } = await forKernel(connection, given, mode, callWith());
    expect([[...addresses, ...options].join(' '), modeSettings(mode).ms_client_mode]).toEqual([kernel, others]);
  },
);

it('refuses to promise encryption where no monitor has it', async () => {
  await expect(chooseMode(clusterOf(['v1']), ['ms_mode=secure'], callWith())).rejects.toThrow('enable-msgr2');
});

it("leaves out of a cluster's options what would defeat a fence, and says so", () => {
  const warnings: string[] = [];
  const options = clusterOptions('recover_session=clean, ms_mode=secure', { warn: (text) => warnings.push(text) });
  expect([options, warnings]).toEqual([['ms_mode=secure'], [expect.stringContaining('"recover_session"')]]);
});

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
