import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { startDriver } from '../../../test/lab/driver.js';
import { HAWSER, eventually } from '../../../test/lab/labs.js';

const root = mkdtempSync(join(tmpdir(), 'hawser-'));
const folder = () => mkdtempSync(join(root, 'serve-'));
afterAll(() => rmSync(root, { recursive: true }));

const serve = (dir: string, ...args: string[]) =>
  execa(process.execPath, [HAWSER, 'serve', ...args], {
    env: { HAWSER_DATA_DIR: join(dir, 'data'), HAWSER_ENDPOINT: `unix://${dir}/csi.sock` },
    reject: false,
  });

it.each([
  [['--backend', 'acme'], /back end acme is not installed/],
  [['--set', 'colour=red'], /"colour" is unknown/],
  [['--store', 'redis'], /"redis" is not a store/],
  [['--data-dir', ''], /--data-dir.*It is empty/],
  [['--kubelet-dir', ''], /--kubelet-dir.*It is empty/],
  [['--node-id', ' '], /--node-id.*It is empty/],
  [['--data-dir', '$HOME/hawser'], /not filled in/],
  [['--etcd-ca-file', 'ca.pem'], /--etcd-ca-file is given, but the store is not etcd/],
  [['--endpoint', 'localhost:1'], /not the address of a unix socket/],
])('refuses %j in one line', async (args, cause) => {
  const { exitCode, stderr } = await serve(folder(), ...args);
  expect(stderr).toMatch(cause);
  expect(stderr).toMatch(/^hawser: .*$/);
  expect(exitCode).toBe(2);
});

it('says what to try, keeps a second Hawser out, and takes over from a killed one', async () => {
  const dir = folder();
  const first = await startDriver(dir);
  expect(first.output.stdout).toContain(`export HAWSER_ENDPOINT=${first.endpoint}`);
  await first.json('volume', 'create', 'kept', '--size', '1Mi');
  const rivals = await Promise.all([serve(dir), serve(folder(), '--endpoint', first.endpoint)]);
  expect(rivals).toMatchObject([
    { exitCode: 4, stderr: expect.stringContaining('Another Hawser is using') },
    { exitCode: 4, stderr: expect.stringContaining('Another process is listening') },
  ]);
  await first.stop('KILL');

  const second = await startDriver(dir);
  expect(await second.json('volume', 'list')).toMatchObject([{ name: 'kept' }]);
  expect(await second.stop()).toBe(0);
  expect(existsSync(join(dir, 'csi.sock'))).toBe(false);
});

it.each([
  ['TERM', 0],
  ['USR2', 1],
])('works with many threads of the pool stuck, and on SIG%s still ends with %i', async (signal, exitCode) => {
  const dir = folder();
  const [fifo, preload] = [join(dir, 'fifo'), join(dir, 'stick.cjs')];
  await execa('mkfifo', [fifo]);
  const stick = `for (let i = 0; i < 32; i++) require('fs').open(${JSON.stringify(fifo)}, () => {}); console.log('stuck')`;
  writeFileSync(
    preload,
    `setImmediate(() => { ${stick} }); process.on('SIGUSR2', () => { throw new Error('A bug.') })`,
  );
  const driver = await startDriver(dir, [], ['env', `NODE_OPTIONS=--require ${preload}`]);
  await eventually(() => expect(driver.output.stdout).toContain('stuck'));
  expect(await driver.stop(signal)).toBe(exitCode);
});

it('outlives a rejection that nothing waits for, and logs an option that has no effect', async () => {
  const dir = folder();
  const preload = join(dir, 'reject.cjs');
  writeFileSync(preload, "process.on('SIGUSR2', () => Promise.reject(new Error('A late bug.')))");
  const driver = await startDriver(dir, ['--failover-grace', '20'], ['env', `NODE_OPTIONS=--require ${preload}`]);
  process.kill(Number(driver.output.stdout.split('\n')[0]), 'SIGUSR2');
  await eventually(() => expect(driver.output.stderr).toContain('A late bug.'));
  expect(await driver.json('volume', 'list')).toEqual([]);
  expect(driver.output.stderr).toContain('--failover-grace has no effect without --store kubernetes.');
  expect(await driver.stop()).toBe(0);
});

it('takes ~ for the home folder, unless an earlier release has made a folder of that name', async () => {
  const [home, cwd] = [folder(), folder()];
  const dataDirOf = async () => {
    const env = { HOME: home, HAWSER_DATA_DIR: '~/hawser', HAWSER_ENDPOINT: `unix://${cwd}/csi.sock` };
    const server = execa(process.execPath, [HAWSER, 'serve'], { cwd, env });
    server.stdout.once('data', () => server.kill());
    return /its data in (.*)\./.exec((await server).stdout)[1];
  };
  expect([await dataDirOf(), existsSync(join(cwd, '~'))]).toEqual([join(home, 'hawser'), false]);
  mkdirSync(join(cwd, '~/hawser'), { recursive: true });
  expect([await dataDirOf(), existsSync(join(cwd, '~/hawser/engine'))]).toEqual(['~/hawser', true]);
}, 60_000);

it('serves with no configuration and no root, and says that it cannot mount', async () => {
  const home = folder();
  const preload = join(home, 'unprivileged.cjs');
  writeFileSync(preload, 'process.geteuid = () => 1000;');
  mkdirSync(join(home, 'mnt'));
  const env = { HOME: home, XDG_STATE_HOME: '', NODE_OPTIONS: `--require ${preload}` };
  const hawser = (...args: string[]) => execa(process.execPath, [HAWSER, ...args], { env, reject: false });
  const server = hawser('serve');
  try {
    await eventually(() => expect(existsSync(join(home, '.local/state/hawser/csi.sock'))).toBe(true), 30_000, 20);
    expect(await hawser('volume', 'create', 'demo', '--size', '1Mi')).toMatchObject({ exitCode: 0 });
    const refused = { exitCode: 6, stderr: expect.stringContaining('not running as root') };
    expect(await hawser('volume', 'mount', 'demo', join(home, 'mnt'))).toMatchObject(refused);
  } finally {
    server.kill();
  }
  expect((await server).stdout).toContain('everything works but mounting');
});
