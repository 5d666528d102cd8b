import { isAbsolute, resolve } from 'node:path';

/** `sun_path` has 108 bytes with its final NUL, and Node silently truncates a longer path. */
const MAX_PATH_BYTES = 107;

/** The path of the socket that `unix:///PATH`, or a bare absolute path, names. Throws a `RangeError` for anything else. */
export function socketPath(endpoint: string): string {
  const given = endpoint.replace(/^unix:(\/\/)?/, '');
  if (!isAbsolute(given)) {
    throw new RangeError(`"${endpoint}" is not the address of a unix socket. Write it as unix:///run/hawser/csi.sock.`);
  }
  const path = resolve(given);
  if (Buffer.byteLength(path) > MAX_PATH_BYTES) {
    throw new RangeError(`The path ${path} is too long for a socket. Choose one of at most ${MAX_PATH_BYTES} bytes.`);
  }
  return path;
}
