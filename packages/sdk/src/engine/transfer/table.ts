import { z } from 'zod';
import { toOwner } from '../../cluster/routing/routes.js';
import type { Call } from '../../contracts/call.js';
import { InUse, Refused } from '../../errors.js';
import { refusalOf } from '../../ledger/admission.js';
import type { LockKey } from '../../util/keyed-lock.js';
import type { Caller, ClassParameters, HandleRequest, VolumeInfo, VolumeOrigin } from '../api.js';
import { noAnswer, volumeInfoSchema } from '../controller/answers.js';
import { deleteFound, finishInterrupted } from '../controller/deletion.js';
import type { OperationTable } from '../controller/dispatch.js';
import { confirmedSnapshot } from '../controller/snapshots.js';
import type { Core } from '../core.js';
import { type KeyAddress, headerOf, keyAddressSchema } from '../encryption/encryption.js';
import type { Operation } from '../operations/operation.js';
import type { OwnedVolume } from '../volumes/catalog.js';
import { contentsLabel, originLabels, transferLabels } from '../volumes/labels.js';
import { isHidden, refuseInTransfer } from './marks.js';
import type { Received } from './work.js';

// The steps of a transfer that need the storage system, and no attachment. They run as the controller's operations do.

type Marked = HandleRequest & { readonly id: string };

export interface OriginInfo {
  readonly name: string;
  readonly kind: VolumeInfo['kind'];
  readonly size: number;
  /** A volume's. */
  readonly pool?: string;
  /** The back end's own. */
  readonly parameters: ClassParameters;
  readonly encryption?: { readonly key?: KeyAddress };
  /** The handle of a snapshot's volume. */
  readonly origin?: string;
  readonly isUsed: boolean;
  readonly isEncryptedByStorage?: boolean;
}

export interface TransferOperations {
  describeOrigin(request: VolumeOrigin, caller?: Caller): Promise<OriginInfo>;
  /** Labels a volume that was filled with what it now holds. */
  labelDraft(request: Marked & Received & { readonly origin?: VolumeOrigin }, caller?: Caller): Promise<void>;
  /** Leaves any other transfer's mark. */
  clearMark(request: Marked, caller?: Caller): Promise<VolumeInfo>;
  /** Returns `false`, and leaves it, if the volume that has the handle is not, or no longer, this transfer's hidden one. */
  deleteDraft(request: Marked, caller?: Caller): Promise<boolean>;
  /** Marks an idle volume. `key` is the snapshot's. */
  beginRollback(
    request: Marked & { readonly wasWhole: boolean; readonly key?: KeyAddress },
    caller?: Caller,
  ): Promise<void>;
  /** Returns `false` if the back end leaves it to the engine. */
  rollBackNatively(request: Marked & { readonly snapshot: string }, caller?: Caller): Promise<boolean>;
}

type RequestOf<Name extends keyof TransferOperations> = Parameters<TransferOperations[Name]>[0];

const changesHandle = {
  subject: ({ handle }: HandleRequest): string => handle,
  locks: ({ handle }: HandleRequest): LockKey[] => [{ key: handle }],
};

export const TRANSFER_OPERATIONS: OperationTable<TransferOperations> = {
  describeOrigin: {
    subject: ({ handle }) => handle,
    run: describeOrigin,
    route: (routing, request) => toOwner<VolumeOrigin, OriginInfo>(request.kind)(routing, request),
    answer: z.lazy(() =>
      z.object({
        name: z.string(),
        kind: z.enum(['block', 'filesystem']),
        size: z.number(),
        pool: z.string().optional(),
        parameters: z.record(z.string(), z.string()),
        encryption: z.object({ key: keyAddressSchema.optional() }).optional(),
        origin: z.string().optional(),
        isUsed: z.boolean(),
        isEncryptedByStorage: z.boolean().optional(),
      }),
    ),
  },
  labelDraft: { ...changesHandle, run: labelDraft, route: toOwner('volume'), answer: noAnswer },
  clearMark: {
    ...changesHandle,
    run: clearMark,
    async route(routing, request) {
      const volume = await toOwner<Marked, VolumeInfo>('volume')(routing, request);
      await routing.placements.amend(request.handle, { volume }, routing.call.signal);
      return volume;
    },
    answer: volumeInfoSchema,
  },
  deleteDraft: {
    ...changesHandle,
    run: deleteDraft,
    async route({ call, owners, placements, rpc, send }, request) {
      const isGone = await send(await owners.find(request.handle, 'volume', rpc), request);
      if (isGone) await placements.remove(request.handle, call.signal);
      return isGone;
    },
    answer: z.boolean(),
  },
  beginRollback: {
    ...changesHandle,
    run: beginRollback,
    route: toOwner('volume'),
    answer: noAnswer,
  },
  rollBackNatively: { ...changesHandle, run: rollBackNatively, route: toOwner('volume'), answer: z.boolean() },
};

