import { readFileSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { commandsIn } from '../../code-blocks.js';
import { CAPS } from '../ceph-users.js';
import { LAB_START_MS, eventually, install } from '../labs.js';
import { type Harness, startHarness } from '../suites/ceph/harness.js';
import { FUSE, QEMU, mountOn } from '../suites/ceph/mounted.js';

const withoutKubernetes = (heading: string) =>
  commandsIn('ceph.md', heading).filter((text) => !text.includes('kubectl'));
const [makeUsers] = withoutKubernetes('Rights');
const [names, makeNewUser, listOldClients, removeOldUser] = withoutKubernetes('Rotating a key');

let harness: Harness;

const run = async (commands: string) =>
  String((await harness.lab.run(['bash', '-eo', 'pipefail', '-c', names + commands], { cwd: harness.dir })).stdout);
const oldClients = async () => (await run(listOldClients)).split('\n').filter(Boolean).sort();

beforeAll(async () => {
  await install('jq');
  harness = await startHarness();
  await run(makeUsers);
}, LAB_START_MS);
afterAll(() => harness?.stop());

/** Appends to a file until it is stopped, and then returns what was acknowledged. */
function startWriter(file: string) {
  let [written, stopped] = ['', false];
  const running = (async () => {
    const handle = await open(file, 'a');
    for (; !stopped; await sleep(50)) {
      const line = `${written.length}\n`;
      await handle.write(line);
      await handle.sync();
      written += line;
    }
    await handle.close();
  })();
  return {
    async advances() {
      const before = written;
      await eventually(() => expect(written.length).toBeGreaterThan(before.length));
    },
    async stop() {
      stopped = true;
      await running;
      return written;
    },
  };
}

/** Every client has to log in again. */
async function restartMonitor() {
  const pid = harness.lab.pidOf('mon.a');
  process.kill(pid, 'SIGKILL');
  await eventually(async () => {
    await harness.lab.revive('mon.a');
    expect(harness.lab.pidOf('mon.a')).not.toBe(pid);
  });
}

it('gives the users of the manual the rights that the suites run with', async () => {
  for (const [role, caps] of Object.entries(CAPS)) {
    expect(await harness.json(`ceph auth get client.hawser-${role}`)).toMatchObject([{ caps }]);
  }
});

it("rotates the nodes' key as the manual says, and strands no mount", async () => {
  const { create, start, sh, json, dir, users } = harness;
  const startAs = async (node: string, user: string) => {
    const keyFile = join(dir, user);
    writeFileSync(keyFile, await sh(`ceph auth get-key client.${user}`));
    return start(node, { configFile: users.node.config.configFile, user, keyFile }, { role: 'node' });
  };
  const old = await startAs('busy', 'hawser-node');
  const volumes = [await mountOn(harness, old, await create(QEMU)), await mountOn(harness, old, await create(FUSE))];
  const clients = volumes.map(({ client }) => client).sort();
  let writers = volumes.map(({ path }) => startWriter(join(path, 'log')));

  await run(makeNewUser);
  expect(await json('ceph auth get client.hawser-node-2')).toMatchObject([{ caps: CAPS.node }]);
  await old.stop(1000);
  const node = await startAs('busy', 'hawser-node-2');
  await restartMonitor();
  await eventually(async () => expect(await oldClients()).toEqual(clients));
  for (const writer of writers) await writer.advances();

  const moved = [];
  for (const [index, volume] of volumes.entries()) {
    const written = await writers[index].stop();
    await node.mounts.unmount({ path: volume.path });
    moved.push(await mountOn(harness, node, volume));
    expect(readFileSync(join(moved[index].path, 'log'), 'utf8')).toBe(written);
    await eventually(async () =>
      expect(await oldClients()).toEqual(volumes.slice(index + 1).map(({ client }) => client)),
    );
  }

  writers = moved.map(({ path }) => startWriter(join(path, 'log')));
  await run(removeOldUser);
  await expect(sh('ceph auth get client.hawser-node')).rejects.toThrow('ENOENT');
  await restartMonitor();
  await eventually(async () => {
    const back = (await run(`OLD=$NEW\n${listOldClients}`)).split('\n');
    expect(back).toEqual(expect.arrayContaining(moved.map(({ client }) => client)));
  });
  for (const writer of writers) await writer.advances().then(writer.stop);
  for (const volume of moved) await volume.unmount();
});
