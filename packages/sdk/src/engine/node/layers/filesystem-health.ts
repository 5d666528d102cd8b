import { type Call, withSignal } from '../../../contracts/call.js';
import type { AttachmentFault } from '../../../contracts/volume-manager.js';
import { messageOf } from '../../../errors.js';
import { type Mount, hasStopped } from '../../../host/mount-table.js';
import { answersAtOnce } from '../../../host/usage.js';
import { MODES } from '../../../ledger/modes.js';
import { abortable, seconds, withTimeout } from '../../../util/time.js';
import type { NodeCore } from '../node-core.js';
import type { AttachmentRecord } from '../record.js';
import { ANSWER_MS, checkPresent, checkStalled } from './faults.js';
import type { Check, Examination, HealthState } from './layer.js';

const DEAD_MOUNT = /ENOTCONN|not connected|ESHUTDOWN|endpoint shutdown|ESTALE|Stale file|EIO|Input\/output error/;

const STOPPED: AttachmentFault = {
  state: 'dead',
  problem: "The filesystem has stopped writing after an error. See the node's kernel log.",
};

export async function checkFilesystem(
  node: NodeCore,
  record: AttachmentRecord,
  check: Check,
  call: Call,
): Promise<Examination> {
  const { kernel, state, thorough } = check;
  const mount = kernel.visibleMount();
  const writable = MODES[record.holder.mode].writes && mount?.options.includes('rw') ? mount : undefined;
  // After an error, btrfs and older kernels' ext4 go read-only.
  const stopped = writable && (writable.filesystemOptions.includes('ro') || hasStopped(writable));
  const fault =
    (await checkPresent(record, check)) ??
    (stopped ? STOPPED : undefined) ??
    (await checkStalled(node, record, check)) ??
    (thorough && writable ? await checkJournal(node, writable, state, call) : undefined);
  return !fault && mount && (thorough || answersAtOnce(mount.type)) ? readUsage(node, mount, call) : { fault };
}

/** After a commit has failed, ext4 looks healthy until somebody begins the next transaction. */
async function checkJournal(
  { mounter }: NodeCore,
  { type, path }: Mount,
  state: HealthState,
  call: Call,
): Promise<AttachmentFault | undefined> {
  if (!mounter.tryJournal || !type.startsWith('ext')) return undefined;
  const pending = (state.journalCheck ??= mounter
    .tryJournal(path)
    .then(
      () => undefined,
      () => STOPPED,
    )
    .finally(() => (state.journalCheck = undefined)));
  return withTimeout(ANSWER_MS, call.signal, (signal) => abortable(pending, signal)).catch(() => ({
    state: 'stuck',
    problem: `The filesystem has taken no write for ${seconds(ANSWER_MS)}. It is frozen, or its storage is stalled.`,
  }));
}

async function readUsage({ mounter }: NodeCore, { path }: Mount, call: Call): Promise<Examination> {
  try {
    const usage = await call.step(`asking ${path} for its usage`, () =>
      withTimeout(ANSWER_MS, call.signal, (signal) => abortable(mounter.usage(path, withSignal(call, signal)), signal)),
    );
    return { usage };
  } catch (error) {
    const reason = messageOf(error);
    return {
      fault: {
        state: DEAD_MOUNT.test(reason) ? 'dead' : 'stuck',
        problem: `The filesystem does not answer: ${reason}`,
      },
    };
  }
}
