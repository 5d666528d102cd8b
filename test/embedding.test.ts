import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Mode, Status, connect } from '@hawser/frontend-csi/client';
import { afterAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { codeBlocks } from './code-blocks.js';
import { REPO, eventually } from './lab/labs.js';

const MIB = 2 ** 20;
const [serving, quota, replacing] = codeBlocks('embedding.md', 'js');
const root = mkdtempSync(join(tmpdir(), 'embedding-'));
afterAll(() => rmSync(root, { recursive: true }));

const lineCount = (code) => code.trim().split('\n').length;
const run = (code, ...args) => execa('node', ['--input-type=module', '-', ...args], { input: code, cwd: REPO });

/** Runs `test` against a program of the manual, which must then stop cleanly on the signal. */
async function withProgram(code, args, signal, test) {
  const dataDir = mkdtempSync(join(root, 'driver-'));
  const program = run(code, dataDir, ...args);
  let log = '';
  program.stderr.on('data', (chunk) => (log += chunk));
  const client = connect(`unix://${dataDir}/csi.sock`);
  const create = (name, mib, volumeContentSource = undefined) =>
    client.controller.createVolume({
      name,
      capacityRange: { requiredBytes: String(mib * MIB) },
      volumeCapabilities: [{ mount: {}, accessMode: { mode: Mode.SINGLE_NODE_WRITER } }],
      volumeContentSource,
    });
  try {
    await eventually(() => client.identity.probe(), 30_000, 50);
    await test({ controller: client.controller, create, log: () => log });
  } finally {
    client.close();
    program.kill(signal);
    expect((await program).exitCode).toBe(0);
  }
  expect(existsSync(join(dataDir, 'csi.sock'))).toBe(false);
}

it('ten lines serve CSI, metrics and probes, and stop cleanly', async () => {
  expect(lineCount(serving)).toBeLessThanOrEqual(10);
  await withProgram(serving, ['127.0.0.1:0'], 'SIGTERM', async ({ create, log }) => {
    await eventually(() => expect(log()).toContain('Serving metrics.'), 30_000, 50);
    const port = /"port":(\d+)/.exec(log())[1];
    const page = (path) => fetch(`http://127.0.0.1:${port}${path}`).then(async (r) => `${r.status} ${await r.text()}`);
    await create('embedded', 1);
    expect(await page('/metrics')).toMatch(/^hawser_operations_total{operation="createVolume",outcome="OK".* 1$/m);
    expect([await page('/livez'), await page('/readyz')]).toEqual(['200 ok\n', '200 ok\n']);
  });
});

const OVER_QUOTA = { code: Status.RESOURCE_EXHAUSTED, details: expect.stringContaining('exceed the quota') };

it('twenty lines refuse a create, a clone and a restore past the quota, and let retries through', async () => {
  expect(lineCount(quota)).toBeLessThanOrEqual(20);
  await withProgram(quota, [], 'SIGINT', async ({ controller, create }) => {
    const { volumeId } = (await create('origin', 8)).volume;
    const { snapshotId } = (await controller.createSnapshot({ name: 'early', sourceVolumeId: volumeId })).snapshot;
    const sources = Object.entries({
      empty: undefined,
      clone: { volume: { volumeId } },
      restore: { snapshot: { snapshotId } },
    });
    for (const [name, source] of sources) await create(name, 8, source);
    const filler = await create('filler', 1024 - 4 * 8);

    for (const [name, source] of sources) {
      await expect(create(`another-${name}`, 8, source)).rejects.toMatchObject(OVER_QUOTA);
      await create(name, 8, source);
    }
    expect((await controller.listVolumes()).entries).toHaveLength(5);
    await controller.deleteVolume({ volumeId: filler.volume.volumeId });
    for (const [name, source] of sources) await create(`another-${name}`, 8, source);
  });
});

it('the quota holds under concurrent creates', async () => {
  await withProgram(quota, [], 'SIGTERM', async ({ controller, create }) => {
    const results = await Promise.allSettled(Array.from({ length: 16 }, (_, index) => create(`v${index}`, 256)));
    expect(results.flatMap(({ reason }) => reason ?? [])).toMatchObject(Array(12).fill(OVER_QUOTA));
    expect((await controller.listVolumes()).entries).toHaveLength(4);
  });
});

// ZFS has one class for its inventory and its capacity.
it.each(['local', 'zfs'])('a program replaces a contract of the %s back end', async (name) => {
  const program = replacing.replace('backend-local', `backend-${name}`);
  expect((await run(program, join(root, `replaced-${name}`))).stdout).toBe('rationed');
});
