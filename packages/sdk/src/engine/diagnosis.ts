import type { Finding } from '../contracts/abilities.js';
import { backgroundCall } from '../contracts/call.js';
import { Logger } from '../log.js';
import { abortable } from '../util/time.js';
import { type BackendOptions, assemble } from './assembly.js';

/** Has a back end check itself, if it has `diagnostics`. No engine starts, so it is safe beside one that runs. */
export async function diagnoseBackend(options: BackendOptions, signal: AbortSignal): Promise<readonly Finding[]> {
  const { container, parts } = assemble(options);
  const call = backgroundCall(container.get(Logger), signal);
  return parts.diagnostics ? abortable(parts.diagnostics.diagnose(call), signal) : [];
}
