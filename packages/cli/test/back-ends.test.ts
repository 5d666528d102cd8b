import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  readdirSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { format } from 'prettier';

const PACKAGES = fileURLToPath(new URL('../..', import.meta.url));
const cwd = mkdtempSync(join(tmpdir(), 'back-ends-'));
afterAll(() => rmSync(cwd, { recursive: true }));

const hawser = (...args) => execa('node', [join(PACKAGES, 'cli/bin/hawser.cjs'), ...args], { cwd, reject: false });
const read = (path) => readFileSync(join(cwd, path), 'utf8');

function write(path, text) {
  mkdirSync(dirname(join(cwd, path)), { recursive: true });
  writeFileSync(join(cwd, path), text);
}

function install(name, source) {
  write(`node_modules/${name}/package.json`, JSON.stringify({ name, type: 'module', exports: './index.js' }));
  if (source !== undefined) write(`node_modules/${name}/index.js`, source);
}

mkdirSync(join(cwd, 'node_modules/@hawser'), { recursive: true });
for (const name of ['sdk', 'backend-local']) symlinkSync(join(PACKAGES, name), join(cwd, 'node_modules/@hawser', name));

/** The local back end, changed. */
const variant = (changes) => `
  import { defineBackend } from '@hawser/sdk';
  import local from '@hawser/backend-local';
  export default defineBackend({ ...local, name: 'acme', ${changes} });`;

