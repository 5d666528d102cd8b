import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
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

/** Writes to a new volume from a new node, and says whether its helper sent the text to Ceph as it is. */
async function sendsPlainText(parameters: Record<string, string>, cephFS = {}) {
  const { dir, users, start, create } = harness;
  const clustersFile = join(dir, `clusters-${++nodes}.json`);
  const monitors = [/\[.*\]/.exec(readFileSync(users.node.config.configFile, 'utf8').split('mon_host')[1])[0]];
  writeFileSync(clustersFile, JSON.stringify([{ clusterID: 'default', monitors, cephFS }]));
  const node = await start(`n${nodes}`, { clustersFile, secretDir: users.node.config.secretDir }, { role: 'node' });
  const volume = await mountOn(harness, node, await create(parameters));
  const trace = join(dir, `trace-${nodes}`);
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
  expect(await sendsPlainText(parameters, cephFS)).toBe(false);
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
