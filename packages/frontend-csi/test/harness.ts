import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import local from '@hawser/backend-local';
import { createLogger } from '@hawser/sdk';
import { type Engine, type EngineOptions, startEngine } from '@hawser/sdk/engine';
import { afterEach } from '@jest/globals';
import { Mode, Status, connect } from '../src/client/index.js';
import { serveCsi } from '../src/index.js';

export const MOUNT = { mount: {}, accessMode: { mode: Mode.SINGLE_NODE_MULTI_WRITER } };

const cleanups: (() => unknown)[] = [];

afterEach(async () => {
  for (const step of cleanups.splice(0).reverse()) await step();
});

export const onCleanup = (step: () => unknown) => cleanups.push(step);

/** The local back end behind a CSI socket. */
export async function startCsi(options: Partial<EngineOptions> = {}, { forKubelet = true } = {}) {
  const dir = mkdtempSync(join(tmpdir(), 'hawser-'));
  onCleanup(() => rmSync(dir, { recursive: true }));
  const engine: Engine = await startEngine({
    backend: local,
    dataDir: dir,
    node: 'here',
    log: createLogger('silent'),
    ...options,
  });
  onCleanup(() => engine.stop(0));
  const path = join(dir, 'csi.sock');
  const server = await serveCsi(engine, {
    endpoint: `unix://${path}`,
    kubeletDir: forKubelet ? join(dir, 'kubelet') : undefined,
  });
  onCleanup(() => server.stop());
  const client = connect(path);
  onCleanup(() => client.close());
  const create = async (name: string, more = {}) => {
    const request = { name, capacityRange: { requiredBytes: '1048576' }, volumeCapabilities: [MOUNT], ...more };
    return (await client.controller.createVolume(request)).volume?.volumeId;
  };
  return { ...client, create, dir, engine, path, server };
}

/** The status of a call, such as "NOT_FOUND: Volume x does not exist." */
export const outcome = (call: Promise<unknown>) =>
  call.then(
    () => 'OK',
    ({ code, details }) => `${Status[code]}: ${details}`,
  );
