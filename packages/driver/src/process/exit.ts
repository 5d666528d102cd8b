import { createRequire } from 'node:module';
import type koffi from 'koffi';

/** Ends the process now. `process.exit` waits for libuv's pool, where a thread may be stuck on a dead mount forever. */
export function exitNow(code: number): void {
  const ffi = createRequire(import.meta.url)('koffi') as typeof koffi;
  ffi.load(null).func('void _exit(int status)')(code);
}
