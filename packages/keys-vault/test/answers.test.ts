// Answers that a real Vault does not give, and headers that only Vault Enterprise reads. The lab tests have the rest.
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inspect } from 'node:util';
import definition from '@hawser/keys-vault';
import { backgroundCall, createLogger, parseSettings } from '@hawser/sdk';
import { afterAll, beforeAll, expect, it } from '@jest/globals';

const ID = 'a'.repeat(32);
const folder = mkdtempSync(join(tmpdir(), 'keys-vault-'));
const tokenFile = join(folder, 'token');
const callWith = (signal) => backgroundCall(createLogger('silent'), signal);
const call = callWith(new AbortController().signal);

let answer;
const server = createServer((request, response) => answer(request, response));
beforeAll(async () => {
  writeFileSync(tokenFile, 'SECRET');
  await once(server.listen(0, '127.0.0.1'), 'listening');
});
afterAll(() => {
  server.close().closeAllConnections();
  rmSync(folder, { recursive: true });
});

function open(settings = {}) {
  const given = { vaultAddress: `http://127.0.0.1:${server.address().port}/`, vaultTokenFile: tokenFile, ...settings };
  return definition.open(parseSettings(definition.config, given, 'setting'));
}

const CONFIG = JSON.stringify({ data: { cas_required: false } });

it.each([
  ["a proxy's 404", (response) => response.writeHead(404).end('<h1>Not Found</h1>'), /not Vault's, with status 404/],
  ['a 404 in other JSON', (response) => response.writeHead(404).end('{"message":"no route"}'), /not Vault's/],
  ['an empty success', (response) => response.end(), /not Vault's, with status 200/],
  ['broken JSON', (response) => response.end('{"data":{"data":{"passphrase":"SECRET"'), /not Vault's/],
  ['a huge answer', (response) => response.end(Buffer.alloc(2 << 20)), /not Vault's/],
  ['a redirect', (response) => response.writeHead(307, { location: '/v1/other' }).end(), /status 307/],
  ['a closed connection', (response) => response.destroy(), /did not answer/],
  ['half an answer', (response) => response.writeHead(404).write('{', () => response.destroy()), /did not answer/],
])('takes %s for neither a success nor a missing key', async (_name, respond, message) => {
  const keys = open();
  for (const hasConfig of [false, true]) {
    answer = ({ url }, response) => (hasConfig && url.endsWith('/config') ? response.end(CONFIG) : respond(response));
    for (const attempt of [keys.read(ID, call), keys.write(ID, ['SECRET'], undefined, call), keys.delete(ID, call)].map(
      (promise) => promise.catch((error) => error),
    )) {
      expect(await attempt).toMatchObject({ code: 'Unavailable', message: expect.stringMatching(message) });
      expect(inspect(await attempt, { depth: 9 })).not.toContain('SECRET');
    }
  }
});

it.each([
  ['its headers', () => undefined],
  ['its body', (response) => response.write('{')],
])('hangs up when the call ends while Vault withholds %s', async (_name, begin) => {
  const controller = new AbortController();
  const closed = new Promise((resolve) => {
    answer = (_request, response) => {
      begin(response.on('close', resolve));
      setTimeout(() => controller.abort(new Error('Too late.')), 20);
    };
  });
  await expect(open().read(ID, callWith(controller.signal))).rejects.toThrow('Too late.');
  await closed;
});

it.each([
  [{ vaultNamespace: '/team/a/' }, 'team/a'],
  [{ vaultNamespace: 'team/a', vaultAuthNamespace: 'team' }, 'team'],
])('sends the namespaces of %j', async (settings, forLogin) => {
  const seen = [];
  answer = ({ url, headers }, response) => {
    seen.push([url, headers['x-vault-namespace'], headers['x-vault-token']]);
    if (url.endsWith('/login')) response.end('{"auth":{"client_token":"own","lease_duration":60}}');
    else if (url.endsWith('/config')) response.end(CONFIG);
    else response.writeHead(204).end();
  };
  const paths = { vaultPassphraseRoot: '/v1/kv', vaultPassphrasePath: 'a b#/' };
  await open({ ...settings, ...paths, vaultTokenFile: undefined, vaultServiceAccountTokenFile: tokenFile }).delete(
    ID,
    call,
  );
  expect(seen).toEqual([
    ['/v1/auth/kubernetes/login', forLogin, undefined],
    ['/v1/kv/config', 'team/a', 'own'],
    [`/v1/kv/metadata/a%20b%23/${ID}`, 'team/a', 'own'],
  ]);
});

it.each([
  [{ vaultAddress: 'vault:8200' }, 'https://HOST:PORT'],
  [{ vaultTokenFile: 'token' }, 'absolute'],
  [{ vaultRole: 'hawser' }, 'vaultTokenFile replaces'],
  [{ vaultPassphrasePath: '../sys' }, 'vaultPassphrasePath'],
  [{ vaultBackendPath: '/' }, 'empty'],
  [{ vaultBackendPath: 'a', vaultPassphraseRoot: '/v1/b' }, 'another mount'],
  [{ vaultCAFile: '/ca.crt' }, 'https'],
  [{ vaultBackend: 'kv' }, 'only kv-v2'],
  [{ vaultDestroyKeys: 'false' }, 'always destroyed'],
  [{ vaultCAFromSecret: 'ca' }, 'vaultCAFile'],
])('refuses %j', (settings, message) => expect(() => open(settings)).toThrow(message));

it('has no default address', () => {
  expect(() => parseSettings(definition.config, {}, 'setting')).toThrow('"vaultAddress" is required');
});

it('names a token file that is missing or holds something else, and does not quote it', async () => {
  const vaultTokenFile = join(folder, 'other');
  await expect(open({ vaultTokenFile }).read(ID, call)).rejects.toThrow('vaultTokenFile cannot be read');
  writeFileSync(vaultTokenFile, 'token: SECRET');
  await expect(open({ vaultTokenFile }).read(ID, call)).rejects.toThrow(/^(?!.*SECRET).*one token and nothing else/);
});
