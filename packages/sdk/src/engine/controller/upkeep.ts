import type { Call } from '../../contracts/call.js';
import { InUse, Refused, Unavailable } from '../../errors.js';
import { writersOf } from '../../ledger/hold.js';
import type { HandleRequest, VolumeInfo } from '../api.js';
import type { ControllerCore } from '../core.js';
import { reaches } from '../volumes/topology.js';

// The operations that need a volume's device, so that the controller only finds the node for them.

export async function trimVolume(
  { catalog, ledger, onNode }: ControllerCore,
  { handle }: HandleRequest,
  call: Call,
): Promise<{ bytes: number }> {
  const { key, volume } = await catalog.volume(handle, call);
  if (volume.kind !== 'block')
    throw new Refused(`Volume ${handle} is not a block volume. Its storage frees what is deleted, with no trim.`);
  const writer = writersOf(await ledger.get(key, call)).find(({ state }) => state === 'held');
  // Mounting it here could write to a filesystem that belongs to a pod's raw device.
  if (!writer) throw new Refused(`Volume ${handle} is trimmed only while it is mounted writable. Mount it first.`);
  return onNode(writer.node).trim({ key, token: writer.token }, call);
}

export async function rekeyVolume(core: ControllerCore, { handle }: HandleRequest, call: Call): Promise<void> {
  const found = await core.catalog.steadyVolume(handle, call);
  const { encryption, contents } = found.metadata;
  if (!encryption) throw new Refused(`Volume ${handle} is not encrypted by Hawser, so it has no passphrase to change.`);
  if (contents !== 'used')
    throw new Refused(`Volume ${handle} gets its passphrase at its first mount, and has none to change yet.`);
  if (encryption.key?.foreign)
    throw new Refused(
      `The key of volume ${handle} is kept as ${encryption.key.foreign.driver} needs it. Clone the volume, and rekey the clone.`,
    );
  if (encryption.sharesKey)
    throw new Refused(
      `Volume ${handle} is a replica, and its key is also its original's. Clone it, and rekey the clone.`,
    );
  const hold = await core.ledger.get(found.key, call);
  const writer = writersOf(hold).find(({ state }) => state === 'held');
  const reader = hold?.holders.find(({ state }) => state === 'held');
  if (!writer && reader)
    throw new InUse(
      `Node ${reader.node} has volume ${handle} read-only, so its header cannot be written. Stop its pods first.`,
    );
  await core.onNode(writer?.node ?? nodeFor(core, { ...found.volume, handle })).rekey({ handle }, call);
}

/** A node that can attach the volume. */
export function nodeFor(
  { backend, liveNodes, machine, store }: ControllerCore,
  { handle, ...volume }: Pick<VolumeInfo, 'handle' | 'topology'>,
): string {
  if (!store.shared || backend.scope === 'node') return machine.node;
  const able = liveNodes().filter(({ topology }) => reaches(volume.topology, topology));
  const node = able.find(({ name }) => name === machine.node) ?? able[0];
  if (node) return node.name;
  throw new Unavailable(`No running node can reach volume ${handle}. \`hawser node list\` shows the nodes.`);
}
