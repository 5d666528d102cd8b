import type { Channels } from '../../../cluster/channels.js';
import type { Call } from '../../../contracts/call.js';
import { PermissionDenied } from '../../../errors.js';
import type { LockKey } from '../../../util/keyed-lock.js';
import type { HandleRequest } from '../../api.js';
import type { NodeCore } from '../../node/node-core.js';
import { longCaller } from '../context.js';
import type { TransferWork } from '../work.js';
import type { Step, TransferNode } from './transfer-node.js';

/** A node's part in transfers. Its code is loaded at the first one, which keeps it out of start-up. */
export function transferWorkOf(core: NodeCore, channels: Channels): TransferWork {
  const node: TransferNode = { ...core, channels, sending: new Map() };
  const run =
    <Request extends HandleRequest, Result>(
      name: string,
      locks: (handle: string) => LockKey[],
      pick: (steps: typeof import('./steps.js')) => Step<Request, Result>,
    ) =>
    (request: Request, call: Call): Promise<Result> =>
      core.operations.run(
        { name, subject: request.handle, locks: locks(request.handle), request },
        longCaller(call),
        async (operation) => pick(await import('./steps.js'))(node, request, operation),
      );
  const handleLock = (handle: string): LockKey[] => [{ key: handle }];
  // A mount takes the handle's lock, and must not wait for these. The volume's mark is what refuses it.
  const transferLock = (handle: string): LockKey[] => [{ key: `transfer ${handle}` }];
  const both = (handle: string): LockKey[] => [...handleLock(handle), ...transferLock(handle)];
  return {
    // Every transfer begins with this, before it has written anything.
    listen: ({ peers }) =>
      core.machine.privileged
        ? channels.listen(peers)
        : Promise.reject(
            new PermissionDenied(
              `Hawser is not running as root on node ${core.machine.node}, so it cannot open volumes.`,
            ),
          ),
    progress: ({ channel }) => Promise.resolve(node.sending.get(channel) ?? {}),
    send: run('send', handleLock, (steps) => steps.whileScratchLasts(steps.send)),
    receive: run('receive', transferLock, (steps) => steps.whileScratchLasts(steps.receive)),
    depart: run('depart', both, (steps) => steps.depart),
    vacate: run('vacate', transferLock, (steps) => steps.vacate),
    sendRound: run('sendRound', transferLock, (steps) => steps.whileMoveLasts(steps.sendRound)),
    stay: run('stay', transferLock, (steps) => steps.stay),
    expect: run('expect', transferLock, (steps) => steps.expect),
    receiveRound: run('receiveRound', transferLock, (steps) => steps.whileMoveLasts(steps.receiveRound)),
    activate: run('activate', transferLock, (steps) => steps.activate),
    discard: run('discard', transferLock, (steps) => steps.discard),
  };
}
