import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { serveFlex } from '@hawser/frontend-flex';
import { execa } from 'execa';
import { type Driver, startDriver } from '../driver.js';
import { checkFlexCalls, flexDriver } from '../flex-calls.js';
import { install, scratch } from '../labs.js';

const SIZE = 300 * 2 ** 20;
const run = ([program, ...args], options = {}) => execa(program, args, options);
const failure = (pattern) => ({ status: 'Failure', message: expect.stringMatching(pattern) });

let dir: string, hawser: Driver, flex: ReturnType<typeof flexDriver>;
const serve = async () => {
  hawser = await startDriver(dir, ['--flex-dir', join(dir, 'flex'), '--kubelet-dir', dir]);
};
const create = async (name, ...flags) =>
  (await hawser.json('volume', 'create', name, '--size', `${SIZE}`, ...flags)).handle;

beforeAll(async () => {
  await install('host');
  dir = scratch();
  // As kubelet does with its folder.
  await run(['mount', '--bind', '--make-shared', dir, dir]);
  flex = flexDriver(run, 'local', join(dir, 'flex'), dir);
  await serve();
});
afterAll(() => hawser.stop());

it('mounts, shares, grows and unmounts a local volume', async () => {
  await checkFlexCalls(flex, await create('a', '--parameter', 'fstype=xfs'), SIZE);
  expect((await hawser.json('volume', 'show', 'a')).holders).toEqual([]);
});

it.each([['attach', '{}', 'node'], ['getvolumename', '{}'], ['mountdevice'], ['']])(
  'does not support "%s"',
  async (...args) => {
    expect(await flex.call(...args)).toEqual({ status: 'Not supported' });
  },
);

it('passes any text on without interpreting it', async () => {
  const volumeId = `%s\\n '"$(touch ${dir}/ran)" é\n@file`;
  expect((await flex.mount('pod', { volumeId })).message).toContain(volumeId);
  expect(await flex.call('mount', flex.dirOf('pod'), '{')).toEqual(failure(/not a JSON object/));
});

it('answers init while the agent is dead, and has the next agent unmount by the path alone', async () => {
  await flex.mount('pod', { volumeId: await create('b') });
  await hawser.stop('KILL');
  expect(await flex.call('init')).toMatchObject({ status: 'Success' });
  expect(await flex.unmount('pod')).toEqual(failure(/is not running on this node/));
  await serve();
  expect(await flex.unmount('pod')).toEqual({ status: 'Success' });
  await hawser.json('volume', 'delete', 'b');
});

it('needs curl and nothing else, and says so', async () => {
  const bin = scratch();
  const bare = flexDriver(
    (command, options) => run(command, { ...options, env: { PATH: bin } }),
    'local',
    join(dir, 'flex'),
    dir,
  );
  expect(await bare.unmount('pod')).toEqual(failure(/needs curl/));
  symlinkSync('/usr/bin/curl', join(bin, 'curl'));
  expect(await bare.unmount('pod')).toEqual({ status: 'Success' });
});

it('gives up on an agent that is stuck', async () => {
  const flexDir = scratch();
  const engine = { name: 'stuck', mounts: { unmount: () => new Promise(() => undefined) } };
  const server = await serveFlex(engine, { flexDir, kubeletDir: dir, timeoutMs: 500 });
  const reply = await flexDriver(run, 'stuck', flexDir, dir).unmount('pod').finally(server.stop);
  expect(reply).toEqual(failure(/no answer within 1 s/));
});
