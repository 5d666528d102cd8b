import { existsSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Mode, connect } from '@hawser/frontend-csi/client';
import { afterAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { codeBlocks } from './code-blocks.js';
import { REPO, eventually } from './lab/labs.js';

const [serving, replacing] = codeBlocks('embedding.md', 'js');
const root = mkdtempSync(join(tmpdir(), 'embedding-'));
afterAll(() => rmSync(root, { recursive: true }));

const run = (code, folder) => execa('node', ['--input-type=module', '-', folder], { input: code, cwd: REPO });

it('a dozen lines serve CSI and Flex, and stop cleanly', async () => {
  expect(serving.trim().split('\n').length).toBeLessThanOrEqual(12);
  const program = run(serving, root);
  let printed = '';
  program.stdout.on('data', (chunk) => (printed += chunk));
  const client = connect(`unix://${root}/csi.sock`);
  const volumeCapabilities = [{ mount: {}, accessMode: { mode: Mode.SINGLE_NODE_WRITER } }];
  try {
    // The socket answers a moment before the program's last lines have run.
    await eventually(async () => {
      await client.controller.createVolume({ name: 'embedded', volumeCapabilities });
      expect(printed).toContain('createVolume OK');
    }, 30_000);
    expect(readdirSync(join(root, 'flex'))).toContain('hawser.dev~local');
  } finally {
    client.close();
    program.kill();
    expect((await program).exitCode).toBe(0);
  }
  expect(existsSync(join(root, 'csi.sock'))).toBe(false);
});

it('a program replaces a class of the back end', async () => {
  expect((await run(replacing, join(root, 'replaced'))).stdout).toBe('rationed');
});
