import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, expect, it, jest } from '@jest/globals';
import vault from '@hawser/keys-vault';
import { createLogger } from '@hawser/sdk';
import { execa } from 'execa';
import { codeBlocks } from '../../../test/code-blocks.js';
import { REPO } from '../../../test/lab/labs.js';

// Under Jest, a plugin that is loaded from its bundle would have an sdk of its own.
const loadKeyProvider = jest.fn(async () => ({ ...vault, open: (settings) => ({ settings }) }));
jest.unstable_mockModule('@hawser/sdk/engine', () => ({ loadKeyProvider }));
const { openKeyProviders } = await import('../src/key-providers.js');
const { checkKeyProviders } = await import('../src/doctor/key-providers.js');

const folder = mkdtempSync(join(tmpdir(), 'key-providers-'));
const file = join(folder, 'keys.yaml');
afterAll(() => rmSync(folder, { recursive: true }));

const ADDRESS = 'http://127.0.0.1:1';
const VAULT = `provider: vault, vaultAddress: "${ADDRESS}"`;

function open(content) {
  writeFileSync(file, content);
  return openKeyProviders(file);
}

it.each([
  ['YAML', `007: { ${VAULT}, vaultRole: 010, vaultCAVerify: no }`],
  [
    'a Windows file',
    `\ufeff007:\r\n  Provider: vault\r\n  vaultAddress: ${ADDRESS}\r\n  vaultRole: 010\r\n  vaultCAVerify: false\r\n`,
  ],
  ['an alias', `a: &a { ${VAULT}, vaultRole: 010, vaultCAVerify: no }\n007: *a`],
  [
    "ceph-csi's JSON",
    JSON.stringify(
      { '007': { encryptionKMSType: 'vault', vaultAddress: ADDRESS, vaultRole: '010', vaultCAVerify: 'false' } },
      null,
      '\t',
    ),
  ],
])('reads %s', async (_name, content) => {
  const find = await open(content);
  expect((await find('007')).settings).toMatchObject({ vaultAddress: ADDRESS, vaultRole: '010', vaultCAVerify: false });
  expect([await find('7'), await find('constructor')]).toEqual([undefined, undefined]);
});

it.each([
  ['', 'line 1: The file is empty'],
  ['- a', 'line 1: The file must be a mapping'],
  ['a: vault', 'line 1: The key provider "a" must be a mapping'],
  [`a: { ${VAULT} }\nb:`, 'line 2: The key provider "b" needs "provider"'],
  [`a: { ${VAULT} }\na: { ${VAULT} }`, 'line 2: The key "a" is given twice'],
  ['a:\n  provider: vault', 'line 1: The vault setting "vaultAddress" is required'],
  ['a:\n  provider: vault\n  vaultAdress: x', 'line 3: The vault setting "vaultAdress" is unknown'],
  ['a:\n  encryptionKMSType: vaulttokens', `line 2: ceph-csi's type "vaulttokens" is not supported`],
  [`a: { ${VAULT}, encryptionKMSType: vault }`, 'mean the same'],
])('refuses %j at the start, and the doctor fails', async (content, message) => {
  await expect(open(content)).rejects.toThrow(message);
  const [finding] = await checkKeyProviders(file, createLogger('silent'));
  expect(finding).toMatchObject({ status: 'failure', detail: expect.stringContaining(message) });
});

it('follows the file, keeps the providers that are unchanged, and lets a wrong entry stop no other', async () => {
  const find = await open(`a: { ${VAULT} }\nb: { ${VAULT} }\nc: { ${VAULT} }`);
  const a = await find('a');
  writeFileSync(file, `a: { ${VAULT} }\nb: { ${VAULT}, vaultRole: new }\nd: { provider: vault }`);
  expect(await find('a')).toBe(a);
  expect([(await find('b')).settings.vaultRole, await find('c')]).toEqual(['new', undefined]);
  await expect(find('d')).rejects.toMatchObject({ code: 'Unavailable', message: expect.stringContaining('line 3') });

  for (const spoil of [() => writeFileSync(file, ''), () => rmSync(file)]) {
    spoil();
    await expect(find('a')).rejects.toMatchObject({ code: 'Unavailable' });
  }
  writeFileSync(file, `a: { ${VAULT} }`);
  expect(await find('a')).toBe(a);
});

it("serves encrypted volumes with the manual's own provider, which it finds beside the file", async () => {
  const keys = new Map();
  const service = createServer(async (request, response) => {
    const { method, url, headers } = request;
    const [body, key] = [await text(request), keys.get(url)];
    response.setHeader('x-acme-version', '1');
    if (method === 'GET') return response.writeHead(key ? 200 : 404, key && { etag: key.etag }).end(key?.body);
    if (method === 'PUT' && headers['if-match'] !== key?.etag) return response.writeHead(412).end();
    if (method === 'PUT') keys.set(url, { body, etag: `"${Math.random()}"` });
    else keys.delete(url);
    response.writeHead(204).end();
  });
  await once(service.listen(0, '127.0.0.1'), 'listening');
  mkdirSync(join(folder, 'node_modules'));
  symlinkSync(join(REPO, 'node_modules/@hawser'), join(folder, 'node_modules/@hawser'));
  writeFileSync(join(folder, 'acme.mjs'), codeBlocks('key-providers.md', 'js')[0]);
  writeFileSync(file, `acme: { provider: ./acme.mjs, url: 'http://127.0.0.1:${service.address().port}' }`);
  const options = { dataDir: join(folder, 'data'), endpoint: `unix://${folder}/csi.sock`, keyProviders: file };
  const script = `
    import backend from '@hawser/backend-local';
    import { runDriver } from '@hawser/driver';
    const { engine: { controller }, stop } = await runDriver({ backend, ...${JSON.stringify(options)} });
    const parameters = { type: 'image', encrypted: 'true', encryptionKMSID: 'acme' };
    const create = (name) => controller.createVolume({ name, parameters, usages: [{ mode: 'ReadWriteOnce' }] });
    console.log((await create('kept')).attributes.encryptionKeyID);
    await controller.deleteVolume({ handle: (await create('deleted')).handle });
    await stop();`;
  try {
    const { stdout } = await execa('node', ['--input-type=module', '--eval', script], { cwd: REPO });
    expect([...keys.keys()]).toEqual([`/keys/${stdout}`]);
  } finally {
    service.close().closeAllConnections();
  }
});
