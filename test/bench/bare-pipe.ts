// What one would type to copy a folder to another machine: `tar` through TLS into `tar`, and a flush.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { execa } from 'execa';
import { eventually } from '../lab/labs.js';
import { timed } from './csi-load.js';

/** Hawser's cipher, and its size of tar's records. */
const TLS = '-quiet -psk "$KEY" -tls1_3 -ciphersuites TLS_AES_128_GCM_SHA256';
const TAR = '--blocking-factor=256 --numeric-owner --xattrs --acls --directory="$FOLDER"';

const RECEIVE = `openssl s_server ${TLS} -nocert -naccept 1 -accept "$ADDRESS" | tar --extract --read-full-records ${TAR}
sync --file-system "$FOLDER"`;
const SEND = `tar --create --format=posix --sparse ${TAR} . | openssl s_client ${TLS} -no_ign_eof -nocommands -connect "$ADDRESS"`;

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as { port: number };
  server.close();
  return port;
}

/** Returns the milliseconds that it took, from when the receiver was listening. */
export async function barePipe(from: string, to: string) {
  const [port, KEY] = [await freePort(), randomBytes(32).toString('hex')];
  const run = (script: string, FOLDER: string) =>
    execa('bash', ['-eo', 'pipefail', '-c', script], { env: { ADDRESS: `127.0.0.1:${port}`, KEY, FOLDER } });
  const receiving = run(RECEIVE, to);
  const listening = `0100007F:${port.toString(16).toUpperCase().padStart(4, '0')} 00000000:0000 0A`;
  const isListening = () => readFileSync('/proc/net/tcp', 'utf8').includes(listening);
  await eventually(() => isListening() || Promise.reject(new Error('openssl does not listen.')), 10_000, 5);
  return timed(() => Promise.all([run(SEND, from), receiving]));
}
