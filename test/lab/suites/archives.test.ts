// Export, import and rollback through the `hawser` command. The long test `transfer-commands` has the failures and the rest.
import { readdirSync, rmSync, statSync } from 'node:fs';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { contentsOf, createFilled, mounted, shell, succeed } from '../commands.js';
import { LAB_START_MS, install } from '../labs.js';
import { type Served, serve } from '../serve.js';

let driver: Served, contents: string;

beforeAll(async () => {
  await install('host');
  driver = await serve([]);
  contents = await createFilled(driver, 'demo');
}, LAB_START_MS);

afterAll(() => driver.stop());

it('exports to a private file that it does not overwrite, and imports that', async () => {
  await succeed(driver, 'hawser volume export demo --to demo.tar; hawser volume import from-file --from demo.tar');
  expect(await contentsOf(driver, 'from-file')).toBe(contents);
  expect(statSync(`${driver.dir}/demo.tar`).mode & 0o777).toBe(0o600);
  const again = await shell(driver, 'hawser volume export demo --to demo.tar');
  expect([again.exitCode, again.stderr]).toEqual([4, expect.stringContaining('--force')]);
  expect(readdirSync(driver.dir).filter((name) => name.startsWith('demo'))).toEqual(['demo.tar']);
});

it('exports a snapshot through a pipe, and rolls back to it', async () => {
  await driver.hawser('volume', 'snapshot', 'demo', 'monday');
  await mounted(driver, 'demo', async (path) => rmSync(`${path}/a`, { recursive: true }));
  await succeed(driver, 'hawser volume export --snapshot monday --to - | hawser volume import from-pipe --from -');
  expect(await contentsOf(driver, 'from-pipe')).toBe(contents);
  await driver.hawser('volume', 'rollback', 'demo', 'monday');
  expect(await contentsOf(driver, 'demo')).toBe(contents);
});
