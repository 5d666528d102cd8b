// The Vault key provider, on a real Vault.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import definition from '@hawser/keys-vault';
import { backgroundCall, createLogger, parseSettings } from '@hawser/sdk';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { codeBlocks } from '../../code-blocks.js';
import { makeCertificates } from '../etcd.js';
import { HAWSER, LAB_START_MS, eventually, scratch } from '../labs.js';
import { POLICY, type VaultLab, startVault } from '../vault.js';

let lab: VaultLab;
beforeAll(async () => void (lab = await startVault({ tls: true })), LAB_START_MS);
afterAll(() => lab?.stop());

const call = backgroundCall(createLogger('silent'), new AbortController().signal);
const newId = () => randomBytes(16).toString('hex');
const open = (settings = {}) =>
  definition.open(parseSettings(definition.config, { ...lab.settings, ...settings }, 'setting'));
const failure = (code, message) => ({ code, message: expect.stringMatching(message) });

function fileWith(text) {
  const file = join(scratch(), 'file');
  writeFileSync(file, text);
  return file;
}

async function expectEachToFail(keys, code, message) {
  const id = newId();
  for (const attempt of [
    () => keys.read(id, call),
    () => keys.write(id, ['a'], undefined, call),
    () => keys.delete(id, call),
  ])
    await expect(attempt()).rejects.toMatchObject(failure(code, message));
}

it('is tested with the policy of the manual', () => {
  expect(codeBlocks('key-providers.md', 'hcl')[0].trim()).toBe(POLICY.trim());
});

it('writes only over the expected revision, and destroys a key with its history', async () => {
  const [keys, id] = [open(), newId()];
  expect(await keys.read(id, call)).toBeUndefined();
  expect(await keys.write(id, ['a'], '1', call)).toBe(false);
  const racers = ['a', 'b', 'c', 'd', 'e'];
  const won = await Promise.all(racers.map((passphrase) => keys.write(id, [passphrase], undefined, call)));
  const first = await keys.read(id, call);
  expect(first.passphrases).toEqual(racers.filter((_, n) => won[n]));

  const passphrases = ['007 "é"', 'old', 'older'];
  expect(await keys.write(id, passphrases, first.revision, call)).toBe(true);
  expect(await keys.write(id, ['late'], first.revision, call)).toBe(false);
  expect(await keys.read(id, call)).toEqual({ passphrases, revision: '2' });
  expect(await lab.passphrase(id)).toBe(passphrases[0]);

  await keys.delete(id, call);
  await keys.delete(id, call);
  expect([await keys.read(id, call), await lab.keys()]).toEqual([undefined, []]);
});

