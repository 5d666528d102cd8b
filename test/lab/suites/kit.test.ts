import { mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { codeBlocks } from '../../code-blocks.js';
import { HAWSER, LAB_START_MS, REPO, install, scratch } from '../labs.js';

const folder = scratch();
const project = join(folder, 'acme');
/** The tutorial's fence needs ext4. */
const tempDir = join(folder, 'ext4');

const hawser = (...args) => execa('node', [HAWSER, ...args], { cwd: folder, reject: false });
const conformance = async (backend, ...args) =>
  (await hawser('conformance', backend, '--temp-dir', tempDir, ...args)).stdout;
const build = () => execa(join(REPO, 'node_modules/.bin/tsc'), { cwd: project });

beforeAll(async () => {
  await install('host');
  mkdirSync(tempDir);
  await execa('mkfs.ext4', ['-q', `${tempDir}.img`, '512M']);
  await execa('mount', ['-o', 'loop', `${tempDir}.img`, tempDir]);
  await hawser('new-backend', project);
  symlinkSync(join(REPO, 'node_modules'), join(project, 'node_modules'));
}, LAB_START_MS);

afterAll(() => execa('umount', [tempDir]));

describe('the tutorial', () => {
  const files = codeBlocks('writing-a-backend.md', 'ts').filter((code) => code.startsWith('// src/'));
  const follow = (step) => {
    for (const code of step) writeFileSync(join(project, code.slice('// '.length, code.indexOf('\n'))), code);
    return build();
  };

  it('adds snapshots', async () => {
    await follow(files.slice(0, 2));
    expect(await conformance(project, '--only', 'snapshot')).toContain('5 passed, 0 failed, 0 skipped');
  });

  it('adds a fence, and passes the whole kit', async () => {
    await follow(files.slice(2));
    const skips = [
      ...['grant', 'clone', 'expand', 'order/origin-clone', 'order/clone-origin'],
      ...['interrupt/delete', 'interrupt/expand', 'interrupt/delete-snapshot', 'interrupt/clone'],
    ];
    const printed = await conformance(project, '--expected-skips', skips.join());
    expect(printed).toContain(' 0 failed');
    for (const id of ['fence/writer', 'fence/filesystem', 'interrupt/restore']) expect(printed).toContain(`ok   ${id}`);
  });
});

// prettier-ignore
const BROKEN = [
  ['attach/read-only', 'ignores readOnly', /took a write/, 'volumes',
    'attach(ref, access, call) { return super.attach(ref, { ...access, readOnly: false }, call); }'],
  ['attach/busy', 'detaches lazily', /detach\(\) resolved/, 'volumes',
    "async detach(ref, call) { for (const device of await this.loops.find(this.images.path(ref), call)) await this.executor.run(['losetup', '-d', device], call); }"],
  ['mount/restart', 'detaches from memory', /The loop device .* is still attached/, 'volumes',
    'attach(...args) { this.seen = true; return super.attach(...args); } async detach(...args) { if (this.seen) await super.detach(...args); } delete(ref) { return this.images.remove(ref); }'],
  ['interrupt/mount', 'takes a new loop device each time', /Killed after `losetup.*left behind/s, 'volumes',
    "async attach(ref, _, call) { this.device = (await this.executor.run(['losetup', '-f', '--show', this.images.path(ref)], call)).stdout.trim(); return { kind: 'block', device: this.device }; } async detach(ref, call) { if (this.device) await this.loops.detach(this.device, call); this.device = undefined; }"],
  ['snapshot/larger', 'only says that a restore is larger', /does not end in zeros/, 'snapshots',
    'async restore(ref, spec, call) { const { size } = await this.getSnapshot(ref); return { ...(await super.restore(ref, { ...spec, size }, call)), size: spec.size }; }'],
  ['expand/in-use', 'does not refresh the device', /has 32Mi, not 64Mi/, 'expansion',
    "async expand(ref, size, call) { await this.executor.run(['truncate', `-s${size}`, this.images.path(ref)], call); return size; }"],
  ['fence/filesystem', 'fences with blockdev --setro', /succeeded after fence\(\)/, 'fencer',
    "async identify(ref, source) { return source.device; } async fence(ref, device, call) { await this.executor.run(['blockdev', '--setro', device], call); } async unfence(ref, device, call) { await this.executor.run(['blockdev', '--setrw', device], call); }"],
  ['mount/read-only', 'shows only the start of a read-only volume', /Broken: .*mount/, 'volumes',
    "async attach(ref, access, call) { if (!access.readOnly) return super.attach(ref, access, call); return { kind: 'block', device: (await this.executor.run(['losetup', '-f', '--show', '-r', '--sizelimit=1M', this.images.path(ref)], call)).stdout.trim() }; }"],
  ['interrupt/unmount', 'cannot get past its own lock', /Killed after `mkdir.*File exists/s, 'volumes',
    "async detach(ref, call) { const lock = `${this.images.path(ref)}.lock`; await this.executor.run(['mkdir', lock], call); await super.detach(ref, call); await this.executor.run(['rmdir', lock], call); }"],
  ['safety/old-data', 'clears only the start of a volume', /deleted volume's data at byte/, 'volumes',
    "async delete(ref, call) { await this.executor.run(['cp', this.images.path(ref), `${this.images.path(ref)}.old`], call, { accept: [1] }); await super.delete(ref, call); } async create(spec, call) { const made = await super.create(spec, call); const file = this.images.path(made.ref); await this.executor.run(['dd', `if=${file}.old`, `of=${file}`, 'bs=1M', 'skip=1', 'seek=1', 'conv=notrunc,sparse'], call, { accept: [1] }); return made; }"],
  ['trait/zeros', 'hands out noise', /no zeros at byte/, 'volumes',
    "async get(ref) { const found = await super.get(ref); return found && { ...found, name: ref.slice('volume-'.length) }; } async create(spec, call) { const { ref } = await super.create(spec, call); await this.executor.run(['dd', 'if=/dev/urandom', `of=${this.images.path(ref)}`, 'bs=1M', 'seek=31', 'count=1', 'conv=notrunc'], call); return this.get(ref); }"],
  ['new-pool/used-disk', 'takes any disk', /over a filesystem/, 'pools', 'async createPool() {}'],
];

describe('the kit, on devices', () => {
  it.each(BROKEN)('fails %s for a back end that %s', async (id, _fault, breach, part, methods) => {
    const file = join(project, 'broken.js');
    writeFileSync(
      file,
      `import { defineBackend } from '@hawser/sdk';
       import sound from './dist/index.js';
       const traits = ${id === 'trait/zeros' ? "{ labels: 'store' }" : 'undefined'};
       export default defineBackend({ ...sound, traits, ${part}: class extends (sound.${part} ?? sound.volumes) { ${methods} } });`,
    );
    const printed = await conformance(file, '--only', id, '--new-pool=spare', '--pool-device=/dev/null');
    expect(printed).toContain(`FAIL ${id}`);
    expect(printed).toMatch(breach);
    expect(readdirSync(tempDir)).toEqual(['lost+found']);
    expect((await execa('losetup')).stdout).not.toContain(`${tempDir}/`);
  });
});
