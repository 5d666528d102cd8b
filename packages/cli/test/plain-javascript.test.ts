import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, expect, it } from '@jest/globals';
import { execa } from 'execa';

const PACKAGES = fileURLToPath(new URL('../..', import.meta.url));
const cwd = mkdtempSync(join(tmpdir(), 'plain-'));
afterAll(() => rmSync(cwd, { recursive: true }));

it('takes a back end in CommonJS as tsc emits it, whose class lists what it needs', async () => {
  mkdirSync(join(cwd, 'node_modules'));
  symlinkSync(join(PACKAGES, '../node_modules/@hawser'), join(cwd, 'node_modules/@hawser'));
  const source = `
    Object.defineProperty(exports, '__esModule', { value: true });
    const { Machine, defineBackend } = require('@hawser/sdk');
    class Pool {
      static inject = [Machine];
      constructor(machine) { this.machine = machine; }
      async describe() { return { pools: [{ name: this.machine.node, size: 2, free: 1, health: 'healthy' }] }; }
    }
    exports.default = defineBackend({ ...require('@hawser/backend-local').default, name: 'acme', inventory: Pool });`;
  writeFileSync(join(cwd, 'acme.cjs'), source);
  const script = `
    import { NodeInventory } from '@hawser/sdk';
    import { loadBackend, startEngine } from '@hawser/sdk/engine';
    const engine = await startEngine({ backend: await loadBackend('./acme.cjs'), dataDir: 'data', node: 'here' });
    console.log((await engine.resolve(NodeInventory).describe()).pools[0].name);
    await engine.stop();`;
  expect((await execa('node', ['--input-type=module', '--eval', script], { cwd })).stdout).toBe('here');
});
