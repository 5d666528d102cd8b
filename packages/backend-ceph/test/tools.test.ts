import { readFileSync, readlinkSync } from 'node:fs';
import { backgroundCall, createLogger } from '@hawser/sdk';
import { expect, it } from '@jest/globals';
import { execa } from 'execa';
import { runTool } from '../src/cluster/tools.js';

it('gives a tool the key in a file that has no name, so that a kill leaves none behind', async () => {
  let config: string;
  const executor = {
    run(command: string[]) {
      config = command[command.indexOf('--conf') + 1];
      expect(readlinkSync(config)).toMatch(/ \(deleted\)$/);
      return execa('cat', [config]);
    },
  };
  const connection = { login: { user: 'hawser', key: 'secret', configFile: '/dev/null' } };
  const call = backgroundCall(createLogger('silent'), new AbortController().signal);

  expect(await runTool(executor, connection, ['ceph', 'status'], call)).toContain('key = "secret"');
  expect(() => readFileSync(config)).toThrow(/ENOENT/);
});
