import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from '@jest/globals';
import { backgroundCall, createLogger } from '@hawser/sdk';
import { execa } from 'execa';
import { ProcessExecutor } from '../../../packages/sdk/src/host/executor.js';
import { LockedTemporaryMounts } from '../../../packages/sdk/src/host/temporary-mounts.js';
import { REPO, scratch } from '../labs.js';

const TMPFS = { type: 'tmpfs', from: 'temporary' };
const callWith = (signal = new AbortController().signal) => backgroundCall(createLogger('silent'), signal);

function setUp() {
  const dataDir = scratch();
  const path = join(dataDir, 'engine/local');
  const executor = new ProcessExecutor();
  return {
    dataDir,
    executor,
    mounts: new LockedTemporaryMounts({ path }, executor),
    left: () => ({
      mounts: readFileSync('/proc/self/mountinfo', 'utf8').split(path).length - 1,
      files: readdirSync(join(path, 'temporary')).length,
    }),
  };
}

it('unmounts after work that succeeds, fails or is aborted, and after a mount that fails', async () => {
  const { mounts, executor, left } = setUp();
  expect(await mounts.use(TMPFS, callWith(), async () => left().mounts)).toBe(1);
  await expect(mounts.use(TMPFS, callWith(), () => Promise.reject(new Error('work')))).rejects.toThrow('work');
  await expect(mounts.use({ ...TMPFS, options: ['wrong'] }, callWith(), async () => {})).rejects.toThrow('mount');
  const controller = new AbortController();
  const call = callWith(controller.signal);
  const aborted = mounts.use(TMPFS, call, (path) => {
    const running = executor.run(['env', '--chdir', path, 'sleep', '600'], call);
    controller.abort(new Error('given up'));
    return running;
  });
  await expect(aborted).rejects.toThrow('given up');
  expect(left()).toEqual({ mounts: 0, files: 0 });
});

it("leaves another process's mount alone, until that process is killed", async () => {
  const { mounts, dataDir, left } = setUp();
  const program = `
    import backend from '@hawser/backend-local';
    import { TemporaryMounts, backgroundCall, createLogger } from '@hawser/sdk';
    import { startEngine } from '@hawser/sdk/engine';
    const log = createLogger('silent');
    const engine = await startEngine({ backend, log, dataDir: process.argv[1] });
    await engine.resolve(TemporaryMounts).use(${JSON.stringify(TMPFS)}, backgroundCall(log, new AbortController().signal), () => {
      console.log('mounted');
      return new Promise((resolve) => process.stdin.on('end', resolve).resume());
    });`;
  const child = execa('node', ['--input-type=module', '-e', program, dataDir], { cwd: REPO, reject: false });
  await Promise.race([child, new Promise((resolve) => child.stdout.once('data', resolve))]);
  await mounts.sweep(callWith());
  expect(left()).toEqual({ mounts: 1, files: 2 });
  child.kill('SIGKILL');
  await child;
  await mounts.sweep(callWith());
  expect(left()).toEqual({ mounts: 0, files: 0 });
});
