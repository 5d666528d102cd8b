import { randomUUID } from 'node:crypto';
import { type Call, backgroundCall } from '../../contracts/call.js';
import type { Attributes } from '../../contracts/volume-manager.js';
import { type HawserError, Unavailable, messageOf, toHawserError } from '../../errors.js';
import { MODES } from '../../ledger/modes.js';
import { cleanUp } from '../../util/clean-up.js';
import { Loop } from '../../util/loop.js';
import { withTimeout } from '../../util/time.js';
import type { Usage } from '../api.js';
import type { Operation } from '../operations/operation.js';
import type { ResolvedVolume } from '../volumes/catalog.js';
import { discover, recordUsers } from './discovery.js';
import type { NodeWithHealth } from './health.js';
import { identify, newRecord, takeHold } from './holding.js';
import { KernelView } from './kernel-view.js';
import { isRaw } from './layers/records.js';
import { attributesOf, openSource } from './layers/source.js';
import { type NodeCore, implicitStagePath, volumeLock } from './node-core.js';
import type { AttachmentRecord } from './record.js';

const RECOVERY_MS = 60_000;
const MAX_BACK_OFF_MS = 30_000;

/** Errors that do not tell whether there is an attachment. */
const UNANSWERED = ['Unavailable', 'Timeout', 'NoSpace'];

/**
 * After the state file was lost, makes a record for a volume that this node may still have attached. Attaching it again
 * tells where it is, and the kernel tells who uses it. With `unheld`, it does so even if this node has no hold.
 */
export async function recover(
  node: NodeCore,
  found: ResolvedVolume,
  attributes: Attributes,
  call: Call,
  unheld = false,
): Promise<AttachmentRecord | undefined> {
  const { backend, ledger, machine, journal } = node;
  if (!journal.incomplete) return undefined;
  const holders = (await ledger.get(found.key, call))?.holders ?? [];
  const own = holders.find((holder) => holder.node === machine.node && holder.bootId === machine.bootId);
  if (own ? own.state !== 'held' || own.mode === 'Delete' || journal.issued(own.token) : !unheld) return undefined;

  const fresh = {
    ...newRecord(node, found, 'ReadWriteOnce', 'manual'),
    attributes: attributesOf(node, found, attributes),
  };
  // A token that the journal has issued would tell the janitor, and a retry, that a hold with no record has no attachment.
  const holder = own && own.mode !== 'Delete' ? { ...own, mode: own.mode } : { ...fresh.holder, token: randomUUID() };
  const record = { ...fresh, holder };
  // With no record yet, a failure leaves all as it is. Undoing the attach could cut off a pod.
  if (!own) await takeHold(node, record, call);
  const bottom = await openSource(node, record, found, { recovering: true }, call).catch(async (cause: unknown) => {
    if (own) throw notRecovered(found, cause);
    if (!call.signal.aborted && !UNANSWERED.includes(toHawserError(cause).code))
      await cleanUp(call, (late) => node.fencing.release(found.key, holder, late));
    throw cause;
  });
  const client = await identify(node, record, bottom.source, call);
  if (own?.client !== undefined && client !== own.client) {
    // That was a new attachment, so the one that the hold stands for had been undone when the state file was lost.
    await backend.volumes.detach(found.volume.ref, call, record.attributes);
    await node.fencing.release(found.key, own, call);
    return undefined;
  }
  if (client !== undefined) await ledger.recordClient(record.key, record.holder, client, call);
  return recordUsers(
    node,
    { ...record, holder: { ...record.holder, client } },
    await discover(node, found.key, bottom, call),
  );
}

