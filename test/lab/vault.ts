import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { freePorts, makeCertificates } from './etcd.js';
import { cachedProgram, eventually, install, scratch } from './labs.js';

export type VaultLab = Awaited<ReturnType<typeof startVault>>;

/** The one in docs/key-providers.md. */
export const POLICY = `path "secret/config"            { capabilities = ["read"] }
path "secret/data/hawser/*"     { capabilities = ["create", "read", "update"] }
path "secret/metadata/hawser/*" { capabilities = ["delete"] }
`;

/**
 * Vault, in memory, with KV version 2 at `secret` and a token that has only `POLICY`. `prefix` is a command that enters the
 * machine to run it on: for the cluster, `startVault({ prefix: kube.prefix('cp'), host: '10.77.0.1' })`.
 */
export async function startVault({ prefix = ['env'], host = '127.0.0.1', tls = false } = {}) {
  await install('vault', ...(tls ? (['etcd'] as const) : []));
  const dir = scratch();
  const [port] = await freePorts(1);
  const certificates = tls ? await makeCertificates() : undefined;
  const address = `${tls ? 'https' : 'http'}://${host}:${port}`;
  const security = certificates
    ? { tls_cert_file: certificates.certFile, tls_key_file: certificates.keyFile }
    : { tls_disable: true };
  const config = { storage: { inmem: {} }, listener: { tcp: { address: `${host}:${port}`, ...security } } };
  writeFileSync(join(dir, 'vault.json'), JSON.stringify({ ...config, api_addr: address, disable_mlock: true }));

  const variables = [`HOME=${dir}`, `VAULT_ADDR=${address}`, `VAULT_CACERT=${certificates?.caFile ?? ''}`];
  if (tls) variables.push('VAULT_TLS_SERVER_NAME=localhost');
  const enter = (...command: string[]) => [...prefix.slice(1), 'env', ...variables, ...command];
  const program = cachedProgram('vault');
  // The prefix may fork, so the shell notes the id that Vault itself will have.
  const start = ['sh', '-c', 'echo $$ >"$HOME/pid"; exec "$@"', 'sh', program, 'server', `-config=${dir}/vault.json`];
  const server = execa(prefix[0], enter(...start), { stdio: 'ignore', reject: false });
  /** Runs the `vault` command as root, and returns what it prints. */
  const vault = async (args: string[], input?: string, stripFinalNewline = true) =>
    (await execa(prefix[0], enter(program, ...args), { input, stripFinalNewline })).stdout;

  const init = ['operator', 'init', '-key-shares=1', '-key-threshold=1', '-format=json'];
  const { root_token, unseal_keys_b64 } = JSON.parse(await eventually(() => vault(init), 60_000, 100));
  const unseal = () => vault(['operator', 'unseal', unseal_keys_b64[0]]);
  variables.push(`VAULT_TOKEN=${root_token}`);
  await unseal();
  await vault(['secrets', 'enable', '-path=secret', '-version=2', 'kv']);
  await vault(['policy', 'write', 'hawser', '-'], POLICY);
  const token = await vault(['token', 'create', '-policy=hawser', '-field=token']);
  const tokenFile = join(dir, 'token');
  writeFileSync(tokenFile, `${token}\n`);
  // A new mount refuses requests for a moment.
  await eventually(() => vault(['read', 'secret/config']), 30_000, 100);

  /** A provider's settings. With `provider: 'vault'`, they are an entry of the providers' file. */
  const settings = {
    vaultAddress: address,
    vaultPassphrasePath: 'hawser',
    vaultTokenFile: tokenFile,
    ...(certificates && { vaultCAFile: certificates.caFile }),
    // The certificate is for loopback.
    ...(tls && host !== '127.0.0.1' && { vaultTLSServerName: 'localhost' }),
  };
  const providersFile = join(dir, 'key-providers.json');
  writeFileSync(providersFile, JSON.stringify({ vault: { provider: 'vault', ...settings } }));
  return {
    address,
    token,
    rootToken: root_token as string,
    settings,
    /** For `--key-providers`. It has one provider, whose id is `vault`. */
    providersFile,
    vault,
    unseal,
    /** The ids of all keys, sorted. */
    async keys(): Promise<string[]> {
      const listed = await vault(['kv', 'list', '-format=json', 'secret/hawser']).catch((error) => {
        if (error.stdout?.trim() === '{}') return '[]';
        throw error;
      });
      return JSON.parse(listed).sort();
    },
    /** Exactly what a pipe to cryptsetup would carry. */
    passphrase: (id: string) => vault(['kv', 'get', '-field=passphrase', `secret/hawser/${id}`], undefined, false),
    async stop() {
      await execa(prefix[0], enter('sh', '-c', 'kill -KILL "$(cat "$HOME/pid")"'));
      await server;
    },
  };
}
