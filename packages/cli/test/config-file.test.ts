import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, expect, it, jest } from '@jest/globals';
import * as sdk from '@hawser/sdk';
import { Command } from 'commander';
import { ignoredOptions } from '../src/serve/ignored-options.js';
import { addServeFlags } from '../src/serve/flags.js';

const { z } = sdk;
const config = z.object({
  user: z.string().optional(),
  port: z.number().optional(),
  tls: z.boolean().optional(),
  hosts: z.array(z.string()).optional(),
});
jest.unstable_mockModule('@hawser/sdk/engine', () => ({ loadBackend: async (name) => ({ name, config }) }));

const folder = mkdtempSync(join(tmpdir(), 'hawser-config-'));
const file = join(folder, 'hawser.yaml');
afterAll(() => rmSync(folder, { recursive: true }));
afterEach(() => {
  for (const name of ['NODE_ID', 'SET_USER', 'SET_port']) delete process.env[`HAWSER_${name}`];
});

/** What `hawser serve` would go by, with the back end's settings as the engine would read them. */
async function read(text, ...flags) {
  writeFileSync(file, text);
  const command = addServeFlags(new Command()).action(() => undefined);
  const settings = (await command.parseAsync(['--config', file, ...flags], { from: 'user' })).opts();
  return { ...settings, set: sdk.parseSettings(config, settings.set, 'setting') };
}

const CLEAN = 'backend: acme\nnodeId: 007\nrole: node\nset:\n  user: no\n  port: 3300\n  tls: true\n  hosts: [a, b]\n';
const MEANT = {
  backend: 'acme',
  nodeId: '007',
  role: 'node',
  set: { user: 'no', port: 3300, tls: true, hosts: ['a', 'b'] },
};

it.each([
  ['a clean file', CLEAN],
  ['CRLF', CLEAN.replaceAll('\n', '\r\n')],
  ['a byte-order mark', `\uFEFF${CLEAN}`],
  ['a quoted number', CLEAN.replace('3300', '"3300"')],
  ['yes for true', CLEAN.replace('true', 'Yes')],
  ['keys as flags are written', CLEAN.replace('nodeId', 'node-id').replace('role: node', 'ROLE: Node')],
  ['comments and an empty key', `--- # Hawser\n${CLEAN}store:\n`],
  ['JSON from Windows', `\uFEFF${JSON.stringify(MEANT, null, '\t').replaceAll('\n', '\r\n')}`],
])('reads %s', async (_, text) => {
  expect(await read(text)).toEqual({ ...(await read('{}')), ...MEANT });
});

it.each([
  ['takeOver: [a.example, b.example]', []],
  ['take-over: a.example, b.example', []],
  ['takeOver: []', ['--take-over', 'a.example', '--take-over', 'b.example']],
])('reads the drivers to take over from %s %j', async (text, flags) => {
  expect((await read(text, ...flags)).takeOver).toEqual(['a.example', 'b.example']);
});

it('lets flags beat the environment, and that the file', async () => {
  Object.assign(process.env, { HAWSER_NODE_ID: 'variable', HAWSER_SET_USER: 'a=b', HAWSER_SET_port: '2' });
  expect(await read(CLEAN, '--role', 'all', '--set', 'PORT=1')).toMatchObject({
    nodeId: 'variable',
    role: 'all',
    set: { ...MEANT.set, user: 'a=b', port: 1 },
  });
  expect(await read(CLEAN, '--node-id', 'flag')).toMatchObject({ nodeId: 'flag' });
});

it.each([
  ['\ndataDri: /x', /line 2: The key "dataDri" is unknown. The nearest known one is "dataDir"/],
  ['role: nodes', /line 1: The key "role" is wrong.*"controller"/],
  ['data-dir: [a]', /line 1: The key "data-dir" is wrong/],
  ['dataDir: ""', /line 1: The key "dataDir" is wrong: it is empty/],
  ['role: all\nflexDir: ~kube/flex', /line 2: The key "flexDir" is wrong.*not filled in/],
  ['etcdKeyFile: key.pem', /the store is not etcd/],
  ['role: all\nrole: node', /line 2: The key "role" is given twice/],
  ['set:\n  user: a\n  port: many', /line 3: The local setting "port" is wrong/],
  ['set:\r\n  usr: a', /line 2: .*"usr" is unknown.*"user"/],
  ['set:\n  - user=a', /line 2: The key "set" must be a mapping/],
  ['set:\n  user: *missing', /line 2: .*missing/],
  ['', /line 1: The file is empty/],
  ['backend=ceph', /line 1: The file must be a mapping/],
  ['set:\n\tuser: hunter2', /^(?!.*hunter2).*line 2: This is not valid YAML/s],
  ['role: all\n---\nrole: node', /line 2: This is not valid YAML/],
  [Buffer.from('\uFEFFrole: all', 'utf16le'), /not UTF-8/],
])('refuses bad file %#', async (text, message) => {
  await expect(read(text)).rejects.toMatchObject({ code: 'InvalidArgument', message: expect.stringMatching(message) });
});

it.each([
  'backend',
  'dataDir',
  'kubeletDir',
  'flexDir',
  'etcdCaFile',
  'etcdCertFile',
  'etcdKeyFile',
  'recyclerTemplate',
])('takes ~ in %s for the home folder', async (key) => {
  expect(await read(`store: etcd://127.0.0.1:1\n${key}: ~/x`)).toMatchObject({ [key]: join(homedir(), 'x') });
});

it('lets an empty value switch off what it always did', async () => {
  const settings = await read('flexDir: /flex', '--flex-dir', '', '--etcd-cert-file', '');
  expect(settings).toMatchObject({ flexDir: '' });
});

it.each([
  ['store: kubernetes\nfailoverGrace: 20\nworkNamespace: w\nrole: controller', []],
  ['store: kubernetes\nrole: node\nkubeletDir: /k\nflexDir: /f\nflexInline: allow\nfrontEnds: csi', []],
  ['compareHoldsEvery: 0\nrole: node', ['--compare-holds-every has no effect without --store kubernetes.']],
  ['store: kubernetes\nvolumeControllers: off\nrecyclerImage: i', [expect.stringMatching(/image.*controllers off/)]],
  ['flexInline: refuse', ['--flex-inline has no effect without --flex-dir.']],
])('names the options that have no effect in %j', async (text, ignored) => {
  expect(ignoredOptions(await read(text))).toEqual(ignored);
});

it('says that a file is missing', async () => {
  await expect(read('', '--config', join(folder, 'none'))).rejects.toThrow(/cannot be read.*no such file/);
});
