import { mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { backgroundCall, createLogger } from '@hawser/sdk';
import { afterAll, expect, it } from '@jest/globals';
import { ProcessExecutor } from '../../sdk/src/host/executor.js';
import { runTool } from '../src/cluster/tools.js';

const folder = mkdtempSync(join(tmpdir(), 'hawser-tools-'));
const connection = { login: { user: 'hawser', key: 'secret', configFile: '/dev/null' } };
const call = backgroundCall(createLogger('silent'), new AbortController().signal);

afterAll(() => rmSync(folder, { recursive: true }));

/** Runs a script in place of `ceph`. */
function run(script: string, TMPDIR = folder) {
  const tool = join(folder, 'ceph');
  writeFileSync(tool, `#!/bin/sh\n${script}`, { mode: 0o755 });
  const executor = {
    run: (command, _call, options) => new ProcessExecutor().run(command, call, { ...options, env: { TMPDIR } }),
  };
  return runTool(executor, connection, [tool], call);
}

it('gives a tool its key in a regular file', async () => {
  expect(await run('test -f "$2" && cat "$2"')).toContain('key = "secret"');
});

it('leaves no key behind when the tool is killed', async () => {
  await expect(run('kill -KILL $$')).rejects.toThrow();
  expect(readdirSync(folder)).toEqual(['ceph']);
});

it('does not let a closed folder pass for a right that Ceph denies', async () => {
  await expect(run('true', '/sys')).rejects.toThrow(/exit code 1: No file can be made in \/sys\.$/);
});
