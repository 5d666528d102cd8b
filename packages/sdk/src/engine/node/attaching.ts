import type { Call } from '../../contracts/call.js';
import type { Access, Attributes, Source } from '../../contracts/volume-manager.js';
import { HawserError, InvalidArgument, Refused, messageOf } from '../../errors.js';
import { splitMountFlags } from '../../host/mount-flags.js';
import type { Holder } from '../../ledger/hold.js';
import { MODES } from '../../ledger/modes.js';
import { FORMAT_VERSION } from '../../store/records.js';
import type { Usage } from '../api.js';
import type { Found } from '../catalog.js';
import { split } from '../class-parameters.js';
import { cleanUp } from '../../clean-up.js';
import type { Operation } from '../operation.js';
import { detach, release } from './detaching.js';
import { prepareFilesystem, prepareRaw } from './formatting.js';
import { type NodeCore, STORE_PATIENCE_MS } from './node-core.js';
import type { Note, Stage } from './note.js';

export interface Attachment {
  readonly found: Found;
  readonly stage: Stage;
  readonly usage: Usage;
  readonly attributes: Attributes;
}

/** Note, hold, attach, record the client, and only then write. A failure at any step undoes the ones before it. */
export async function attach(node: NodeCore, wanted: Attachment, operation: Operation): Promise<Note> {
  const { backend, ledger, machine, notebook } = node;
  const { found, stage, usage } = wanted;
  const { key, volume } = found;
  const { own, rest: attributes } = split(wanted.attributes);
  if (own.failover === 'auto' && (backend.scope !== 'cluster' || backend.fencer?.reach !== 'client')) {
    throw new InvalidArgument(
      `"failover: auto" is refused for volume ${found.handle}, because the ${backend.name} back end cannot move a ` +
        'volume by fencing a single client. Remove it from the attributes.',
    );
  }
  const holder: Note['holder'] = {
    token: notebook.newToken(),
    node: machine.node,
    bootId: machine.bootId,
    handle: found.handle,
    ref: volume.ref,
    mode: usage.mode,
    failover: found.facts?.failover === 'auto' ? 'auto' : own.failover,
    state: 'held',
    pods: [],
    since: new Date().toISOString(),
  };
  const note = await notebook.save({
    version: FORMAT_VERSION,
    key,
    holder,
    phase: 'attaching',
    raw: usage.block === true,
    onePod: found.facts?.pods === 'one',
    pool: volume.pool,
    stages: [stage],
    targets: [],
  });

  try {
    await takeHold(node, key, holder, operation);
  } catch (error) {
    // Nothing was attached, but a write that got no answer may have taken the hold.
    await cleanUp(operation, (call) => release(node, note, call), STORE_PATIENCE_MS);
    throw error;
  }

  try {
    const access: Access = {
      readOnly: !MODES[usage.mode].writes,
      shared: MODES[usage.mode].manyNodes,
      failover: holder.failover,
      attributes: { ...volume.attributes, ...attributes },
      knows: async (client) => accountsFor((await ledger.get(key, operation))?.holders ?? [], holder, client),
    };
    const source = await operation.step('attaching', () => backend.volumes.attach(volume.ref, access, operation));
    if ((source.kind === 'block') !== (volume.kind === 'block')) {
      throw new HawserError(
        'Internal',
        `The back end attached the ${volume.kind} volume ${volume.ref} as ${source.kind}.`,
      );
    }
    const client = await operation.step('identifying the client', async () =>
      backend.fencer?.identify(volume.ref, source, operation),
    );
    if (backend.fencer) {
      if (!client)
        throw new HawserError('Internal', `The back end named no client of ${volume.ref} that it could fence.`);
      await ledger.recordClient(key, holder, client, operation);
    }
    operation.signal.throwIfAborted();
    const opened = await open(node, wanted, source, operation);
    return await notebook.save({
      ...note,
      ...opened,
      holder: { ...holder, client },
      source: withoutOptions(source),
      phase: 'ready',
    });
  } catch (error) {
    await cleanUp(operation, async (call) => release(node, await detach(node, note, call), call));
    throw error;
  }
}

