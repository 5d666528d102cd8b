import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createLogger } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import local from '../src/index.js';

export const MIB = 2 ** 20;

/** An engine on the local back end, with short ways to say what the tests do most. */
export async function startLocal(dataDir = mkdtempSync(join(tmpdir(), 'hawser-local-')), replacements = []) {
  const engine = await startEngine({ backend: local, dataDir, node: 'n1', log: createLogger('silent'), replacements });
  const root = join(dataDir, 'backends/local');
  return {
    engine,
    dataDir,
    root,
    controller: engine.controller,
    data: (name) => join(root, 'volumes', name, 'data'),
    create: (name, type, { size = 16 * MIB, usage = {}, ...rest } = {}) =>
      engine.controller.createVolume({
        name,
        size: { required: size },
        parameters: { type },
        usages: [{ mode: 'ReadWriteOnce', ...usage }],
        ...rest,
      }),
    async remove() {
      await engine.stop();
      rmSync(dataDir, { recursive: true });
    },
  };
}
