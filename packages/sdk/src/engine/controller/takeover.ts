import { type Routing, refuseUnknownNode } from '../../cluster/routing/routes.js';
import type { Call } from '../../contracts/call.js';
import type { Foreign } from '../../contracts/takeover.js';
import { InvalidArgument, NotFound, Refused, Unavailable } from '../../errors.js';
import { digest } from '../../util/digest.js';
import type { ForeignRequest, SnapshotInfo, VolumeInfo } from '../api.js';
import type { Core } from '../core.js';
import { foreignEncryption } from '../encryption/encryption.js';
import { deleteWithKey, finishKeyRemoval } from '../encryption/key-removal.js';
import { findPool } from '../volumes/inventory.js';
import { readMetadata } from '../volumes/labels.js';
import { checkFailover } from './failover-check.js';

// The operations on another driver's volumes and snapshots that Hawser's own do not need.

export interface Inspection {
  readonly ref: string;
  readonly isStatic?: boolean;
}

export interface Adoption {
  readonly volume?: VolumeInfo;
  readonly snapshot?: SnapshotInfo;
  readonly pool?: string;
}

/** Goes through all that could keep it from being served, and changes nothing. */
export async function inspectForeign(core: Core, request: ForeignRequest, call: Call): Promise<Inspection> {
  const { catalog } = core;
  const { driver, kind, handle, attributes } = request;
  catalog.foreign.requireKnown(driver);
  if (kind === 'volume' && !catalog.foreign.isHandle(request))
    return { ref: (await catalog.locate(handle, attributes, call)).volume.ref, isStatic: true };
  const { ref, encryption, parameters } = await readForeign(core, request, call);
  const { key } = foreignEncryption({ driver, kind, handle }, encryption?.provider);
  if (key) await core.keys.require(key, handle, call);
  if (request.failover === 'auto') await checkFailover(core, parameters, call);
  const labels = kind === 'volume' ? (await core.backend.volumes.get(ref, call))?.labels : undefined;
  const metadata = labels && readMetadata(labels, ref);
  if (metadata && metadata.takenOver?.handle !== handle) throw belongsToAnother(ref, handle);
  return { ref };
}

export async function adoptForeign(core: Core, request: ForeignRequest, call: Call): Promise<Adoption> {
  const { backend, catalog } = core;
  const { handle } = request;
  const refuse = async (): Promise<never> => {
    throw belongsToAnother((await readForeign(core, request, call)).ref, handle);
  };
  if (request.kind === 'snapshot')
    return {
      snapshot: catalog.describeSnapshot((await catalog.findSnapshot(handle, call, request)) ?? (await refuse())),
    };
  const found = (await catalog.findVolume(handle, call, request)) ?? (await refuse());
  const { volume, metadata } = found;
  const { failover = metadata.failover } = request;
  if (failover !== metadata.failover) {
    if (failover === 'auto') await checkFailover(core, (await readForeign(core, request, call)).parameters, call);
    await call.step('saving the failover policy', () => backend.volumes.label(volume.ref, { failover }, call));
  }
  return { volume: catalog.describe({ ...found, metadata: { ...metadata, failover } }), pool: volume.pool };
}

/** A foreign handle does not tell its node, so the PersistentVolume must. */
export async function routeToNamedNode<Result>(
  { call, membership, send }: Routing<ForeignRequest, Result>,
  request: ForeignRequest,
): Promise<Result> {
  const { handle, node } = request;
  if (node === undefined) throw new InvalidArgument(`The node that has ${handle} is not known, so it is left alone.`);
  // NotFound would say that the volume does not exist.
  await refuseUnknownNode(membership, node, call).catch((cause: unknown) => {
    throw new Unavailable(`${handle} is on node ${node}, which runs no Hawser for this back end.`, { cause });
  });
  return send(node, request);
}

/** Records the owner, by which every later operation is routed. */
export async function routeAdoptForeign(
  routing: Routing<ForeignRequest, Adoption>,
  request: ForeignRequest,
): Promise<Adoption> {
  const { call, membership, placements } = routing;
  const { handle, node = '' } = request;
  const adoption = await routeToNamedNode(routing, request);
  if (await placements.byHandle(handle, call.signal)) return adoption;
  const { name = handle } = adoption.volume ?? adoption.snapshot ?? {};
  const poolId = findPool(membership.record(node)?.pools ?? [], adoption.pool ?? '')?.id;
  const { volume, snapshot } = adoption;
  await placements.save(`foreign.${digest(handle, 32)}`, { node, name, volume, snapshot, poolId }, call.signal);
  return adoption;
}

export async function deleteForeignSnapshot(core: Core, handle: string, call: Call): Promise<void> {
  const { catalog } = core;
  if (!catalog.couldName(handle, 'snapshot')) return;
  const found = await catalog.findSnapshot(handle, call);
  if (found) {
    await deleteWithKey(core, handle, found.metadata.encryption, call, () =>
      call.step('deleting', () =>
        catalog.ability('snapshots', 'take snapshots').deleteSnapshot(found.snapshot.ref, call),
      ),
    );
  } else {
    await finishKeyRemoval(core, handle, call);
  }
  await catalog.foreign.forget(handle, 'snapshot', call, found?.metadata.takenOver?.driver);
}

async function readForeign({ catalog }: Core, request: ForeignRequest, call: Call): Promise<Foreign> {
  const { driver, kind, handle, attributes } = request;
  const found = await catalog.foreign.read({ driver, kind, handle }, attributes, call);
  if (found) return found;
  throw new NotFound(
    `${driver} has no ${kind} with the handle ${handle}: its records, its pool or its data are gone. Restore them, or delete its object.`,
  );
}

function belongsToAnother(ref: string, handle: string): Refused {
  return new Refused(`${ref} is Hawser's under another handle than ${handle}, so it is not taken over.`);
}
