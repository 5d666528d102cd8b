import { once } from 'node:events';
import { existsSync, linkSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import http2 from 'node:http2';
import { createConnection, createServer } from 'node:net';
import { join } from 'node:path';
import { Client, credentials } from '@grpc/grpc-js';
import { expect, it, jest } from '@jest/globals';
import { eventually } from '../../../test/lab/labs.js';
import { connect } from '../src/client/index.js';
import { RegistrationDefinition } from '../src/generated/pluginregistration/registration.js';
import { serveCsi } from '../src/index.js';
import { type Method, methodDefinitionOf } from '../src/service.js';
import { onCleanup, outcome, startCsi } from './harness.js';

const registrationIn = (dir: string) => join(dir, 'kubelet/plugins_registry/local.hawser.dev-reg.sock');
const soon = (check: () => unknown) => eventually(check, 30_000, 10);

function asKubelet(dir: string, method: Method, request: object) {
  const client = new Client(`unix://${registrationIn(dir)}`, credentials.createInsecure(), {
    'grpc.enable_http_proxy': 0,
  });
  const { path, requestSerialize, responseDeserialize } = methodDefinitionOf(RegistrationDefinition, method);
  return new Promise((resolve, reject) =>
    client.makeUnaryRequest(path, requestSerialize, responseDeserialize, request, (error, reply) =>
      error ? reject(error) : resolve(reply),
    ),
  ).finally(() => client.close());
}

it('lets only the owner use its sockets, and removes them when it stops', async () => {
  const { dir, path, server } = await startCsi();
  const sockets = [path, registrationIn(dir)];
  expect(sockets.map((socket) => statSync(socket).mode & 0o777)).toEqual([0o600, 0o600]);
  await server.stop();
  expect(sockets.filter(existsSync)).toEqual([]);
});

it('refuses a socket that is in use, and leaves it working', async () => {
  const { engine, identity, path } = await startCsi();
  await expect(serveCsi(engine, { endpoint: path })).rejects.toThrow(`Another process is listening on ${path}`);
  expect(await identity.probe()).toEqual({ ready: true });
});

it('replaces a socket that a dead process left', async () => {
  const { engine, dir } = await startCsi();
  const [first, stale] = [join(dir, 'first.sock'), join(dir, 'stale.sock')];
  const dead = createServer().listen(first);
  await once(dead, 'listening');
  linkSync(first, stale);
  await once(dead.close(), 'close');

  onCleanup((await serveCsi(engine, { endpoint: stale })).stop);
  const client = connect(stale);
  onCleanup(client.close);
  expect(await client.identity.probe()).toEqual({ ready: true });
});

it('refuses an endpoint that cannot be its socket, and touches nothing', async () => {
  const { engine, dir } = await startCsi();
  const file = join(dir, 'precious');
  writeFileSync(file, 'data');
  await expect(serveCsi(engine, { endpoint: file })).rejects.toThrow('is not a socket');
  await expect(serveCsi(engine, { endpoint: `${file}/csi.sock` })).rejects.toThrow('cannot listen');
  await expect(serveCsi(engine, { endpoint: 'tcp://127.0.0.1:1' })).rejects.toMatchObject({ code: 'InvalidArgument' });
  await expect(serveCsi(engine, { endpoint: join(dir, 'x'.repeat(100)) })).rejects.toThrow('too long');
  expect(readFileSync(file, 'utf8')).toBe('data');
});

it('registers with kubelet, again if its socket is removed, and remembers the answer', async () => {
  const { admin, dir, path } = await startCsi();
  const { getInfo, notifyRegistrationStatus } = RegistrationDefinition.methods;
  rmSync(join(dir, 'kubelet'), { recursive: true });
  await soon(() => statSync(registrationIn(dir)));
  expect(await asKubelet(dir, getInfo, {})).toEqual({
    type: 'CSIPlugin',
    name: 'local.hawser.dev',
    endpoint: path,
    supportedVersions: ['1.0.0'],
  });
  await asKubelet(dir, notifyRegistrationStatus, { error: 'topology differs' });
  expect((await admin.describe()).kubelet).toMatchObject({ registered: false, error: 'topology differs' });
  await asKubelet(dir, notifyRegistrationStatus, { pluginRegistered: true });
  expect((await admin.describe()).kubelet).toEqual({ dir: join(dir, 'kubelet'), registered: true });
});

it('makes a new socket after a registration that kubelet would not try again', async () => {
  const { dir } = await startCsi();
  // The link keeps the inode's number from being used again.
  const first = join(dir, 'first.sock');
  linkSync(registrationIn(dir), first);
  const error = 'RegisterPlugin error -- plugin registration failed with err: error updating Node object';
  await asKubelet(dir, RegistrationDefinition.methods.notifyRegistrationStatus, { error });
  await soon(() => expect(statSync(registrationIn(dir)).ino).not.toBe(statSync(first).ino));
});

it('is not ready while it cannot recreate a socket', async () => {
  const { admin, dir, identity } = await startCsi();
  rmSync(registrationIn(dir));
  writeFileSync(registrationIn(dir), 'in the way');
  await soon(async () =>
    expect((await admin.getHealth()).tasks).toMatchObject([{ problem: expect.stringContaining('not a socket') }]),
  );
  expect(await identity.probe()).toEqual({ ready: false });
  rmSync(registrationIn(dir));
  await soon(async () => expect(await identity.probe()).toEqual({ ready: true }));
  expect(statSync(registrationIn(dir)).isSocket()).toBe(true);
}, 60_000);

it('disconnects clients that send nothing, and keeps an idle one and a long call', async () => {
  const { admin, dir, engine, path } = await startCsi();
  let answer!: (nodes: []) => void;
  const list = jest.spyOn(engine.nodes, 'list').mockReturnValue(new Promise((resolve) => (answer = resolve)));
  const call = outcome(admin.listNodes());
  const idle = http2.connect('http://localhost', { createConnection: () => createConnection(path) });
  onCleanup(() => idle.destroy());
  await soon(() => expect(list).toHaveBeenCalled());

  const silent = [path, path, registrationIn(dir)].map((socket) => createConnection(socket).resume());
  silent[0].write('PRI * HTTP/2.0');
  await Promise.all(silent.map((socket) => once(socket, 'close')));
  answer([]);
  expect([await call, idle.destroyed || idle.closed]).toEqual(['OK', false]);
}, 60_000);

it('lets a call under way finish when it stops', async () => {
  const { admin, engine, path, server } = await startCsi();
  let answer!: (nodes: []) => void;
  const list = jest.spyOn(engine.nodes, 'list').mockReturnValue(new Promise((resolve) => (answer = resolve)));
  const call = outcome(admin.listNodes());
  await soon(() => expect(list).toHaveBeenCalled());
  const stopped = server.stop();
  await soon(() => expect(existsSync(path)).toBe(false));
  answer([]);
  expect(await call).toBe('OK');
  await stopped;
});