/** A hold from before this node's last boot has no attachment left, and gives way. */
async function takeHold({ ledger, fencing }: NodeCore, key: string, holder: Holder, call: Call): Promise<void> {
  try {
    await ledger.take(key, holder, call);
  } catch (error) {
    if (!(error instanceof HawserError) || error.code !== 'InUse') throw error;
    const stale = (await ledger.get(key, call))?.holders.find((other) => isFromEarlierBoot(other, holder));
    if (!stale) throw error;
    await fencing.release(key, stale, call);
    await ledger.take(key, holder, call);
  }
}

export function isFromEarlierBoot(holder: Holder, { node, bootId }: Pick<Holder, 'node' | 'bootId'>): boolean {
  return holder.node === node && holder.bootId !== bootId && holder.mode !== 'Delete';
}

/** Another holder that has no client on record yet may be this one, and cannot write before it has. */
function accountsFor(holders: readonly Holder[], own: Holder, client: string): boolean {
  return holders.some((other) => (other.client === undefined ? other.token !== own.token : other.client === client));
}

/** Options are needed only to mount, and may be sensitive. */
function withoutOptions(source: Source): Source {
  return source.kind === 'filesystem' ? { ...source, options: undefined } : source;
}

async function open(node: NodeCore, wanted: Attachment, source: Source, operation: Operation): Promise<Partial<Note>> {
  const { found, stage, usage } = wanted;
  const { mounter } = node;
  if (source.kind === 'block' && usage.block) {
    const device = await node.devices.inspect(source.device);
    if (!device) throw new Refused(`The device ${source.device} of volume ${found.handle} has not appeared.`);
    await prepareRaw(node, found, operation);
    return { device: { number: device.number, sequence: device.sequence } };
  }

  // kubelet refuses to unstage a mount that also shows somewhere else, so the back end's own is not repeated.
  const own = source.kind === 'directory' ? mounter.table().at(await mounter.canonical(source.path)) : undefined;
  if (own) return { mount: { device: own.device, root: own.root }, mountedByBackend: own.path };

  await mounter.makeMountPoint(stage.path, 'folder');
  const fsType = await mountSource(node, wanted, source, operation);
  const mount = mounter.table().at(stage.path);
  if (!mount) throw new Refused(`Volume ${found.handle} does not show at ${stage.path} after it was mounted there.`);
  return { mount: { device: mount.device, root: mount.root }, fsType };
}

/** Returns the filesystem's type, if it is on a block device. */
async function mountSource(
  node: NodeCore,
  { found, stage: { path }, usage }: Attachment,
  source: Source,
  operation: Operation,
): Promise<string | undefined> {
  const options = [...splitMountFlags(usage.mountFlags ?? []), ...(MODES[usage.mode].writes ? [] : ['ro'])];
  if (source.kind === 'directory') {
    await node.mounter.bind(source.path, path, options, operation);
    return undefined;
  }
  if (source.kind === 'filesystem') {
    // By program, since a network filesystem needs its `mount.TYPE` to resolve names and negotiate.
    const all = ['defaults', ...(source.options ?? []), ...options].join(',');
    await node.executor.run(
      ['mount', '-t', source.type, '-o', all, '--source', source.from, '--target', path],
      operation,
    );
    return undefined;
  }

  const { fsType, mayGrow } = await prepareFilesystem(node, found, source.device, usage, operation);
  operation.signal.throwIfAborted();
  await node.filesystems.mount(source.device, path, fsType, options, operation);
  if (mayGrow && !options.includes('ro')) {
    // The volume may be a larger copy, or have grown while idle. Its data matters more than the extra room.
    await node.filesystems.grow(source.device, path, fsType, operation).catch((error: unknown) => {
      operation.log.warn('The filesystem could not be grown to fill its volume.', { error: messageOf(error) });
    });
  }
  return fsType;
}
