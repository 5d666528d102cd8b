import { mkdirSync, mkdtempSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Server, ServerCredentials } from '@grpc/grpc-js';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { type Driver, startDriver } from '../../../test/lab/driver.js';
import { REPO, eventually } from '../../../test/lab/labs.js';

/** The local back end, with a copy that stays a quarter done until it is stopped. */
const SLOW_BACKEND = `
  import local from '@hawser/backend-local';
  import { defineBackend } from '@hawser/sdk';
  import { sleep } from '@hawser/sdk/util';
  class SlowCopies extends local.cloning {
    clone(origin, spec, call) {
      return this.volumes.make(spec, call, async () => {
        call.progress(spec.size / 4, spec.size);
        await sleep(600_000, call.signal);
      });
    }
  }
  export default defineBackend({ ...local, cloning: SlowCopies });`;

const dir = mkdtempSync(join(tmpdir(), 'hawser-job-'));
let driver: Driver;

beforeAll(async () => {
  mkdirSync(join(dir, 'node_modules'));
  symlinkSync(join(REPO, 'node_modules/@hawser'), join(dir, 'node_modules/@hawser'));
  writeFileSync(join(dir, 'slow.mjs'), SLOW_BACKEND);
  driver = await startDriver(dir, ['--backend', join(dir, 'slow.mjs'), '--node-id', 'here']);
});

afterAll(async () => {
  await driver.stop();
  rmSync(dir, { recursive: true });
});

it('shows a slow clone with its progress, and cancels it so that no volume is left', async () => {
  expect((await driver.hawser('job', 'list')).stdout).toBe('There are no jobs.');
  await driver.json('volume', 'create', 'origin', '--size', '8Mi');
  const cloning = driver.hawser('volume', 'clone', 'origin', 'copy');
  let jobs;
  await eventually(async () => {
    jobs = await driver.json('job', 'list');
    expect(jobs).toMatchObject([{ kind: 'clone', subject: 'copy', doneBytes: 2 * 2 ** 20, totalBytes: 8 * 2 ** 20 }]);
  }, 30_000);
  const [{ id }] = jobs;
  expect((await driver.hawser('job', 'list')).stdout).toMatch(
    new RegExp(`^ID +KIND.*\\n${id} +clone +copy +here +running +25% of 8Mi +\\d{4}-`),
  );
  expect((await driver.hawser('job', 'show', id)).stdout).toMatch(/State: +running\nProgress: +25% of 8Mi/);
  expect(await driver.json('job', 'show', id)).toEqual(jobs[0]);

  expect(await driver.json('job', 'cancel', id)).toEqual({ id });
  expect(await cloning).toMatchObject({ exitCode: 4, stderr: expect.stringContaining('(clone copy) was cancelled') });
  await eventually(async () => expect(await driver.json('job', 'list')).toEqual([]), 30_000);
  expect(await driver.json('volume', 'list')).toMatchObject([{ name: 'origin' }]);
  expect(readdirSync(join(dir, 'data/backends/local/volumes'))).toEqual(['origin']);
});

it.each([
  [['show', '0123456789ab'], 3, 'There is no job 0123456789ab'],
  [['cancel', 'typo'], 3, 'There is no job typo'],
  [['cancel', ''], 2, 'It is empty'],
])('fails job %j with its exit code and its cause', async (args, exitCode, cause) => {
  expect(await driver.hawser('job', ...args)).toMatchObject({ exitCode, stderr: expect.stringContaining(cause) });
});

it('says that a driver without these calls is too old', async () => {
  const endpoint = `unix://${dir}/old.sock`;
  const server = new Server();
  await new Promise((resolve) => server.bindAsync(endpoint, ServerCredentials.createInsecure(), resolve));
  const result = await driver.hawser('job', 'list', '--endpoint', endpoint);
  server.forceShutdown();
  expect(result).toMatchObject({ exitCode: 2, stderr: expect.stringContaining('older Hawser') });
});
