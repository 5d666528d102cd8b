import { InUse, InvalidArgument, NoSpace } from '../../errors.js';
import { cleanUp } from '../../util/clean-up.js';
import { grantTo } from '../controller/grants.js';
import type { Operation } from '../operations/operation.js';
import { refuseMount } from '../transfer/marks.js';
import { split } from '../volumes/class-parameters.js';
import { detach, release } from './detaching.js';
import { discover, recordUsers } from './discovery.js';
import { identify, newRecord, takeHold } from './holding.js';
import { encryptionOf, plannedEncryption } from './layers/encryption.js';
import type { AttachRequest } from './layers/layer.js';
import { withoutOptions } from './layers/records.js';
import { attributesOf, sourceLayer } from './layers/source.js';
import { LAYERS } from './layers/table.js';
import { type NodeCore, STORE_WAIT_MS, implicitStagePath } from './node-core.js';
import { type AttachmentRecord, rootOf } from './record.js';

/**
 * Journals the layers, takes the hold, opens the source and records its client. Only then does it open the layers that
 * write. A failure at any step undoes the ones before it.
 */
export async function attach(node: NodeCore, request: AttachRequest, operation: Operation): Promise<AttachmentRecord> {
  const { backend, ledger, journal } = node;
  const { found, stage, usage, forTransfer } = request;
  // The hold of a mount that is sure to be refused would get in the transfer's way.
  if (!forTransfer) refuseMount(found);
  const { failover } = split(request.attributes).own;
  if (failover === 'auto' && (backend.scope !== 'cluster' || backend.fencer?.reach !== 'client')) {
    throw new InvalidArgument(
      `"failover: auto" is refused for volume ${found.handle}, because the ${backend.name} back end cannot move a ` +
        'volume by fencing a single client. Remove it from the attributes.',
    );
  }
  const { volumesPerNode = Infinity } = backend.traits;
  if (journal.all().filter(({ phase }) => phase !== 'detached').length >= volumesPerNode) {
    throw new NoSpace(
      `This node has ${volumesPerNode} volumes attached, which is the limit. Use another for ${found.handle}.`,
    );
  }
  const encryption =
    !forTransfer && encryptionOf(node, found, request.attributes) ? [plannedEncryption(node, found.key)] : [];
  const fresh = newRecord(node, found, usage.mode, failover);
  let record = await journal.save({
    ...fresh,
    holder: {
      ...fresh.holder,
      // Nobody publishes a volume that is mounted by hand or by Flex.
      ...(backend.grants && request.grantsItself && { granted: true }),
      ...(forTransfer && { transfer: true }),
    },
    attributes: attributesOf(node, found, request.attributes),
    layers: [
      { kind: 'source', state: 'planned' },
      ...encryption,
      { kind: usage.block ? 'raw' : 'filesystem', state: 'planned' },
    ],
    stages: [stage],
  });

  try {
    await takeHold(node, record, operation);
  } catch (error) {
    // Nothing was attached, but a write that got no answer may have taken the hold.
    await cleanUp(operation, (call) => release(node, { ...record, holder: fresh.holder }, call), STORE_WAIT_MS);
    throw error;
  }

  let inUse = false;
  try {
    // A transfer marks a volume and then looks for holders, so one of the two sees the other.
    if (found.metadata && !forTransfer) refuseMount(await node.catalog.reread(found, operation));
    if (record.holder.granted) {
      const grantee = { node: node.machine.node, mode: usage.mode, identity: await node.inventory.identity(operation) };
      const granted = await grantTo(node, found, grantee, operation);
      record = await journal.save({ ...record, attributes: { ...record.attributes, ...granted } });
    }
    const bottom = await sourceLayer.open(node, record, request, operation);
    const discovered = await discover(node, record.key, bottom, operation);
    // A static folder or export may be mounted by others, which is no concern of Hawser's.
    const [user] = found.isStatic && bottom.source.kind !== 'block' ? [] : discovered.users;
    inUse = user !== undefined;
    const kept = user ? await recordUsers(node, record, discovered) : record;
    const client = await identify(node, record, bottom.source, operation);
    if (client !== undefined) await ledger.recordClient(record.key, record.holder, client, operation);
    const holder = { ...record.holder, client };
    if (user) {
      await journal.save({ ...kept, holder });
      throw new InUse(
        `Volume ${found.handle} is mounted at ${user.path}, which this node has no record of. Stop what uses it there.`,
      );
    }
    const limits = await node.limiter.ofNewHold(found, operation);
    let layers = record.layers.with(0, bottom);
    for (const [at, planned] of [...layers.entries()].slice(1)) {
      operation.signal.throwIfAborted();
      layers = layers.with(
        at,
        (await LAYERS[planned.kind].open?.(node, { ...record, layers }, request, operation)) ?? planned,
      );
    }
    const ready = await journal.save({ ...record, holder, limits, layers: layers.map(withoutOptions), phase: 'ready' });
    await node.limiter.apply(ready, operation);
    return ready;
  } catch (error) {
    if (!inUse) await cleanUp(operation, async (call) => release(node, await detach(node, record, call), call));
    throw error;
  }
}

/** Attaches a volume where no pod sees it, while `work` runs. The caller has its lock. If this is killed, the janitor undoes it. */
export async function whileAttached<T>(
  node: NodeCore,
  request: Pick<AttachRequest, 'found' | 'usage' | 'forTransfer'>,
  operation: Operation,
  work: (record: AttachmentRecord, root: string) => Promise<T>,
): Promise<T> {
  const { key, handle } = request.found;
  const stage = { path: implicitStagePath(node, key), handle, request: '', implicit: true };
  const record = await attach(node, { ...request, stage, attributes: {}, grantsItself: true }, operation);
  try {
    return await work(record, rootOf(record, stage.path));
  } finally {
    await cleanUp(operation, async (call) => release(node, await detach(node, record, call), call));
  }
}
