// The rights that docs/ceph.md gives a node are enough, each is needed, and they end where docs/security.md says.
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { CAPS, addUser } from '../ceph-users.js';
import { LAB_START_MS } from '../labs.js';
import { type Harness, RWO, startHarness } from '../suites/ceph/harness.js';
import { FUSE, QEMU, mountOn } from '../suites/ceph/mounted.js';

const DENIED = /denied|not permitted|EACCES|EPERM/i;

let harness: Harness;
let made = 0;

beforeAll(async () => void (harness = await startHarness()), LAB_START_MS);
afterAll(() => harness?.stop());

const blocklist = () => harness.sh('ceph osd blocklist ls');

async function startNode(caps: Record<string, string>) {
  const name = `node-${made++}`;
  return harness.start(name, (await addUser(harness.lab, name, caps, harness.dir)).config, { role: 'node' });
}

function without(grant: string) {
  const lesser = Object.entries(CAPS.node).map(([daemon, all]) => [
    daemon,
    all.split(', ').filter((one) => one !== grant),
  ]);
  expect(lesser.flatMap(([, grants]) => grants)).toHaveLength(
    Object.values(CAPS.node).join(', ').split(', ').length - 1,
  );
  return Object.fromEntries(
    lesser.filter(([, grants]) => grants.length > 0).map(([daemon, all]) => [daemon, all.join(', ')]),
  );
}

/** Writes, is fenced and unmounts. No leader runs on this store, so only the node can lift the fence. */
async function isFencedAfterUnmount(caps: Record<string, string>, parameters: Record<string, string>) {
  const { handle, path, client, unmount } = await mountOn(
    harness,
    await startNode(caps),
    await harness.create(parameters),
  );
  await writeFile(join(path, 'file'), 'written', { flush: true });
  const [{ key, holders }] = await harness.leader.holds.list({ handle });
  await harness.leader.holds.revoke({ key, token: holders[0].token, reason: 'a test' });
  expect(await blocklist()).toContain(client);
  await unmount();
  return (await blocklist()).includes(client);
}

it.each([QEMU, FUSE])('lets a node mount %j, and lift its own fence', async (parameters) => {
  expect(await isFencedAfterUnmount(CAPS.node, parameters)).toBe(false);
});

it('leaves the fence up if the node may not take a client off the blocklist', async () => {
  expect(await isFencedAfterUnmount(without('allow command "osd blocklist" with blocklistop=rm'), QEMU)).toBe(true);
});

it.each([
  ['profile rbd pool=rbd', QEMU],
  ['allow r', FUSE],
  ['allow r pool=cephfs.cephfs.meta namespace=hawser', FUSE],
  ['allow rw tag cephfs data=cephfs', FUSE],
  ['allow rw path=/volumes/csi', FUSE],
])('gives a node no usable volume without `%s`', async (grant, parameters) => {
  const [{ mounts }, { handle }, path] = [
    await startNode(without(grant)),
    await harness.create(parameters),
    harness.path(),
  ];
  const using = async () => {
    await mounts.mount({ handle, path, usage: RWO }, { timeoutMs: 15_000 });
    await writeFile(join(path, 'file'), 'written', { flush: true }).finally(() => mounts.unmount({ path }));
  };
  await expect(using()).rejects.toThrow(DENIED);
});

it("keeps a node's key from administering Ceph, though not from the pool's images or the blocklist", async () => {
  const { configFile, secretDir } = harness.users.node.config;
  const login = ['--conf', configFile, '--id', 'node', '--key', await readFile(join(secretDir, 'userKey'), 'utf8')];
  const asNode = (line: string) => harness.lab.run([...line.split(' '), ...login], { timeout: 60_000 });
  for (const line of [
    'ceph auth get client.controller',
    'ceph osd pool create more 8',
    'ceph fs subvolume create cephfs more',
    'ceph tell mds.cephfs:0 client evict id=1',
    'rados -p cephfs.cephfs.meta -N hawser create more',
  ])
    await expect(asNode(line)).rejects.toHaveProperty('stderr', expect.stringMatching(DENIED));

  const { name } = await harness.create(QEMU);
  await asNode(`rbd rm ${name}`);
  await asNode('ceph osd blocklist add 127.0.0.1:0/7');
  expect(await blocklist()).toContain('127.0.0.1:0/7');
  await asNode('ceph osd blocklist rm 127.0.0.1:0/7');
  expect(await blocklist()).not.toContain('127.0.0.1:0/7');
});
