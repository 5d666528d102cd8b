import { randomUUID } from 'node:crypto';
import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Expansion, Machine, VolumeManager } from '@hawser/sdk';
import { replace, wrap } from '@hawser/sdk/engine';
import { describeConformance, listChecks, runConformance } from '@hawser/sdk/testing';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { folders } from './folders.js';

const tempDir = mkdtempSync(join(tmpdir(), 'kit-test-'));
afterAll(() => rmSync(tempDir, { recursive: true }));

async function run(backend, only, options = {}, expectedSkips?) {
  const results = [];
  const all = { backend, tempDir, privileged: false, settleMs: 50, ...options };
  for await (const result of runConformance(all, { only, expectedSkips })) results.push(result);
  return results;
}

describeConformance(
  { describe, it, beforeAll, afterAll },
  'a correct back end',
  { backend: folders(), privileged: false },
  {
    expectedSkips: [
      ...['attach/read-only', 'attach/busy', 'grant', 'fence'],
      ...['interrupt/delete', 'interrupt/expand', 'interrupt/delete-snapshot'],
    ],
  },
);

/** Faults in files and commands. checks.test.ts has one for each check. */
// prettier-ignore
const BROKEN = [
  ['volume/delete', 'deletes nothing', /The volume kit-.* was left behind/, { async delete() {} }],
  ['fence/writer', 'only says that it fenced', /succeeded after fence\(\)/, {
    reach: 'volume', identify: async () => 'client', async fence() {}, async unfence() {},
  }, ['fencer']],
  ['outage/get', 'takes a folder that it cannot read for an empty one', /data folder could not be read/, {
    get(ref) { return super.get(ref).catch(() => undefined); },
  }],
  ['outage/get', 'takes any failure of a command for "no"', /each command was killed/, {
    get(ref, call) { return call ? this.executor.run(['true'], call).then(() => super.get(ref), () => undefined) : super.get(ref); },
  }],
  ['interrupt/create', 'cannot get past its own lock', /Killed after `mkdir .*File exists/, {
    async create(spec, call) {
      const lock = this.path(`${spec.name}.lock`);
      await this.executor.run(['mkdir', lock], call);
      return super.create(spec, call).finally(() => rm(lock, { recursive: true }));
    },
  }],
  ['interrupt/clone', 'gives its drafts random names', /more is in use than before/, {
    draftOf() { return this.path(`${randomUUID()}.draft`); },
  }],
  ['interrupt/restore', 'shows a restore before its data', /Killed .* The copy does not hold/, {
    async restore(snapshot, spec, call) {
      const existing = await this.get(spec.name);
      if (existing) return existing;
      const volume = await this.create(spec, call);
      await this.executor.run(['cp', '-a', this.path(snapshot, 'data'), this.path(spec.name)], call);
      return volume;
    },
  }],
];

describe('the kit', () => {
  it.each(BROKEN.map((row) => [row[0], row[1], row]))('fails %s for a back end that %s', async (id, _fault, row) => {
    const [, , message, faults, parts] = row;
    const [result] = await run(folders(faults, parts), [id]);
    expect(result).toMatchObject({ id, status: 'failed', detail: expect.stringMatching(message) });
    expect(readdirSync(tempDir)).toEqual([]);
  });

  it.each([
    ['volume/create', /What list\(\) yields/, wrap(VolumeManager, () => ({ async *list() {} }))],
    ['volume/create', /What listNamed\(\) yields/, wrap(VolumeManager, () => ({ async *listNamed() {} }))],
    ['expand/idle', /returned 1\./, wrap(Expansion, () => ({ expand: async () => 1 }))],
  ])('fails %s for a correct back end with a broken wrapper', async (id, message, wrapper) => {
    const [result] = await run(folders(), [id], { replacements: [wrapper] });
    expect(result).toMatchObject({ status: 'failed', detail: expect.stringMatching(message) });
  });

  it('fails a call that never answers, and goes on', async () => {
    const backend = folders({ expand: () => new Promise(() => undefined) });
    const [hung, next] = await run(backend, ['expand/idle', 'fence/writer'], { timeoutMs: 2000 });
    expect([hung.detail, next.status]).toEqual([expect.stringContaining('no answer within'), 'skipped']);
  });

  it('blames one check alone for a volume that cannot be removed', async () => {
    const backend = folders({ delete: () => Promise.reject(new Error('stuck')) });
    const [first, next] = await run(backend, ['volume/create', 'fence/writer']);
    expect([first.detail, next.status]).toEqual([expect.stringMatching(/cannot be removed: .*stuck/), 'skipped']);
  });

  it('says why it skips', async () => {
    const results = await run(folders(), ['mount/restart', 'fence/writer']);
    expect(results.map(({ status, detail }) => [status, detail])).toEqual([
      ['skipped', 'It needs root.'],
      ['skipped', 'The back end has no "fencer".'],
    ]);
  });

  it('fails a skip that is not expected, and an expected one that runs, but not one that needs root', async () => {
    const only = ['volume/create', 'mount/restart', 'grant', 'fence/writer'];
    const results = await run(folders(), only, {}, ['volume', 'grant']);
    expect(results.map(({ status, detail }) => [status, detail])).toEqual([
      ['failed', 'It ran and passed, but is among the expected skips.'],
      ['skipped', 'It needs root.'],
      ['skipped', 'The back end has no "grants".'],
      ['failed', 'It was skipped, and is not among the expected skips. The back end has no "fencer".'],
    ]);
    expect(await run(folders(), ['interrupt/create'], {}, ['interrupt'])).toMatchObject([{ status: 'passed' }]);
    expect(() => listChecks({ expectedSkips: ['fense'] })).toThrow('The nearest is "fence"');
  });

  it.each([
    ['skipped', Object.assign(new Error('EACCES'), { code: 'EACCES' })],
    ['skipped', new Error('mount: /x: must be superuser to use mount.')],
    ['failed', new TypeError('path is not a function')],
    ['failed', new Error('The appliance does not answer.')],
  ])('without root, has %s a check whose attach() throws %s', async (status, error) => {
    expect(await run(folders({ attach: () => Promise.reject(error) }), ['volume/data'])).toMatchObject([{ status }]);
  });

  it('has Jest report a skipped check as skipped, though the suite lists none', async () => {
    const root = join(import.meta.dirname, '../../../..');
    const { default: config } = await import('../../../../jest.config.js');
    const suite = { ...config.projects[0], rootDir: root, testMatch: [join(import.meta.dirname, 'unlisted.suite.ts')] };
    const jest = ['--experimental-vm-modules', join(root, 'node_modules/jest/bin/jest.js')];
    const { stdout } = await execa('node', [...jest, '--json', '--config', JSON.stringify(suite)]);
    expect(JSON.parse(stdout)).toMatchObject({ success: true, numPassedTests: 1, numPendingTests: 2 });
  }, 120_000);

  it("leaves others' volumes alone, another run's included", async () => {
    const dataDir = mkdtempSync(join(tmpdir(), 'kit-pool-'));
    const others = { 'kit-00000000-000000': { kit: 'kit-00000000-000000' }, newer: { hawser: '2' }, plain: {} };
    for (const [name, labels] of Object.entries(others)) {
      mkdirSync(join(dataDir, name));
      writeFileSync(join(dataDir, name, 'record'), JSON.stringify({ size: 1, labels }));
    }
    const machine = replace(Machine, { node: 'n', bootId: 'b', role: 'all', privileged: false, dataDir });
    const results = await run(folders(), ['volume/delete', 'volume/concurrent'], { replacements: [machine] });
    const left = readdirSync(dataDir);
    rmSync(dataDir, { recursive: true });
    expect(results.map(({ status }) => status)).toEqual(['passed', 'passed']);
    expect(left).toEqual(Object.keys(others));
  });

  it('selects by group and by id, and refuses a word that selects nothing', () => {
    expect(listChecks({ only: ['expand'], skip: ['expand/idle'] }).map(({ id }) => id)).toEqual(['expand/in-use']);
    expect(() => listChecks({ skip: ['interupt'] })).toThrow('The nearest is "interrupt"');
    expect(() => listChecks({ only: ['pool'], skip: ['pool'] })).toThrow('Skip fewer');
  });
});