/** After the state file was lost, a path that has no record may still be the volume's. `settle` runs under the volume's lock. */
export async function recoverAt(
  node: NodeCore,
  path: string,
  handle: string | undefined,
  operation: Operation,
  settle: (record: AttachmentRecord | undefined) => Promise<void>,
): Promise<void> {
  if (!node.journal.incomplete || node.journal.at(path)) return;
  const unanswered: HawserError[] = [];
  const failed = (error: unknown): undefined => {
    const failure = toHawserError(error);
    if (UNANSWERED.includes(failure.code)) unanswered.push(failure);
    else operation.log.debug('No attachment was recovered.', { error: failure.message });
  };
  const volumes = handle
    ? Promise.all([node.catalog.locate(handle, {}, operation)])
    : unrecordedVolumes(node, operation);
  for (const found of (await volumes.catch(failed)) ?? []) {
    const work = async (): Promise<void> => {
      if (!node.journal.get(found.key)) await settle(await recover(node, found, {}, operation, true));
    };
    await operation.withLocks(volumeLock(found.key), work).catch(failed);
  }
  // A raw stage has no mount to show, so "nothing to undo" needs an answer from the storage and the ledger.
  const [first] = unanswered;
  if (first && !node.journal.at(path)) throw first;
}

/**
 * Whether a recovered attachment has what a stage or a publish asks for already, as when the answer to the first attempt
 * was lost with the driver. It takes no new user, but such a retry must succeed.
 */
export async function isRetry(
  node: NodeWithHealth,
  key: string,
  wanted: { path: string; usage: Usage; isStage: boolean; readOnly?: boolean },
  call: Call,
): Promise<boolean> {
  const { path, usage, isStage } = wanted;
  const record = node.journal.get(key);
  if (!record?.recovered || record.phase !== 'ready' || isRaw(record) !== (usage.block === true)) return false;
  const readOnly = !MODES[usage.mode].writes || wanted.readOnly === true;
  const mount = record.targets.some((target) => target.path === path) && new KernelView(node, record).showing(path);
  // A raw volume has no mount for its stage.
  if (!(isStage && isRaw(record)) && (!mount || mount.options.includes('ro') !== readOnly)) return false;
  const holder = await node.ledger.holder(record.key, record.holder.token, call);
  return holder?.state === 'held' && (await node.health.examine(record, call)).fault === undefined;
}

/** While this node holds the volume, an attachment that cannot be found must not pass for one that is gone. */
function notRecovered({ handle }: ResolvedVolume, cause: unknown): Unavailable {
  const message = `This node holds volume ${handle}, and has lost its state file. Finding the attachment failed: ${messageOf(cause)}`;
  return new Unavailable(message, { cause });
}

/** The volumes that a mount with no record may be of: those that this node holds, or has staged in its own folder. */
async function unrecordedVolumes(node: NodeCore, call: Call): Promise<ResolvedVolume[]> {
  const { catalog, ledger, machine, mounter, journal } = node;
  const held = new Set((await ledger.list({ node: machine.node }, call)).map(({ key }) => key));
  const table = mounter.table();
  const isInUse = (key: string): boolean => held.has(key) || table.at(implicitStagePath(node, key)) !== undefined;
  return (await catalog.volumes(call)).filter(({ key }) => !journal.get(key) && isInUse(key));
}

/**
 * After the state file was lost, recovers what this node holds or had mounted by hand, until none of that fails. No call
 * may ever name a volume that was unstaged while the store was away, and its hold would stay.
 */
export async function recoverAll(node: NodeCore, signal: AbortSignal): Promise<void> {
  if (!node.journal.incomplete) return;
  const name = 'finding the mounts from before the state file was lost';
  await new Loop({ name, log: node.log, maxBackOffMs: MAX_BACK_OFF_MS }, () =>
    recoverEach(node, signal),
  ).runUntilSuccess(signal);
}

async function recoverEach(node: NodeCore, signal: AbortSignal): Promise<void> {
  const { log, mounter, journal, operations } = node;
  const failures: unknown[] = [];
  for (const found of await withTimeout(RECOVERY_MS, signal, (brief) =>
    unrecordedVolumes(node, backgroundCall(log, brief)),
  )) {
    const { key } = found;
    await operations
      .run({ name: 'tidy', subject: key, locks: volumeLock(key) }, { signal, timeoutMs: RECOVERY_MS }, async (call) => {
        const isStaged = mounter.table().at(implicitStagePath(node, key)) !== undefined;
        if (!journal.get(key)) await recover(node, found, {}, call, isStaged);
      })
      .catch((error: unknown) => failures.push(error));
  }
  if (failures.length > 0) throw failures[0];
}
