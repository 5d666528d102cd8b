import { once } from 'node:events';
import * as fs from 'node:fs';
import { request } from 'node:http';
import { createConnection, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { InUse, Unavailable, Unsupported, createLogger } from '@hawser/sdk';
import { driverFiles, serveFlex } from '../src/index.js';

// The shim needs curl, so the lab suite runs it. These tests speak its protocol to an engine that records calls.

const POD_DIR = '/kubelet/pods/uid-1/volumes/hawser.dev~acme/pv';
const POD = { 'kubernetes.io/pod.name': 'web', 'kubernetes.io/pod.namespace': 'shop' };
let flexDir, files, engine, server;

beforeEach(() => {
  flexDir = fs.mkdtempSync(join(tmpdir(), 'flex-'));
  files = driverFiles(flexDir, 'acme');
  engine = {
    name: 'acme',
    abilities: { statics: false },
    log: createLogger('silent'),
    mounts: { mount: jest.fn(), unmount: jest.fn(), expand: jest.fn() },
    controller: { expandVolume: jest.fn() },
  };
});
afterEach(async () => {
  await server?.stop();
  fs.rmSync(flexDir, { recursive: true });
});

const serve = async (options = {}) =>
  (server = await serveFlex(engine, { flexDir, kubeletDir: '/kubelet/', ...options }));

function post(args, path = '/v1/call') {
  const body = args.map((arg) => `${typeof arg === 'string' ? arg : JSON.stringify(arg)}\0`).join('');
  return request({ socketPath: files.socket, method: 'POST', path }).end(body);
}
const replyTo = async (sent) => json((await once(sent, 'response'))[0]);
const call = (...args) => replyTo(post(args));
const failure = (pattern) => ({ status: 'Failure', message: expect.stringMatching(pattern) });

describe('calls', () => {
  it("translates a mount, and takes the pod's UID from the path, which no option can forge", async () => {
    await serve();
    const reply = await call('mount', POD_DIR, {
      ...POD,
      volumeId: 'h',
      pool: 'é "x" $(y)',
      'kubernetes.io/pod.uid': 'forged',
      'kubernetes.io/fsType': 'xfs',
      'kubernetes.io/readwrite': 'ro',
      'kubernetes.io/secret/userKey': btoa('key'),
    });
    expect(reply).toEqual({ status: 'Success' });
    expect(engine.mounts.mount).toHaveBeenCalledWith(
      {
        handle: 'h',
        path: POD_DIR,
        usage: { fsType: 'xfs' },
        readOnly: true,
        attributes: { pool: 'é "x" $(y)' },
        pod: { uid: 'uid-1', name: 'web', namespace: 'shop' },
        external: true,
      },
      expect.objectContaining({ secrets: { userKey: 'key' }, timeoutMs: 100_000 }),
    );
  });

  it("takes the default folder, unchecked, if it was not given kubelet's", async () => {
    await serve({ kubeletDir: undefined });
    await call('mount', `/var/lib${POD_DIR}`, { volumeId: 'h' });
    expect(engine.mounts.mount.mock.calls[0][0]).toMatchObject({ external: false });
  });

  it('disconnects clients that send an incomplete call, and lets a long call go on', async () => {
    await serve();
    const started = new Promise((resolve) => engine.mounts.unmount.mockImplementation(() => new Promise(resolve)));
    const long = call('unmount', POD_DIR);
    const finish = await started;
    const silent = [createConnection(files.socket).resume(), createConnection(files.socket).resume()];
    silent[0].write('POST /v1/call HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nun');
    await Promise.all(silent.map((socket) => once(socket, 'close')));
    finish();
    expect(await long).toEqual({ status: 'Success' });
  }, 60_000);

  it('leaves options without a volumeId to a back end that has static volumes', async () => {
    engine.abilities.statics = true;
    await serve();
    await call('mount', POD_DIR, { pool: 'rbd', image: 'old' });
    expect(engine.mounts.mount.mock.calls[0][0]).toMatchObject({ handle: undefined, attributes: { image: 'old' } });
    expect(await call('mount', POD_DIR, POD)).toEqual(failure(/"volumeId" is required/));
  });

  it('takes the new size, not the old, from both expansion calls', async () => {
    await serve();
    await call('expandvolume', { volumeId: 'h' }, '/unused', '2048', '1024');
    await call('expandfs', { volumeId: 'h' }, '', POD_DIR, '2048', '1024');
    expect(engine.controller.expandVolume.mock.calls[0][0]).toEqual({ handle: 'h', size: { required: 2048 } });
    expect(engine.mounts.expand.mock.calls[0][0]).toEqual({ handle: 'h', size: 2048 });
  });

  it.each([new InUse('It is held by "node2".'), new Unsupported('It cannot.')])(
    'answers Failure to error %#',
    async (error) => {
      await serve();
      engine.mounts.unmount.mockRejectedValue(error);
      expect(await call('unmount', POD_DIR)).toEqual({ status: 'Failure', message: error.message });
    },
  );

  it.each([
    [['mount', POD_DIR, '{"kubernetes.io/secret/k": hunter2'], /^(?!.*hunter2).*not a JSON object/],
    [['mount', POD_DIR, { volumeId: 7 }], /not a JSON object of strings/],
    [['mount', POD_DIR], /not a JSON object/],
    [['mount', POD_DIR, { pool: 'p' }], /"volumeId" is required/],
    [['mount', POD_DIR, { volumeId: 'h', 'kubernetes.io/readwrite': 'yes' }], /rw or ro/],
    [['mount', '/mnt/elsewhere', { volumeId: 'h' }], /--kubelet-dir/],
    [['mount', `${POD_DIR}/../../../../../../elsewhere`, { volumeId: 'h' }], /--kubelet-dir/],
    [['mount', POD_DIR, 'x'.repeat(300_000)], /at most/],
    [['unmount', POD_DIR.replace('acme', 'other')], /--kubelet-dir/],
    [['unmount', POD_DIR.slice(1)], /--kubelet-dir/],
    [['unmount'], /--kubelet-dir/],
    [['expandfs', { volumeId: 'h' }, '', POD_DIR, '2Gi', '1'], /number of bytes/],
  ])('refuses bad call %#, without calling the engine', async (args, message) => {
    await serve();
    expect(await replyTo(post(args).on('error', () => undefined))).toEqual(failure(message));
    expect(Object.values(engine.mounts).flatMap((method) => method.mock.calls)).toEqual([]);
  });

  it('refuses another version of the protocol', async () => {
    await serve();
    expect(await replyTo(post(['unmount', POD_DIR], '/v2/call'))).toEqual(failure(/different versions/));
  });

  it('gives up when the shim does', async () => {
    await serve();
    const sent = post(['unmount', POD_DIR]).on('error', () => undefined);
    const signal = await new Promise((resolve) =>
      engine.mounts.unmount.mockImplementation((_, { signal }) => (resolve(signal), once(signal, 'abort'))),
    );
    expect(signal.aborted).toBe(false);
    sent.destroy();
    await once(signal, 'abort');
  });

  it('finishes a call under way when it is stopped, and leaves the driver but no socket', async () => {
    await serve();
    const reply = call('unmount', POD_DIR);
    const finish = await new Promise((resolve) => engine.mounts.unmount.mockImplementation(() => new Promise(resolve)));
    const stopping = server.stop();
    finish();
    expect(await reply).toEqual({ status: 'Success' });
    await stopping;
    expect([files.driver, files.socket].map(fs.existsSync)).toEqual([true, false]);
  });
});

describe('inline volumes', () => {
  it.each([
    ['one that is inline', async () => ['pv'], POD, /pod's own spec/],
    ['a pod that is unknown', async () => undefined, POD, /does not know/],
    ['a pod with its name blanked out', async () => [], { ...POD, 'kubernetes.io/pod.name': '' }, /does not know/],
    ['when the API server is down', () => Promise.reject(new Unavailable('Down.')), POD, /could not be read.*Down/],
  ])('refuses %s', async (_, inlineVolumes, pod, message) => {
    await serve({ inlineVolumes });
    const options = { ...pod, volumeId: 'h', 'kubernetes.io/pvOrVolumeName': 'forged' };
    expect(await call('mount', POD_DIR, options)).toEqual(failure(message));
    expect(engine.mounts.mount).not.toHaveBeenCalled();
    expect(await call('unmount', POD_DIR)).toEqual({ status: 'Success' });
  });

  it('lets a PersistentVolume through', async () => {
    await serve({ inlineVolumes: async () => ['another'] });
    expect(await call('mount', POD_DIR, { ...POD, volumeId: 'h' })).toEqual({ status: 'Success' });
  });
});

describe('installing', () => {
  it('lets only the owner use the shim and its socket', async () => {
    await serve();
    expect(files.driver).toBe(join(flexDir, 'hawser.dev~acme/acme'));
    expect(fs.readdirSync(flexDir)).toEqual(['hawser.dev~acme']);
    expect(Object.values(files).map((path) => fs.statSync(path).mode & 0o777)).toEqual([0o700, 0o700, 0o600]);
  });

  it('replaces an older driver without writing into it, and leaves a current one alone', async () => {
    fs.mkdirSync(files.folder);
    fs.writeFileSync(files.driver, 'old', { mode: 0o755 });
    fs.linkSync(files.driver, join(flexDir, 'running'));
    await (await serve()).stop();
    expect(fs.readFileSync(join(flexDir, 'running'), 'utf8')).toBe('old');
    expect(fs.readFileSync(files.driver, 'utf8')).toMatch(/^#!\/bin\/sh/);
    const { ino } = fs.statSync(files.driver);
    await serve();
    expect(fs.statSync(files.driver).ino).toBe(ino);
  });

  it("takes over a dead agent's socket, and not a live one's", async () => {
    fs.mkdirSync(files.folder);
    const dead = createServer();
    await once(dead.listen(join(flexDir, 's')), 'listening');
    fs.linkSync(join(flexDir, 's'), files.socket);
    dead.close();
    await serve();
    await expect(serve()).rejects.toThrow(/Another Hawser/);
    expect(await call('unmount', POD_DIR)).toEqual({ status: 'Success' });
  });

  it('says why it cannot install', async () => {
    fs.writeFileSync(join(flexDir, 'file'), '');
    await expect(serve({ flexDir: join(flexDir, 'file/x') })).rejects.toThrow(/cannot be served in .*not a directory/);
    await expect(serve({ flexDir: join(flexDir, 'x'.repeat(100)) })).rejects.toThrow(/too long for a socket/);
  });
});
