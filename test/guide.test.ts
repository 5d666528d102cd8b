// The code of the guide for authors that needs no lab. The suites `kit` and `appliance` run the rest.
import { mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { codeBlocks } from './code-blocks.js';
import { REPO } from './lab/labs.js';

const cwd = mkdtempSync(join(tmpdir(), 'guide-'));
symlinkSync(join(REPO, 'node_modules'), join(cwd, 'node_modules'));
afterAll(() => rmSync(cwd, { recursive: true }));

const moduleOf = (name: string) =>
  codeBlocks('writing-a-backend.md', 'js').find((code) => code.startsWith(`// ${name}\n`));

/** Starts an engine on the back end in that file, and returns what `expression` gives there. */
async function evaluate(file: string, source: string, expression: string) {
  writeFileSync(join(cwd, file), source);
  const program = `
    import { Diagnostics, VolumeManager, backgroundCall } from '@hawser/sdk';
    import { loadBackend, startEngine } from '@hawser/sdk/engine';
    const backend = await loadBackend('./${file}');
    const engine = await startEngine({ backend, dataDir: '${cwd}/${file}.data' });
    const call = backgroundCall(engine.log, AbortSignal.timeout(30_000));
    console.log(JSON.stringify(await ${expression}));
    await engine.stop();`;
  return JSON.parse((await execa('node', ['--input-type=module', '-e', program], { cwd })).stdout);
}

it.each([
  ['local', {}],
  ['zfs', { poolname: 'tank' }],
])('a subclass changes the %s back end', async (name, parameters) => {
  const source = moduleOf('one-pod.mjs').replace('backend-local', `backend-${name}`);
  const plan = `engine.resolve(VolumeManager).plan(backend.parameters.parse(${JSON.stringify(parameters)}))`;
  expect(await evaluate(`${name}.mjs`, source, plan)).toMatchObject({ kind: expect.any(String), pods: 'one' });
});

it('plain JavaScript is injected', async () => {
  const findings = await evaluate(
    'doctor.mjs',
    moduleOf('with-doctor.mjs'),
    'engine.resolve(Diagnostics).diagnose(call)',
  );
  expect(findings).toEqual([{ check: 'kernel', status: 'ok', detail: (await execa('uname', ['-r'])).stdout }]);
});

it.each(['module.exports', 'exports.default'])('CommonJS loads from %s', async (exported) => {
  const source = moduleOf('renamed.cjs').replace('module.exports', exported);
  expect(await evaluate(`${exported}.cjs`, source, 'backend.name')).toBe('scratch');
});

it('the chapter on remote storage quotes the example as it is', () => {
  const unindented = (code: string) => code.replace(/^ +/gm, '');
  const quotes = codeBlocks('remote-storage.md', 'ts').filter((code) => !code.startsWith('// src/'));
  expect(quotes).not.toEqual([]);
  for (const quote of quotes) {
    const [, file, code] = /^\/\/ From (\S+)\n(.*)/s.exec(quote);
    expect(unindented(readFileSync(join(REPO, 'examples/appliance', file), 'utf8'))).toContain(unindented(code));
  }
});
