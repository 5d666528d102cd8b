import { randomUUID } from 'node:crypto';
import type { Call } from '../../contracts/call.js';
import { InUse } from '../../errors.js';
import type { Holder } from '../../ledger/hold.js';
import type { HandleRequest } from '../api.js';
import type { Core } from '../core.js';
import { cleanUp } from '../../util/clean-up.js';
import { deleteWithKey, finishKeyRemoval } from '../encryption/key-removal.js';
import type { Operation } from '../operations/operation.js';
import { beingMoved, isInMove } from '../transfer/marks.js';
import type { OwnedVolume } from '../volumes/catalog.js';

/** Deletes a volume that is Hawser's and idle. Anything else that a handle may name is left as it is. */
export async function deleteVolume(core: Core, { handle }: HandleRequest, operation: Operation): Promise<void> {
  const { catalog } = core;
  if (!catalog.couldName(handle, 'volume')) return;
  const found = await catalog.findVolume(handle, operation);
  if (isInMove(found?.metadata.transfer)) throw new InUse(beingMoved(handle).message);
  await deleteFound(core, handle, found, operation);
  await catalog.foreign.forget(handle, 'volume', operation, found?.metadata.takenOver?.driver);
}

/** Deletes a volume with its key, or else finishes a deletion that was cut short. The caller has the handle's lock. */
export async function deleteFound(
  core: Core,
  handle: string,
  found: OwnedVolume | undefined,
  operation: Operation,
): Promise<void> {
  if (found) {
    await deleteWithKey(core, handle, found.metadata.encryption, operation, () => deleteIdle(core, found, operation));
  } else {
    await finishInterrupted(core, handle, operation);
    await finishKeyRemoval(core, handle, operation);
  }
}

export async function deleteIdle(core: Core, found: OwnedVolume, operation: Operation): Promise<void> {
  const { backend, ledger, machine } = core;
  const { handle, key, volume } = found;
  const holder: Holder = {
    token: randomUUID(),
    node: machine.node,
    bootId: machine.bootId,
    handle,
    ref: volume.ref,
    mode: 'Delete',
    failover: 'manual',
    state: 'held',
    pods: [],
    since: new Date().toISOString(),
  };
  try {
    await ledger.take(key, holder, operation);
    await refuseLosingSnapshots(core, found, operation);
    await operation.step('deleting', () => backend.volumes.delete(volume.ref, operation));
  } catch (error) {
    // A volume that is still there can be used again. Otherwise the hold stays, and tells the retry to finish.
    await cleanUp(operation, async (call) => {
      if ((await ledger.holder(key, holder.token, call)) && (await backend.volumes.get(volume.ref, call))) {
        await ledger.release(key, holder, call);
      }
    });
    throw error;
  }
  await ledger.endDeletions(key, operation);
}

async function refuseLosingSnapshots(
  { backend, catalog }: Core,
  { handle, volume }: OwnedVolume,
  call: Call,
): Promise<void> {
  if (!backend.traits.snapshotsGoWithVolume || !backend.snapshots) return;
  for await (const snapshot of backend.snapshots.listSnapshots(call)) {
    if (snapshot.volume !== volume.ref) continue;
    const name = catalog.ownSnapshot(snapshot)?.metadata.name ?? snapshot.ref;
    throw new InUse(
      `Volume ${handle} has the snapshot ${name}, which would be lost with it. Delete its snapshots first.`,
    );
  }
}

/** A deletion's hold proves that the volume was ours, when there is no volume left to carry the labels. */
export async function finishInterrupted(
  { backend, ledger }: Core,
  handle: string,
  operation: Operation,
  successor?: OwnedVolume,
): Promise<void> {
  for (const { key, holders } of await ledger.list({ handle }, operation)) {
    const deletion = holders.find((holder) => holder.mode === 'Delete' && holder.handle === handle);
    if (!deletion || key === successor?.key) continue;
    // Any volume that has the ref now is not the volume that the hold was taken on.
    if (!(await backend.volumes.get(deletion.ref, operation))) {
      await operation.step('deleting', () => backend.volumes.delete(deletion.ref, operation));
    }
    await ledger.endDeletions(key, operation);
  }
}
