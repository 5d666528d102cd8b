import { join } from 'node:path';
import { InvalidArgument, PermissionDenied, type Secrets } from '@hawser/sdk';
import { type Config, USER } from '../config.js';
import type { Connection, Login } from '../native/connection.js';
import { refuseUnknownKeyType } from '../native/key-types.js';
import { readIfPresent } from '../read-if-present.js';
import { isKeyring, keyInKeyring, normalKey } from './keyring.js';

type Credentials = Pick<Login, 'user' | 'key'>;

/** The call's own credentials, or else the configured ones. */
export function credentialsFor(secrets: Secrets, { secretDir, keyFile, user }: Config): Credentials {
  const given =
    fromSecret((name) => secrets[name]?.trim() ?? '', "The call's Secret") ??
    (secretDir === undefined ? undefined : fromSecret((name) => readIfPresent(join(secretDir, name)), secretDir));
  if (given) return given;
  if (keyFile === undefined) return { user };
  const text = readIfPresent(keyFile);
  return {
    user,
    key: checked(isKeyring(text) ? keyInKeyring(text, user) : text, `The key of client.${user} in ${keyFile}`),
  };
}

/** Whether the settings name a key, good or bad. */
export function hasOwnKey({ secretDir, keyFile }: Config): boolean {
  const inSecret = (name: string): boolean => secretDir !== undefined && readIfPresent(join(secretDir, name)) !== '';
  return keyFile !== undefined || ['userKey', 'adminKey'].some(inSecret);
}

function fromSecret(read: (name: string) => string, where: string): Credentials | undefined {
  for (const role of ['user', 'admin']) {
    const [user, key] = [read(`${role}ID`).replace(/^client\./, ''), read(`${role}Key`)];
    if (user === '' && key === '') continue;
    if (!USER.test(user)) throw new InvalidArgument(`${where} has no Ceph user's name in "${role}ID". Add it.`);
    return { user, key: checked(key, `${where}'s "${role}Key"`) };
  }
  return undefined;
}

function checked(given: string | undefined, what: string): string {
  const key = normalKey(given ?? '');
  if (key === undefined)
    throw new PermissionDenied(`${what} is missing or is not a Ceph key. Use what \`ceph auth get-key\` prints.`);
  refuseUnknownKeyType(key, what);
  return key;
}

/** A ceph.conf with which one of Ceph's programs logs in just as this connection did. It holds the key. */
export function configOf({ login }: Connection, settings: Readonly<Record<string, string>> = {}): string {
  const all = { mon_host: login.monitors?.join(','), key: login.key, log_file: '', admin_socket: '', ...settings };
  const lines = Object.entries(all).flatMap(([name, value]) =>
    value === undefined ? [] : `${name} = ${JSON.stringify(value)}`,
  );
  return [readIfPresent(login.configFile), `[client.${login.user}]`, ...lines, ''].join('\n');
}