describe('never takes for a missing key', () => {
  it('one that was deleted, destroyed or overwritten by hand', async () => {
    const [keys, id] = [open(), newId()];
    await keys.write(id, ['a'], undefined, call);
    await lab.vault(['kv', 'delete', `secret/hawser/${id}`]);
    const { code, message } = await keys.read(id, call).catch((error) => error);
    expect([code, await keys.write(id, ['b'], undefined, call)]).toEqual(['Refused', false]);
    await lab.vault(/`vault (.*)`/.exec(message)[1].split(' '));
    expect((await keys.read(id, call)).passphrases).toEqual(['a']);

    await lab.vault(['kv', 'put', `secret/hawser/${id}`, 'password=b']);
    await expect(keys.read(id, call)).rejects.toMatchObject(failure('Refused', /is not a key of Hawser's/));
    await lab.vault(['kv', 'destroy', '-versions=2', `secret/hawser/${id}`]);
    await expect(keys.read(id, call)).rejects.toMatchObject(failure('Refused', /was destroyed/));
    await keys.delete(id, call);
  });

  it('a wrong mount, or one of version 1', async () => {
    await lab.vault(['secrets', 'enable', '-path=old', '-version=1', 'kv']);
    const asRoot = (vaultBackendPath) => open({ vaultBackendPath, vaultTokenFile: fileWith(lab.rootToken) });
    await expectEachToFail(asRoot('old'), 'Refused', /old in Vault is not KV version 2/);
    await expectEachToFail(asRoot('typo'), 'Refused', /no mount at typo/);
    await expectEachToFail(asRoot('secret/folder'), 'Refused', /no mount at secret\/folder/);
    await expectEachToFail(open({ vaultBackendPath: 'typo' }), 'PermissionDenied', /vaultBackendPath/);
  });

  it('a policy that denies it', () =>
    expectEachToFail(
      open({ vaultPassphrasePath: 'other' }),
      'PermissionDenied',
      /policy allows .* on secret\/\w+\/other/,
    ));

  it('a sealed Vault', async () => {
    await lab.vault(['operator', 'seal']);
    await expectEachToFail(open(), 'Unavailable', /Vault is sealed.*Unseal it/).finally(lab.unseal);
    await eventually(() => open().read(newId(), call));
  });
});

it('writes no key to a mount that would delete it later', async () => {
  await lab.vault(['write', 'secret/config', 'delete_version_after=720h']);
  try {
    await expect(open().write(newId(), ['a'], undefined, call)).rejects.toThrow('deletes each secret after 720h');
  } finally {
    await lab.vault(['write', 'secret/config', 'delete_version_after=0s']);
  }
});

it('checks the certificate, and reads its files at each use', async () => {
  const other = await makeCertificates();
  const [vaultCAFile, vaultTokenFile] = [fileWith(readFileSync(other.caFile)), fileWith('hvs.wrong')];
  const keys = open({ vaultCAFile, vaultTokenFile });
  const read = (provider = keys) => provider.read(newId(), call);
  const asWindowsSaves = (text) => `\ufeff${text}\n`.replaceAll('\n', '\r\n');
  await expect(read()).rejects.toMatchObject(failure('Unavailable', /certificate.*vaultCAFile/));
  writeFileSync(vaultCAFile, asWindowsSaves(readFileSync(lab.settings.vaultCAFile, 'utf8')));
  await expect(read()).rejects.toMatchObject(failure('PermissionDenied', /invalid token/));
  writeFileSync(vaultTokenFile, asWindowsSaves(lab.token));
  expect(await read()).toBeUndefined();

  await expect(read(open({ vaultCAFile: undefined }))).rejects.toThrow('certificate');
  await expect(read(open({ vaultTLSServerName: 'other.example' }))).rejects.toThrow('altnames');
  expect(await read(open({ vaultTLSServerName: 'localhost' }))).toBeUndefined();
  expect(await read(open({ vaultCAFile: undefined, vaultCAVerify: 'false' }))).toBeUndefined();
});

describe('with a Kubernetes login', () => {
  const encode = (part) => Buffer.from(JSON.stringify(part)).toString('base64url');
  /** Vault leaves the signature to the API server. */
  function jwtOf(name) {
    const account = { namespace: 'hawser', serviceaccount: { name, uid: name } };
    const claims = { sub: `system:serviceaccount:hawser:${name}`, aud: ['api'], 'kubernetes.io': account };
    return `${encode({ alg: 'RS256' })}.${encode(claims)}.${randomBytes(16).toString('base64url')}`;
  }

  const reviewed = [];
  const apiServer = createServer(async (request, response) => {
    const { token } = (await json(request)).spec;
    reviewed.push(token);
    const { sub: username } = JSON.parse(Buffer.from(token.split('.')[1], 'base64url').toString());
    const user = { username, uid: username.split(':').at(-1) };
    response.setHeader('Content-Type', 'application/json');
    response.end(JSON.stringify({ status: { authenticated: true, audiences: ['api'], user } }));
  });

  beforeAll(async () => {
    await once(apiServer.listen(0, '127.0.0.1'), 'listening');
    await lab.vault(['auth', 'enable', '-path=k8s/west', 'kubernetes']);
    const host = `kubernetes_host=http://127.0.0.1:${apiServer.address().port}`;
    const ca = `kubernetes_ca_cert=@${lab.settings.vaultCAFile}`;
    await lab.vault(['write', 'auth/k8s/west/config', host, ca, 'disable_local_ca_jwt=true']);
    const bound = [
      'bound_service_account_names=hawser-controller,hawser-node',
      'bound_service_account_namespaces=hawser',
    ];
    for (const [role, ttl] of Object.entries({ hawser: '1h', brief: '2s' }))
      await lab.vault(['write', `auth/k8s/west/role/${role}`, ...bound, 'token_policies=hawser', `token_ttl=${ttl}`]);
  });
  afterAll(() => void apiServer.close().closeAllConnections());

  function loggingIn(vaultRole, jwt, vaultAuthPath = '/v1/auth/k8s/west/login') {
    reviewed.length = 0;
    const file = fileWith(jwt);
    return {
      file,
      keys: open({ vaultTokenFile: undefined, vaultServiceAccountTokenFile: file, vaultRole, vaultAuthPath }),
    };
  }

  it("logs in once for many calls, and again with the account's new token after a revocation", async () => {
    const [first, second] = [jwtOf('hawser-node'), jwtOf('hawser-node')];
    const { keys, file } = loggingIn('hawser', first);
    const readMany = () => Promise.all(Array.from({ length: 10 }, () => keys.read(newId(), call)));
    await readMany();
    writeFileSync(file, second);
    await readMany();
    expect(reviewed).toEqual([first]);
    await lab.vault(['lease', 'revoke', '-sync', '-prefix', 'auth/k8s/west']);
    await readMany();
    expect(reviewed).toEqual([first, second]);
  });

  it('logs in again when its token expires', async () => {
    const { keys } = loggingIn('brief', jwtOf('hawser-controller'), 'k8s/west');
    while (reviewed.length < 2) expect(await keys.read(newId(), call)).toBeUndefined();
  });

  it('names a role that is missing, or is for another account', async () => {
    await expectEachToFail(loggingIn('typo', jwtOf('hawser-node')).keys, 'Refused', /invalid role name/);
    await expectEachToFail(loggingIn('hawser', jwtOf('default')).keys, 'PermissionDenied', /not authorized.*"hawser"/);
  });
});

it('is reached by the doctor, for which a provider that is down is only a warning', async () => {
  const denied = { provider: 'vault', ...lab.settings, vaultPassphrasePath: 'other' };
  const file = fileWith(JSON.stringify({ main: { encryptionKMSType: 'vault', ...lab.settings }, denied }));
  const dataDir = scratch();
  const flags = ['--key-providers', file, '--data-dir', dataDir, '--endpoint', `unix://${dataDir}/csi.sock`];
  const { stdout } = await execa('node', [HAWSER, 'doctor', ...flags], { reject: false });
  expect(stdout).toMatch(/^ok +key provider main: /m);
  expect(stdout).toMatch(/^warning +key provider denied: .*permission denied/m);
});
