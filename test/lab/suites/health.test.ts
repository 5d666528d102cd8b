import { mkdirSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { Mode, connect } from '@hawser/frontend-csi/client';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { type Driver, startDriver } from '../driver.js';
import { LAB_START_MS, eventually, install, scratch } from '../labs.js';

// What a running driver shows of real faults, wherever a person or a program would look.

const [dir, kubelet] = [scratch(), scratch()];
const data = join(dir, 'data');
const volumeCapability = { mount: {}, accessMode: { mode: Mode.SINGLE_NODE_MULTI_WRITER } };
let driver: Driver, client: ReturnType<typeof connect>, port: string;

const page = async (path: string) => {
  const response = await fetch(`http://127.0.0.1:${port}${path}`);
  return { status: response.status, text: await response.text() };
};
const failedChecks = async () => {
  const findings = JSON.parse((await driver.hawser('doctor', '--data-dir', data, '-o', 'json')).stdout);
  return findings.filter(({ status }) => status === 'failure').map(({ check }) => check);
};
const create = async (name: string) => (await driver.json('volume', 'create', name, '--size', '32Mi')).handle;

/** Has the ext4 at this path meet an error, after which it takes no writes. */
async function breakFilesystem(path: string) {
  await execa('mount', ['-o', 'remount,errors=remount-ro', path]);
  const device = basename((await execa('findmnt', ['-no', 'SOURCE', path])).stdout);
  writeFileSync(`/sys/fs/ext4/${device}/trigger_fs_error`, 'a test');
}

beforeAll(async () => {
  await install('host');
  mkdirSync(data);
  await execa('mkfs.ext4', ['-q', `${data}.img`, '256M']);
  await execa('mount', ['-o', 'loop', `${data}.img`, data]);
  await execa('mount', ['--bind', '--make-shared', kubelet, kubelet]);
  driver = await startDriver(dir, ['--metrics-address', '127.0.0.1:0', '--kubelet-dir', kubelet]);
  client = connect(driver.endpoint);
  port = await eventually(() => /"port":(\d+)/.exec(driver.output.stderr)![1]);
}, LAB_START_MS);

afterAll(async () => {
  client?.close();
  await driver?.stop();
});

it('refuses to stage where kubelet would not see the mount', async () => {
  const volumeId = await create('unseen');
  const stagingTargetPath = join(dir, 'snap/kubelet/globalmount');
  await expect(client.node.nodeStageVolume({ volumeId, stagingTargetPath, volumeCapability })).rejects.toThrow(
    /kubelet/,
  );
  expect((await driver.json('volume', 'show', 'unseen')).holders).toEqual([]);
});

it('shows a stopped filesystem in CSI, the listing, the doctor and a metric, and stays ready', async () => {
  const volumeId = await create('stopped');
  const [stagingTargetPath, targetPath] = [join(kubelet, 'stage'), join(kubelet, 'pod')];
  const gauge = `hawser_volume_abnormal{volume="${volumeId}",backend="local"}`;
  await client.node.nodeStageVolume({ volumeId, stagingTargetPath, volumeCapability });
  await client.node.nodePublishVolume({ volumeId, stagingTargetPath, targetPath, volumeCapability });
  await eventually(async () => expect((await page('/metrics')).text).toContain(`${gauge} 0`));

  await breakFilesystem(stagingTargetPath);
  await eventually(async () => expect((await page('/metrics')).text).toContain(`${gauge} 1`));
  await eventually(async () => expect((await driver.hawser('volume', 'list')).stdout).toMatch(/stopped .* abnormal/));
  const abnormal = { volumeCondition: { abnormal: true } };
  expect(await client.node.nodeGetVolumeStats({ volumeId, volumePath: targetPath })).toMatchObject(abnormal);
  expect((await client.controller.controllerGetVolume({ volumeId })).status).toMatchObject(abnormal);
  expect(await failedChecks()).toContain('attached volumes');
  expect((await page('/readyz')).status).toBe(200);

  await client.node.nodeUnpublishVolume({ volumeId, targetPath });
  await client.node.nodeUnstageVolume({ volumeId, stagingTargetPath });
  await eventually(async () => expect((await page('/metrics')).text).not.toContain(gauge));
});

it('is not ready once its data disk has failed, says why, and stays up', async () => {
  await breakFilesystem(data);
  await eventually(async () =>
    expect((await page('/metrics')).text).toContain('hawser_state_writable{backend="local"} 0'),
  );
  expect([(await page('/readyz')).status, (await page('/livez')).status]).toEqual([503, 200]);
  expect(await client.identity.probe()).toEqual({ ready: false });
  expect(await failedChecks()).toContain('state file');
});
