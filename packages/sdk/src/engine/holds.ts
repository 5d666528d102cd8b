import { backgroundCall } from '../contracts/call.js';
import type { Holds } from './api.js';
import type { Core } from './core.js';

export function holdsOf({ ledger, fencing, operations, log }: Core): Holds {
  return {
    list: (filter, caller) =>
      operations.run({ name: 'listHolds', subject: 'the ledger' }, caller, (call) => ledger.list(filter, call)),
    get: (key, caller) => operations.run({ name: 'getHold', subject: key }, caller, (call) => ledger.get(key, call)),
    watch: (listener, signal) => ledger.watch(undefined, listener, backgroundCall(log, signal)),
    // It does not wait for the volume's lock: a stuck operation is often the reason for the fence.
    revoke: ({ key, token, reason }, caller) =>
      operations.run({ name: 'fence', subject: key, locks: [{ key: token }] }, caller, (call) =>
        fencing.revoke(key, token, reason, call),
      ),
    annotate: ({ key, message }, caller) =>
      operations.run({ name: 'annotateHold', subject: key }, caller, (call) => ledger.annotate(key, message, call)),
  };
}