describe('hawser serve refuses a package, and names it and the remedy', () => {
  const refusal = async (name) => {
    const places = ['--data-dir', join(cwd, 'data'), '--endpoint', `unix://${cwd}/csi.sock`];
    const { exitCode, stderr } = await hawser('serve', '--backend', name, ...places);
    expect([exitCode, stderr.split('\n').length, stderr]).toEqual([2, 1, expect.stringContaining(name)]);
    return stderr;
  };

  it('that is not installed', async () => {
    expect(await refusal('absent')).toMatch(/is not installed. Install/);
  });

  it.each([
    ['not-built', undefined, /no entry point. Build it/],
    ['no-back-end', 'export default {}', /must come from defineBackend/],
    ['throws', 'throw null', /failed to load \(null was thrown/],
    ['newer-contract', 'export default { contract: 99 }', /version 99 .* Upgrade Hawser/],
    ['newer-export', "import { future } from '@hawser/sdk'", /another version of the sdk/],
    ['lacks-method', variant('inventory: class Pool {}'), /Pool, its "inventory", lacks the method describe\(\). Add/],
    [
      'forgot-inject',
      variant('inventory: class Pool { constructor(a) {} }'),
      /1 of the constructor of Pool has no @inject/,
    ],
    ['nameless', variant('name: undefined'), /needs a name/],
    ['misspelt', variant('fence: class {}'), /"fence", where "fencer" is nearest/],
    ['instance', variant('fencer: {}'), /needs a class as its "fencer"/],
  ])('%s', async (name, source, message) => {
    install(name, source);
    expect(await refusal(name)).toMatch(message);
  });

  it('that has its own copy of the sdk', async () => {
    install('own-sdk', "import { defineBackend } from '@hawser/sdk'; export default defineBackend({});");
    const copy = join(cwd, 'node_modules/own-sdk/node_modules/@hawser/sdk');
    for (const part of ['package.json', 'dist'])
      cpSync(join(PACKAGES, 'sdk', part), join(copy, part), { recursive: true });
    symlinkSync(join(PACKAGES, '../node_modules'), join(copy, 'node_modules'));
    expect(await refusal('own-sdk')).toMatch(/own copy of @hawser\/sdk. Make that a peer dependency/);
  });
});

describe('hawser new-backend', () => {
  it('writes a package of at most 150 lines, named after its folder, with no path of this machine', async () => {
    expect((await hawser('new-backend', 'deep/hawser-backend-nas')).exitCode).toBe(0);
    const folder = 'deep/hawser-backend-nas';
    const source = readdirSync(join(cwd, folder, 'src')).map((name) => read(`${folder}/src/${name}`));
    expect(source.join('').split('\n').length).toBeLessThanOrEqual(150);
    expect(source.join('')).toContain("name: 'nas'");
    expect(readdirSync(join(cwd, folder))).toEqual(
      expect.arrayContaining(['.gitignore', 'Containerfile', 'README.md']),
    );
    expect(JSON.parse(read(`${folder}/package.json`))).toMatchObject({
      name: 'hawser-backend-nas',
      peerDependencies: { '@hawser/sdk': expect.stringMatching(/^\^\d/) },
    });
    expect(read(`${folder}/package.json`)).not.toContain('file:');
  });

  it('writes the example appliance, whose back end has at most 200 formatted lines', async () => {
    expect((await hawser('new-backend', 'san', '--template', 'appliance')).exitCode).toBe(0);
    const example = join(PACKAGES, '../examples/appliance/src');
    const style = JSON.parse(readFileSync(join(PACKAGES, '../.prettierrc.json'), 'utf8'));
    let lines = 0;
    for (const name of readdirSync(example, { recursive: true, encoding: 'utf8' })) {
      const source = readFileSync(join(example, name), 'utf8');
      expect(read(`san/src/${name}`)).toBe(source.replaceAll('acme', 'san'));
      expect(source).not.toMatch(/prettier-ignore|from '\.\.\//);
      lines += (await format(source, { ...style, parser: 'typescript' })).split('\n').length - 1;
    }
    expect(lines).toBeLessThanOrEqual(200);
  });

  it.each(['files', 'appliance'])('writes every page that the template %s points to', async (template) => {
    await hawser('new-backend', `pages-${template}`, '--template', template);
    const folder = join(cwd, `pages-${template}`);
    const pages = readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter((name) => name.endsWith('.md'));
    const targets = pages.flatMap((page) =>
      [...readFileSync(join(folder, page), 'utf8').matchAll(/(?<=\]\()[\w./-]+|\bdocs\/[\w-]+\.md/g)].map(([target]) =>
        join(folder, dirname(page), target),
      ),
    );
    expect(targets).toContain(join(folder, 'docs/remote-storage.md'));
    expect(targets.filter((target) => !existsSync(target))).toEqual([]);
  });

  it('links the sdk of the hawser on PATH, or else of the one that wrote the folder', async () => {
    await hawser('new-backend', 'linked');
    const link = (PATH) => execa(process.execPath, ['link-sdk.js'], { cwd: join(cwd, 'linked'), env: { PATH } });
    const linked = () => realpathSync(join(cwd, 'linked/node_modules/@hawser/sdk'));
    await link('');
    expect(linked()).toBe(join(PACKAGES, 'sdk'));

    write('other/bin/hawser', '');
    write('other/node_modules/@hawser/sdk/package.json', '{ "main": "dist/index.js" }');
    write('other/node_modules/@hawser/sdk/dist/index.js', '');
    await link(join(cwd, 'other/bin'));
    expect(linked()).toBe(realpathSync(join(cwd, 'other/node_modules/@hawser/sdk')));

    rmSync(join(cwd, 'linked/.hawser'));
    await expect(link('')).rejects.toThrow(/no hawser on PATH/);
  });

  it('overwrites nothing, and refuses a name that no driver can have', async () => {
    write('taken/README.md', 'mine');
    expect(await hawser('new-backend', 'taken')).toMatchObject({ exitCode: 4 });
    expect(readdirSync(join(cwd, 'taken'))).toEqual(['README.md']);
    expect(await hawser('new-backend', 'My NAS')).toMatchObject({ exitCode: 2 });
    expect(readdirSync(cwd)).not.toContain('My NAS');
    expect(await hawser('new-backend', 'nas', '--template', 'cloud')).toMatchObject({ exitCode: 2 });
  });

  it('exits with 6 in a folder that it may not write to', async () => {
    mkdirSync(join(cwd, 'closed'), { mode: 0o555 });
    const asUser = process.geteuid?.() === 0 ? ['setpriv', '--bounding-set=-dac_override'] : [];
    const [program, ...args] = [...asUser, 'node', join(PACKAGES, 'cli/bin/hawser.cjs'), 'new-backend', 'closed/nas'];
    expect(await execa(program, args, { cwd, reject: false })).toMatchObject({
      exitCode: 6,
      stderr: expect.stringMatching(/cannot be written to closed\/nas .*Choose another folder/),
    });
  });
});

it('hawser conformance explains a failure, exits with 1, and writes JUnit', async () => {
  install('bad-pool', variant("inventory: class { describe() { throw new Error('<down> \\u001b&'); } }"));
  const only = 'volume/create,pool/report,fence/writer';
  const { exitCode, stdout } = await hawser('conformance', 'bad-pool', '--only', only, '--junit', 'report.xml');
  expect(exitCode).toBe(1);
  expect(stdout).toMatch(/FAIL pool\/report.*\n +Promise: .*\n +Broken: +.*<down>.*\n +To fix: /);
  expect(stdout).toContain('1 passed, 1 failed, 1 skipped.');
  expect(read('report.xml')).toContain('tests="3" failures="1" skipped="1"');
  expect(read('report.xml')).toContain('describe() failed: &lt;down> ?&amp;">');
});

it('hawser conformance fails a skip that was not expected', async () => {
  const expecting = (skips) => hawser('conformance', 'local', '--only', 'grant', '--expected-skips', skips);
  expect(await expecting('grant,fence')).toMatchObject({ exitCode: 0, stdout: expect.stringContaining('1 skipped') });
  expect(await expecting('none')).toMatchObject({ exitCode: 1, stdout: expect.stringContaining('FAIL grant/repeat') });
});
