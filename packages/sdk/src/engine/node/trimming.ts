import type { Call } from '../../contracts/call.js';
import { Refused, Unavailable, messageOf, toHawserError } from '../../errors.js';
import { CommandFailed } from '../../host/executor.js';
import { MODES } from '../../ledger/modes.js';
import { digest } from '../../util/digest.js';
import { Loop } from '../../util/loop.js';
import type { Caller } from '../api.js';
import { DEFAULT_TRIM_MS } from '../volumes/shared-parameters.js';
import type { NodeWithHealth } from './health.js';
import { KernelView } from './kernel-view.js';
import { deviceOf, isRaw } from './layers/records.js';
import { volumeLock } from './node-core.js';
import { type AttachmentRecord, isStatic } from './record.js';
import type { Held } from './work.js';

const ROUND_MS = 30_000;

/** A scheduled trim that takes longer is stopped, so that the other volumes get theirs. */
const LIMIT_MS = 3600_000;

/** Tells the storage which blocks of a mounted filesystem are free. */
export function trim(node: NodeWithHealth, held: Held, caller: Caller): Promise<{ bytes: number }> {
  const { jobRunner, journal, ledger, machine, mountUsers, operations } = node;
  const { key, token } = held;
  return operations.run(
    { name: 'trim', subject: key, locks: [{ key: `trim ${key}` }], request: held },
    caller,
    async (operation) => {
      const record = journal.get(key);
      if (
        record?.holder.token !== token ||
        record.phase !== 'ready' ||
        (await ledger.holder(key, token, operation))?.state !== 'held'
      )
        throw new Unavailable(`The volume is no longer mounted on node ${machine.node}. Try again.`);
      const { handle } = record.holder;
      if (isRaw(record))
        throw new Refused(
          `Volume ${handle} is used as a raw block device, so only its user knows which blocks are free.`,
        );
      const job = { kind: 'trim', subject: handle };
      return jobRunner.run(job, operation, (call) =>
        mountUsers.run(key, call, (using) => runFstrim(node, record, using)),
      );
    },
  );
}

/** Trims one volume at a time, each at its own moment of its period, until the signal aborts. */
export function trimOnSchedule(node: NodeWithHealth, signal: AbortSignal): Promise<void> {
  const { health, journal, log, operations } = node;
  const round = async (): Promise<void> => {
    for (const record of journal.all()) {
      const [{ key, holder }, trimmedAt] = [record, Date.now()];
      if (!isTrimDue(record, trimmedAt) || health.faultOf(record)) continue;
      const noteTrim = async (): Promise<void> => {
        const now = journal.get(key);
        if (now?.holder.token === holder.token) await journal.save({ ...now, trimmedAt });
      };
      try {
        await operations.run(
          { name: 'scheduleTrim', subject: key, locks: volumeLock(key) },
          { signal, timeoutMs: ROUND_MS },
          noteTrim,
        );
        await trim(node, { key, token: holder.token }, { signal, timeoutMs: LIMIT_MS });
      } catch (error) {
        const severity = toHawserError(error).code === 'Refused' ? 'debug' : 'warn';
        log[severity]('A volume was not trimmed.', { handle: holder.handle, error: messageOf(error) });
      }
    }
  };
  return new Loop({ name: 'trimming the volumes', log, intervalMs: ROUND_MS }, round).run(signal);
}

/**
 * The moments come from the volume's key and the clock alone. So volumes are spread over the period, and one whose pod
 * restarts every day still gets its weekly trim. A static volume is written to only when somebody asks.
 */
function isTrimDue(record: AttachmentRecord, now: number): boolean {
  const { key, holder, phase, trimMs = DEFAULT_TRIM_MS, trimmedAt = Date.parse(holder.since) } = record;
  const isTrimmed = deviceOf(record) !== undefined && !isRaw(record) && MODES[holder.mode].writes && !isStatic(record);
  const period = (time: number): number => Math.floor((time + parseInt(digest(key, 10), 16)) / trimMs);
  return phase === 'ready' && isTrimmed && trimMs > 0 && period(now) !== period(trimmedAt);
}

async function runFstrim(node: NodeWithHealth, record: AttachmentRecord, call: Call): Promise<{ bytes: number }> {
  const root = new KernelView(node, record).visibleRoot();
  // The blocks of a deleted file are not free until the journal has committed that.
  await node.executor.run(['sync', '--file-system', '--', root], call);
  const { stdout } = await node.executor.run(['fstrim', '--verbose', '--', root], call).catch((cause: unknown) => {
    if (!(cause instanceof CommandFailed) || !cause.result.stderr.includes('not supported')) throw cause;
    throw new Refused(
      `The device of volume ${record.holder.handle} takes no discards: its storage has none, or it is encrypted and has "trim: never".`,
      { cause },
    );
  });
  const bytes = /\((\d+) bytes\) trimmed/.exec(stdout)?.[1];
  if (bytes === undefined)
    throw new Unavailable(`fstrim did not say what it has trimmed of volume ${record.holder.handle}.`);
  return { bytes: Number(bytes) };
}