async function describeOrigin(core: Core, { kind, handle }: VolumeOrigin, call: Call): Promise<OriginInfo> {
  const found =
    kind === 'volume' ? await core.catalog.steadyVolume(handle, call) : await confirmedSnapshot(core, handle, call);
  const [item, { name, encryption, origin, contents }] = [
    'volume' in found ? found.volume : found.snapshot,
    found.metadata,
  ];
  return {
    name,
    kind: item.kind,
    size: item.size - headerOf(encryption),
    pool: 'volume' in found ? found.volume.pool : undefined,
    parameters: (await core.backend.classes?.parametersOf(kind, item.ref, call)) ?? {},
    encryption: encryption && { key: encryption.key },
    origin,
    isUsed: contents === 'used',
    isEncryptedByStorage: await core.backend.classes?.isEncrypted?.(kind, item.ref, call),
  };
}

async function labelDraft(core: Core, request: RequestOf<'labelDraft'>, call: Call): Promise<void> {
  const { blank, fsType, origin } = request;
  const { volume } = await withOwnMark(core, request, call);
  const labels = {
    ...(origin && originLabels(origin)),
    ...(!blank && { ...contentsLabel('used', volume.id), ...(fsType && { fs: fsType }) }),
  };
  if (Object.keys(labels).length > 0) await core.backend.volumes.label(volume.ref, labels, call);
}

async function clearMark({ backend, catalog }: Core, { handle, id }: Marked, call: Call): Promise<VolumeInfo> {
  const found = await catalog.volume(handle, call);
  if (found.metadata.transfer?.id !== id) return catalog.describe(found);
  await backend.volumes.label(found.volume.ref, transferLabels(found.metadata, undefined), call);
  return catalog.describe(await catalog.volume(handle, call));
}

/** The mark is read under the deletion's lock, since a retry may have made the volume anew, and even handed it out. */
async function deleteDraft(core: Core, { handle, id }: Marked, operation: Operation): Promise<boolean> {
  const found = await core.catalog.findVolume(handle, operation);
  const mark = found?.metadata.transfer;
  const isOther = found !== undefined && !(mark?.id === id && isHidden(mark));
  await (isOther ? finishInterrupted(core, handle, operation, found) : deleteFound(core, handle, found, operation));
  return !isOther;
}

async function beginRollback(core: Core, request: RequestOf<'beginRollback'>, call: Call): Promise<void> {
  const { backend, catalog, keys } = core;
  const { handle, id, key, wasWhole } = request;
  const found = await catalog.volume(handle, call);
  const { metadata, volume } = found;
  if (wasWhole || metadata.transfer?.state !== 'rewinding') refuseInTransfer(found);
  await refuseHeld(core, found, call);
  // The header goes back too, to the passphrases of that time.
  const own = metadata.encryption?.key;
  if (own && key && !own.foreign) await keys.add(own, (await keys.require(key, handle, call)).passphrases, call);

  await backend.volumes.label(volume.ref, transferLabels(metadata, { state: 'rewinding', id }), call);
  // A mount takes its hold and then reads the mark.
  await refuseHeld(core, found, call);
}

async function rollBackNatively(core: Core, request: RequestOf<'rollBackNatively'>, call: Call): Promise<boolean> {
  const { volume } = await withOwnMark(core, request, call);
  // A move may have left the snapshot on another node.
  const { snapshot } = (await core.catalog.findSnapshot(request.snapshot, call)) ?? {};
  // Storage systems shrink a volume to its snapshot, and its claim would not follow.
  if (!snapshot || (volume.kind === 'block' && snapshot.size !== volume.size)) return false;
  return call.step(
    'rolling back',
    async () => (await core.backend.rollback?.rollBack(volume.ref, snapshot.ref, call)) ?? false,
  );
}

async function withOwnMark({ catalog }: Core, { handle, id }: Marked, call: Call): Promise<OwnedVolume> {
  const found = await catalog.volume(handle, call);
  if (found.metadata.transfer?.id === id) return found;
  throw new Refused(`Volume ${handle} is no longer this transfer's, and was left alone.`);
}

async function refuseHeld({ backend, ledger }: Core, { handle, key }: OwnedVolume, call: Call): Promise<void> {
  const holders = (await ledger.get(key, call))?.holders ?? [];
  const refusal = refusalOf({ node: '', handle, mode: 'ReadWriteOncePod' }, holders, backend.fencer?.reach);
  if (refusal !== undefined) throw new InUse(refusal);
}
