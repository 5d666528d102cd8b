import { once } from 'node:events';
import { existsSync, linkSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import os from 'node:os';
import { dirname, join } from 'node:path';
import local from '@hawser/backend-local';
import { MountTable, Mounter } from '@hawser/sdk';
import { expect, it, jest } from '@jest/globals';
import { eventually } from '../../../test/lab/labs.js';
import { connect } from '../src/client/index.js';
import { serveCsi } from '../src/index.js';
import { OldPlugin } from '../src/old-plugin.js';
import { onCleanup, startCsi } from './harness.js';

const OLD = 'old.example';

class Takeover {
  foreignDriver = () => ({ isHandle: () => true });
  findForeign = async () => undefined;
  adoptForeign = async () => undefined;
  forgetForeign = async () => undefined;
}

const soon = (check) => eventually(check, 30_000, 10);

async function setUp() {
  const csi = await startCsi({ backend: { ...local, takeover: Takeover }, takeOver: [OLD] }, { forKubelet: false });
  const kubeletDir = join(csi.dir, 'k');
  const registry = (suffix) => join(kubeletDir, 'plugins_registry', `${OLD}-${suffix}.sock`);
  mkdirSync(dirname(registry('reg')), { recursive: true });
  const serve = async () => {
    const endpoint = join(csi.dir, 'n/csi.sock');
    onCleanup((await serveCsi(csi.engine, { endpoint, kubeletDir })).stop);
    const { admin, close } = connect(endpoint);
    onCleanup(close);
    return async () => (await admin.describe()).takenOver[0].obstacle;
  };
  return { ...csi, kubeletDir, registry, serve };
}

async function listenOn(path) {
  const server = createServer((socket) => socket.destroy()).listen(path);
  onCleanup(() => server.close());
  await once(server, 'listening');
  return server;
}

/** The socket of a process that was killed. */
async function leaveSocket(path) {
  const server = await listenOn(`${path}~`);
  linkSync(`${path}~`, path);
  await once(server.close(), 'close');
}

it("answers to the old driver's name on a socket of its own, and tells the engine whom a call was for", async () => {
  const { dir, engine, controller } = await setUp();
  const old = connect(join(dir, `${OLD}.sock`));
  onCleanup(old.close);
  const remove = jest.spyOn(engine.controller, 'deleteVolume');
  await old.controller.deleteVolume({ volumeId: 'gone' });
  await controller.deleteVolume({ volumeId: 'gone' });
  expect((await old.identity.getPluginInfo()).name).toBe(OLD);
  expect(remove.mock.calls.map(([, { driver }]) => driver)).toEqual([OLD, undefined]);
});

it('empties a staging folder that ceph-csi had before a restart, unless its volume is mounted there', async () => {
  const { dir, engine } = await setUp();
  const old = connect(join(dir, `${OLD}.sock`));
  onCleanup(old.close);
  const stagingTargetPath = join(dir, 'globalmount');
  mkdirSync(join(stagingTargetPath, 'handle'), { recursive: true });
  writeFileSync(join(stagingTargetPath, 'image-meta.json'), '{}');
  const unstage = async () => {
    await old.node.nodeUnstageVolume({ volumeId: 'handle', stagingTargetPath });
    return readdirSync(stagingTargetPath).sort();
  };

  const table = jest
    .spyOn(engine.resolve(Mounter), 'table')
    .mockReturnValue(new MountTable(`9 1 7:0 / ${stagingTargetPath}/handle rw - ext4 /dev/rbd0 rw\n`));
  expect(await unstage()).toEqual(['handle', 'image-meta.json']);
  table.mockRestore();
  expect(await unstage()).toEqual([]);
});

it('registers under that name only once the old plugin has gone, and stays if it comes back', async () => {
  const { registry, serve } = await setUp();
  const plugin = await listenOn(registry('reg'));
  await leaveSocket(registry('hawser'));
  const obstacle = await serve();
  await soon(async () => expect(await obstacle()).toContain('still listens'));
  expect(existsSync(registry('hawser'))).toBe(false);

  plugin.close();
  await soon(() => expect(existsSync(registry('hawser'))).toBe(true));
  await listenOn(registry('reg'));
  await soon(async () => expect(await obstacle()).toContain('beside Hawser'));
  expect(existsSync(registry('hawser'))).toBe(true);
});

it('gives an old plugin time to start after the node has restarted', async () => {
  const { engine, kubeletDir, registry } = await setUp();
  const obstacleAt = (bootId, seconds) => {
    jest.spyOn(os, 'uptime').mockReturnValue(seconds);
    const onBoot = { ...engine, machine: { ...engine.machine, bootId } };
    return new OldPlugin(kubeletDir, OLD, onBoot, join(kubeletDir, 'seen')).obstacle();
  };
  const plugin = await listenOn(registry('reg'));
  expect(await obstacleAt('first', 5)).toContain('still listens');
  await once(plugin.close(), 'close');
  expect(await obstacleAt('second', 5)).toContain('ten minutes to start');
  expect([await obstacleAt('second', 601), await obstacleAt('third', 5)]).toEqual([undefined, undefined]);
});

it('removes the socket of an old plugin that was killed, so that kubelet drops it', async () => {
  const { registry, serve } = await setUp();
  await leaveSocket(registry('reg'));
  await serve();
  await soon(() => expect([registry('reg'), registry('hawser')].map(existsSync)).toEqual([false, true]));
});

it.each([
  ['pods/u/volumes/kubernetes.io~csi/pv', 'pods/u/volumes/kubernetes.io~csi/pv/mount'],
  [`plugins/kubernetes.io/csi/${OLD}/ab12`, `plugins/kubernetes.io/csi/${OLD}/ab12/globalmount/handle`],
  ['plugins/kubernetes.io/csi/pv/pv', 'plugins/kubernetes.io/csi/pv/pv/globalmount'],
  ['plugins/kubernetes.io/csi/volumeDevices/pv/data', 'plugins/kubernetes.io/csi/volumeDevices/staging/pv/handle'],
  ['plugins/kubernetes.io/csi/volumeDevices/pv/data', 'plugins/kubernetes.io/csi/volumeDevices/publish/pv/u'],
])(
  "waits for a mount that kubelet has recorded in %s, unless it is Hawser's or a third driver's",
  async (folder, mount) => {
    const { engine, kubeletDir } = await setUp();
    const [path, record] = [join(kubeletDir, mount), join(kubeletDir, folder, 'vol_data.json')];
    jest
      .spyOn(engine.resolve(Mounter), 'table')
      .mockReturnValue(new MountTable(`9 1 7:0 / ${path} rw - ext4 /dev/rbd0 rw\n`));
    mkdirSync(dirname(record), { recursive: true });
    const obstacleWith = (text) => {
      writeFileSync(record, text);
      return new OldPlugin(kubeletDir, OLD, engine, join(kubeletDir, 'seen')).obstacle();
    };
    const recorded = (driverName) => JSON.stringify({ driverName, volumeHandle: 'handle' });

    expect(await obstacleWith(recorded(OLD))).toContain(`still has ${path} mounted`);
    expect(await obstacleWith(recorded('third.example'))).toBeUndefined();
    await expect(obstacleWith('{"driverN')).rejects.toThrow(record);
    jest.spyOn(engine, 'health').mockReturnValue({ tasks: [], volumes: [{ handle: 'handle' }] });
    expect(await obstacleWith(recorded(OLD))).toBeUndefined();
  },
);
