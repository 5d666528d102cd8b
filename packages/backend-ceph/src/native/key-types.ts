import { Refused } from '@hawser/sdk';
import { loadLibrary } from './bindings.js';

// A key's first two bytes are its type. Ceph 19.2.6, 20.2.4 and Linux 7.0 added the second one. Distributions have
// backported it, so a version says nothing, and the client itself is asked.

const AES = 1;
const AES256K = 2;

/**
 * `CryptoHandler::create(int)`, by which librados reads a key, and which Ceph 20 has in `ceph::auth`. The C interface
 * cannot tell without a cluster.
 */
const CREATE_HANDLER = ['_ZN13CryptoHandler6createEi', '_ZN4ceph4auth13CryptoHandler6createEi'];

/** Each question allocates a handler that is never freed, so it is asked once. */
const knownToLibrados = new Map<number, boolean>();

const OLDER_KEY = 'give Hawser a user whose key was made with `--key-type aes`';

function typeOf(key: string | undefined): number {
  const bytes = Buffer.from(key ?? '', 'base64');
  return bytes.length < 2 ? 0 : bytes.readUInt16LE();
}

function nameOf(type: number): string {
  return type === AES256K ? 'aes256k' : String(type);
}

function askLibrados(type: number): boolean {
  const library = loadLibrary('librados.so.2');
  for (const symbol of CREATE_HANDLER) {
    try {
      return library.func(symbol, 'void *', ['int'])(type) !== null;
    } catch {
      continue;
    }
  }
  // A librados that cannot be asked gets to try the key.
  return true;
}

/** librados fails on such a key with the same error as on a wrong monitor address. `what` names the key. */
export function refuseUnknownKeyType(key: string | undefined, what: string): void {
  const type = typeOf(key);
  if (type <= AES) return;
  if (!knownToLibrados.has(type)) knownToLibrados.set(type, askLibrados(type));
  if (knownToLibrados.get(type)) return;
  throw new Refused(
    `${what} is of the type ${nameOf(type)}, which the installed librados cannot use. Build the image with the ` +
      `libraries of the cluster's release (see docs/ceph.md), or ${OLDER_KEY}.`,
  );
}

/** The error for a key that the kernel would not take, or `undefined` if every kernel knows its type. */
export function keyTooNewForKernel(
  key: string | undefined,
  user: string,
  instead: string,
  cause: Error,
): Error | undefined {
  const type = typeOf(key);
  if (type <= AES) return undefined;
  return new Refused(
    `The key of client.${user} is of the type ${nameOf(type)}, which the kernel's client needs Linux 7.0 or a backport ` +
      `for (${cause.message}). Upgrade the kernel, choose "mounter: ${instead}", or ${OLDER_KEY}.`,
    { cause },
  );
}
