// The commands that carry a volume's data: their failures, restic, another back end, and moves between two nodes.
import { mkdirSync, readFileSync, readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { contentsOf, createFilled, mounted, shell, succeed } from '../commands.js';
import { startEtcd } from '../etcd.js';
import { LAB_START_MS, REPO, eventually, install, scratch } from '../labs.js';
import { type Served, serve } from '../serve.js';

let etcd, a: Served, b: Served, contents: string;

function joinCluster(node: string, ...more: string[]) {
  const { endpoints, tls } = etcd;
  const files = ['--etcd-ca-file', tls.caFile, '--etcd-cert-file', tls.certFile, '--etcd-key-file', tls.keyFile];
  const store = ['--store', `etcd://${endpoints.join()}`, ...files];
  return serve([...store, '--node-id', node, '--transfer-address', '127.0.0.1', ...more]);
}

beforeAll(async () => {
  await install('host', 'restic');
  etcd = await startEtcd();
  [a, b] = await Promise.all([joinCluster('a'), joinCluster('b')]);
  await eventually(async () => expect((await a.client.admin.listNodes()).nodes).toHaveLength(2));
  contents = await createFilled(a, 'demo', '--node', 'a');
  await succeed(a, 'hawser volume export demo --to demo.tar');
}, LAB_START_MS);

afterAll(async () => {
  await Promise.all([a.stop(), b.stop()]);
  await etcd.stop();
});

const failure = async (script: string) => {
  const { exitCode, stdout, stderr } = await shell(a, script);
  return `${exitCode}: ${stdout}${stderr}`;
};
const partials = () => readdirSync(a.dir).filter((name) => name.endsWith('.partial'));
const volumeNames = async () => (await a.client.admin.listVolumes()).volumes.map(({ name }) => name);
const untilIdle = () =>
  eventually(async () => {
    const { operations } = await a.client.admin.listOperations();
    expect(operations.filter(({ operation }) => /portVolume$/.test(operation))).toEqual([]);
  });

describe('an export', () => {
  it('fails at a closed pipe and at a terminal', async () => {
    expect(await failure('hawser volume export demo --to - | head -c 1 >/dev/null')).toMatch(/^7: .* has stopped/);
    expect(await failure(`script -qec 'node "$BIN" volume export demo --to -' /dev/null`)).toMatch(/^2: .*terminal/s);
    await untilIdle();
  });

  it('fails at a full disk, and leaves the file that it was to replace', async () => {
    const small = join(a.dir, 'small');
    mkdirSync(small);
    await execa('mount', ['-t', 'tmpfs', '-o', 'size=1M', 'small', small]);
    try {
      const replace = 'echo old >small/demo.tar; hawser volume export demo --to small/demo.tar --force';
      expect(await failure(replace)).toMatch(/^5: .*disk is full/);
      expect([readdirSync(small), readFileSync(`${small}/demo.tar`, 'utf8')]).toEqual([['demo.tar'], 'old\n']);
      expect(await failure('hawser volume export demo --to - >small/demo.tar')).toMatch(/^5: .*disk is full/);
    } finally {
      await execa('umount', [small]);
    }
    await untilIdle();
  });

  it('leaves no file when it is interrupted', async () => {
    const { handle } = (await a.client.admin.listVolumes()).volumes.find(({ name }) => name === 'demo');
    // The driver is paused so that the export cannot end first.
    process.kill(a.pid, 'SIGSTOP');
    try {
      const command = shell(a, `exec node "$BIN" volume export ${handle} --to cut.tar`);
      await eventually(() => expect(partials()).toHaveLength(1), 30_000, 20);
      command.kill('SIGINT');
      expect((await command).signal).toBe('SIGINT');
    } finally {
      process.kill(a.pid, 'SIGCONT');
    }
    expect(readdirSync(a.dir).filter((name) => name.startsWith('cut'))).toEqual([]);
    await untilIdle();
  });
});

describe('an import', () => {
  it('refuses a cut archive, endless noise and a name that is taken', async () => {
    expect(await failure('head -c 2000000 demo.tar | hawser volume import cut --from -')).toMatch(/^2: .*cut short/);
    expect(await failure('yes | hawser volume import noise --from -')).toMatch(/^2: .*no archive/);
    expect(await failure('hawser volume import demo --from demo.tar')).toMatch(/^4: /);
    expect(await failure('hawser volume import lost --from lost.tar')).toMatch(/^3: .*no such file/);
    expect(await volumeNames()).toEqual(['demo']);
  });

  it('leaves nothing when its command is killed, though all the data has come', async () => {
    // The shell keeps the pipe open, so the archive never ends.
    const script =
      'mkfifo pipe; exec 3<>pipe; timeout 60 cat demo.tar >pipe 2>&- 3>&- & exec node "$BIN" volume import killed --from - <&3';
    const command = shell(a, script);
    const isSent = ({ kind, doneBytes = 0, totalBytes }) => kind === 'import' && doneBytes === totalBytes;
    await eventually(async () => expect((await a.client.admin.listJobs()).jobs.some(isSent)).toBe(true)).finally(() =>
      command.kill('SIGKILL'),
    );
    await command;
    await untilIdle();
    expect(await volumeNames()).toEqual(['demo']);
  });
});

it('backs up with restic, and restores the last export that was whole', async () => {
  // restic saves whatever its pipe gave it, so only a backup whose export has succeeded gets the tag.
  const backUp = (exporting: string) => `${exporting} | restic backup --stdin --stdin-filename demo.tar &&
    restic tag --path /demo.tar --add whole latest`;
  await succeed(a, `restic init; ${backUp('hawser volume export demo --to -')}`);
  expect((await shell(a, backUp('(head -c 2000000 demo.tar; false)'))).exitCode).toBe(1);
  await succeed(
    a,
    'restic dump --path /demo.tar --tag whole latest /demo.tar | hawser volume import restored --from - --node b',
  );
  expect(await contentsOf(b, 'restored')).toBe(contents);
});

it('carries a volume to the unchanged scaffold and back', async () => {
  const project = join(scratch(), 'acme');
  await a.hawser('new-backend', project);
  symlinkSync(join(REPO, 'node_modules'), join(project, 'node_modules'));
  await execa(join(REPO, 'node_modules/.bin/tsc'), { cwd: project });
  const acme = await joinCluster('c', '--backend', project);
  try {
    const there = `--endpoint ${acme.endpoint}`;
    await succeed(a, `hawser volume import first --from demo.tar ${there}`);
    await succeed(acme, 'hawser volume export first --to - | hawser volume import second --from -');
    expect(await contentsOf(acme, 'second')).toBe(contents);
    await succeed(a, `hawser volume export second --to - ${there} | hawser volume import back --from - --node a`);
    expect(await contentsOf(a, 'back')).toBe(contents);

    const { handle } = (await a.client.admin.listVolumes()).volumes.find(({ name }) => name === 'demo');
    await acme.hawser('volume', 'clone', handle, 'cloned', '--size', '64Mi');
    expect(await contentsOf(acme, 'cloned')).toBe(contents);
  } finally {
    await acme.stop();
  }
});

describe('between nodes', () => {
  /** Starts a move of the mounted volume, and returns once the command says that it waits. */
  async function waitingMove() {
    const command = shell(a, 'exec node "$BIN" volume move demo --node b');
    let said = '';
    command.stderr.on('data', (text) => (said += text));
    await eventually(() => expect(said).toContain('Waiting until the volume is unmounted on node a'));
    return { command };
  }

  it('clones to another node', async () => {
    await a.hawser('volume', 'clone', 'demo', 'elsewhere', '--node', 'b');
    expect(await contentsOf(b, 'elsewhere')).toBe(contents);
  });

  it('leaves a move going on at Ctrl-C, shows it, and cancels it', () =>
    mounted(a, 'demo', async () => {
      const { command } = await waitingMove();
      command.kill('SIGINT');
      expect(await command).toMatchObject({ signal: 'SIGINT', stderr: expect.stringMatching(/goes on.*--cancel/) });
      expect(await a.hawser('volume', 'show', 'demo')).toMatch(/Move: +to node b, stopping: Waiting/);
      expect(await a.hawser('volume', 'move', 'demo', '--cancel')).toBe('Volume demo stays on node a.');
    }));

  it('fails a move whose job is cancelled', () =>
    mounted(a, 'demo', async () => {
      const { command } = await waitingMove();
      const jobOf = async () => (await a.client.admin.listJobs()).jobs.find(({ kind }) => kind === 'move');
      await eventually(async () => expect(await jobOf()).toBeDefined());
      await a.hawser('job', 'cancel', (await jobOf()).id);
      expect(await command).toMatchObject({ exitCode: 4, stderr: expect.stringContaining('was cancelled') });
    }));

  it('moves a volume once it is unmounted', async () => {
    const { command } = await mounted(a, 'demo', waitingMove);
    expect(await command).toMatchObject({ exitCode: 0, stdout: 'Volume demo is on node b.' });
    expect(await contentsOf(b, 'demo')).toBe(contents);
    expect(await a.hawser('volume', 'show', 'demo')).not.toContain('Move:');
    expect(a.output()).not.toContain('getMove');
  });
});
