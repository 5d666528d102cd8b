import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import local from '@hawser/backend-local';
import { serveCsi } from '@hawser/frontend-csi';
import { createLogger } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import { execa } from 'execa';

const HAWSER = fileURLToPath(new URL('../bin/hawser.cjs', import.meta.url));
let folder;
beforeEach(() => void (folder = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'doctor-')))));
afterEach(() => fs.rmSync(folder, { recursive: true }));

const finding = (check, status, detail = /./) =>
  expect.objectContaining({ check, status, detail: expect.stringMatching(detail) });

async function doctor(...flags) {
  const where = ['--data-dir', join(folder, 'data'), '--endpoint', `unix://${folder}/csi.sock`];
  const { stdout, exitCode } = await execa('node', [HAWSER, 'doctor', '-o', 'json', ...where, ...flags], {
    reject: false,
  });
  const findings = JSON.parse(stdout);
  expect(findings.filter(({ status, remedy }) => status !== 'ok' && !remedy)).toEqual([]);
  return { findings, exitCode };
}

it('fails where nothing is served, and makes no file', async () => {
  const { findings, exitCode } = await doctor('--flex-dir', join(folder, 'flex'));
  expect(findings).toEqual(
    expect.arrayContaining([
      finding('driver', 'failure', /No Hawser answers/),
      finding('Flex driver', 'failure'),
      expect.objectContaining({ check: 'folder for volumes' }),
    ]),
  );
  expect([exitCode, fs.readdirSync(folder)]).toEqual([1, []]);
});

it('finds an open socket, a kubelet that has not registered it, and a volume without its data', async () => {
  const engine = await startEngine({ backend: local, dataDir: join(folder, 'data'), log: createLogger('silent') });
  const csi = await serveCsi(engine, { endpoint: `unix://${folder}/csi.sock`, kubeletDir: folder });
  try {
    await engine.controller.createVolume({ name: 'lost', usages: [{ mode: 'ReadWriteOnce' }] });
    fs.rmSync(join(folder, 'data/backends/local/volumes/lost/data'));
    fs.chmodSync(join(folder, 'csi.sock'), 0o666);
    expect((await doctor()).findings).toEqual(
      expect.arrayContaining([
        finding('driver', 'failure', /Other users/),
        finding('registration with kubelet', 'failure'),
        finding('volumes', 'warning', /^lost: .*missing/),
        finding('store', 'ok'),
        finding('operations', 'ok'),
      ]),
    );
  } finally {
    await Promise.all([csi.stop(), engine.stop()]);
  }
});

it('fails for a dead volume, a failing task, an unwritable state and a failed pool, and tells of space being freed', async () => {
  const engine = await startEngine({ backend: local, dataDir: join(folder, 'data'), log: createLogger('silent') });
  const csi = await serveCsi(engine, { endpoint: `unix://${folder}/csi.sock` });
  try {
    const checks = ['state file', 'background tasks', 'attached volumes', 'pools'];
    const judged = async () =>
      (await doctor()).findings.filter(({ check }) => [...checks, 'space being freed'].includes(check));
    const pool = { name: 'p', size: 10, free: 9, health: 'healthy' };
    const nodes = jest.spyOn(engine.nodes, 'list').mockResolvedValue([{ name: 'n1', pools: [pool] }]);
    expect(await judged()).toEqual(checks.map((check) => finding(check, 'ok')));

    nodes.mockResolvedValue([
      { name: 'n1', pools: [{ ...pool, health: 'failed', freeing: { count: 2, bytes: 2 ** 30 } }] },
    ]);
    jest.spyOn(engine, 'health').mockReturnValue({
      state: 'Read-only.',
      tasks: [{ name: 'failover', problem: 'A bug.' }],
      volumes: [{ handle: 'sound' }, { handle: 'h', problem: 'Dead.' }],
    });
    expect(await judged()).toEqual([
      finding('state file', 'failure', /Read-only/),
      finding('background tasks', 'failure', /failover.*A bug/),
      finding('attached volumes', 'failure', /^h: Dead/),
      finding('pools', 'failure', /is failed/),
      finding('space being freed', 'warning', /2 deleted .*1Gi/),
    ]);
  } finally {
    await Promise.all([csi.stop(), engine.stop()]);
  }
}, 60_000);
