import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import local from '@hawser/backend-local';
import { createLogger } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import { describeStore } from './store-contract.js';

describeStore('the embedded store', async () => {
  const dataDir = mkdtempSync(join(tmpdir(), 'hawser-store-'));
  const engine = await startEngine({ backend: local, dataDir, role: 'controller', log: createLogger('silent') });
  return {
    stores: [engine.store, engine.store],
    close: () => engine.stop().then(() => rmSync(dataDir, { recursive: true })),
  };
});
