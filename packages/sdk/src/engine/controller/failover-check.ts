import { type Call, backgroundCall } from '../../contracts/call.js';
import { HawserError, InvalidArgument, toHawserError } from '../../errors.js';
import type { Core } from '../core.js';

/** Throws unless volumes with these parameters could be failed over, so that nobody finds out during an outage. */
export async function checkFailover({ backend }: Core, parameters: unknown, call: Call): Promise<void> {
  const { fencer, scope, name } = backend;
  if (scope !== 'cluster' || fencer?.reach !== 'client') {
    const reason = scope === 'cluster' ? 'cannot fence a single client' : 'keeps each volume on one node';
    throw new InvalidArgument(`"failover: auto" is refused, because the ${name} back end ${reason}. Remove it.`);
  }
  if (parameters === undefined) return;
  try {
    // A failover has no secrets, so this check gets none either.
    await call.step('checking the right to fence', async () =>
      fencer.verify?.(parameters, backgroundCall(call.log, call.signal)),
    );
  } catch (cause) {
    const { code, message } = toHawserError(cause);
    const transient = code === 'Unavailable' || code === 'Timeout';
    throw new HawserError(transient ? code : 'InvalidArgument', `"failover: auto" is refused. ${message}`, { cause });
  }
}
