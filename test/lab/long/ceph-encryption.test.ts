import { once } from 'node:events';
import { appendFileSync, readFileSync, writeFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { LAB_START_MS } from '../labs.js';
import { type Harness, startHarness } from '../suites/ceph/harness.js';
import { FUSE, QEMU, mountOn } from '../suites/ceph/mounted.js';

const TEXT = 'plain-to-see';

let harness: Harness;
let nodes = 0;

beforeAll(async () => void (harness = await startHarness()), LAB_START_MS);
afterAll(() => harness?.stop());

const startNode = (config: object) => harness.start(`n${++nodes}`, config, { role: 'node' });

/** A node that finds the cluster in a list, with these settings for CephFS. */
function listedNode(cephFS = {}) {
  const { configFile, secretDir } = harness.users.node.config;
  const clustersFile = join(harness.dir, `clusters-${nodes}.json`);
  const monitors = [/mon_host = (.*)/.exec(readFileSync(configFile, 'utf8'))[1]];
  writeFileSync(clustersFile, JSON.stringify([{ clusterID: 'default', monitors, cephFS }]));
  return startNode({ clustersFile, secretDir });
}

/** Writes to a new volume, and says whether its helper sent the text to Ceph as it is. */
async function sendsPlainText(parameters: Record<string, string>, node = listedNode()) {
  const volume = await mountOn(harness, await node, await harness.create(parameters));
  const trace = join(harness.dir, `trace-${volume.name}`);
  const strace = execa('strace', ['-f', `-p${volume.pid}`, '-etrace=sendmsg', '-s8192', `-o${trace}`], {
    reject: false,
  });
  try {
    await once(strace.stderr, 'data');
    await writeFile(join(volume.path, 'file'), TEXT.repeat(100), { flush: true });
  } finally {
    strace.kill();
    await strace;
    await volume.unmount();
  }
  expect(readFileSync(trace, 'utf8')).toContain('sendmsg(');
  return readFileSync(trace, 'utf8').includes(TEXT);
}

it.each([QEMU, FUSE])('sends plain text unless it is told otherwise, with %j', async (parameters) => {
  expect(await sendsPlainText(parameters)).toBe(true);
});

it.each([
  [{ ...QEMU, mapOptions: 'krbd:ms_mode=secure' }, {}],
  [{ ...FUSE, kernelMountOptions: 'ms_mode=prefer-secure' }, {}],
  [{ ...FUSE, kernelMountOptions: 'ms_mode=crc' }, { kernelMountOptions: 'recover_session=clean,ms_mode=secure' }],
])("encrypts where only the kernel's client is told to, with %j in a cluster with %j", async (parameters, cephFS) => {
  expect(await sendsPlainText(parameters, listedNode(cephFS))).toBe(false);
});

it.each([
  ['ceph config set client', 'ceph config rm client'],
  ['rbd config pool set rbd', 'rbd config pool remove rbd'],
])('encrypts after `%s rbd_default_map_options`', async (set, remove) => {
  await harness.sh(`${set} rbd_default_map_options ms_mode=secure`);
  try {
    expect(await sendsPlainText(QEMU)).toBe(false);
  } finally {
    await harness.sh(`${remove} rbd_default_map_options`);
  }
});

it("encrypts when a pool's other map options hide the clients'", async () => {
  await harness.sh('ceph config set client rbd_default_map_options ms_mode=secure');
  await harness.sh('rbd config pool set rbd rbd_default_map_options queue_depth=128');
  try {
    expect(await sendsPlainText(QEMU)).toBe(false);
  } finally {
    await harness.sh('ceph config rm client rbd_default_map_options');
    await harness.sh('rbd config pool remove rbd rbd_default_map_options');
  }
});

it('encrypts after an edit of the ceph.conf, with no restart', async () => {
  const { config } = harness.users.node;
  const node = startNode(config);
  expect(await sendsPlainText(QEMU, node)).toBe(true);
  appendFileSync(config.configFile, 'rbd_default_map_options = "ms_mode=secure"\n');
  expect(await sendsPlainText(QEMU, node)).toBe(false);
});
