import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import local from '@hawser/backend-local';
import { createLogger } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import { sleep } from '@hawser/sdk/util';
import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import { eventually } from '../../../test/lab/labs.js';
import { startFailover, startVolumeControllers } from '../../operator/src/index.js';

let dataDir, engine;
beforeEach(async () => {
  dataDir = mkdtempSync(join(tmpdir(), 'hawser-'));
  engine = await startEngine({ backend: local, dataDir, log: createLogger('silent') });
});
afterEach(async () => {
  await engine.stop();
  rmSync(dataDir, { recursive: true });
});

/** An API server that never answers. */
const client = {
  namespace: 'work',
  async *pages(_resource, _selector, signal) {
    yield await sleep(600_000, signal);
  },
};

it.each([
  [
    'failover',
    'watch',
    () => startFailover({ ...engine, scope: 'cluster', abilities: { fencing: 'client' } }, { client }),
  ],
  ['the volume controllers', 'lead', () => startVolumeControllers(engine, { client })],
])(
  'restarts %s after a failure, and shows it meanwhile',
  async (name, method, start) => {
    const broken = jest.spyOn(engine.store, method).mockRejectedValueOnce(new Error('A bug.'));
    const running = await start();
    await eventually(() => expect(engine.health().tasks).toEqual([{ name, problem: 'A bug.' }]), 30_000, 10);
    const before = broken.mock.calls.length;
    await eventually(() => expect(broken.mock.calls.length).toBeGreaterThan(before), 30_000, 10);
    await running.stop();
  },
  60_000,
);
