import type { Attributes, Source } from '../../contracts/volume-manager.js';
import { InUse, InvalidArgument, Refused, messageOf } from '../../errors.js';
import { beyondBind, filesystemOptions, optionNames, splitMountFlags } from '../../host/mount-flags.js';
import { MODES } from '../../ledger/modes.js';
import type { Usage } from '../api.js';
import type { ResolvedVolume } from '../volumes/catalog.js';
import { split } from '../volumes/class-parameters.js';
import { cleanUp } from '../../util/clean-up.js';
import type { Operation } from '../operations/operation.js';
import { detach, release } from './detaching.js';
import { prepareFilesystem, prepareRaw } from './formatting.js';
import { connect, identify, newNote, takeHold, withoutOptions } from './holding.js';
import { type NodeCore, STORE_PATIENCE_MS } from './node-core.js';
import type { Note, Stage } from './record.js';
import { noteUsers, survey } from './recovery.js';

export interface Attachment {
  readonly found: ResolvedVolume;
  readonly stage: Stage;
  readonly usage: Usage;
  readonly attributes: Attributes;
}

/** Note, hold, attach, record the client, and only then write. A failure at any step undoes the ones before it. */
export async function attach(node: NodeCore, wanted: Attachment, operation: Operation): Promise<Note> {
  const { backend, ledger, journal } = node;
  const { found, stage, usage } = wanted;
  const { own, rest: attributes } = split(wanted.attributes);
  if (own.failover === 'auto' && (backend.scope !== 'cluster' || backend.fencer?.reach !== 'client')) {
    throw new InvalidArgument(
      `"failover: auto" is refused for volume ${found.handle}, because the ${backend.name} back end cannot move a ` +
        'volume by fencing a single client. Remove it from the attributes.',
    );
  }
  const note = await journal.save({
    ...newNote(node, found, usage.mode, own.failover),
    raw: usage.block === true,
    stages: [stage],
  });

  try {
    await takeHold(node, note, operation);
  } catch (error) {
    // Nothing was attached, but a write that got no answer may have taken the hold.
    await cleanUp(operation, (call) => release(node, note, call), STORE_PATIENCE_MS);
    throw error;
  }

  let inUse = false;
  try {
    const mountOptions = filesystemOptions(splitMountFlags(usage.mountFlags ?? []));
    const source = await connect(node, found, note, { attributes, mountOptions }, operation);
    const seen = await survey(node, source, operation);
    // Somebody else's folder or export has uses that are none of Hawser's business.
    const [user] = found.isStatic && source.kind !== 'block' ? [] : seen.users;
    inUse = user !== undefined;
    const kept = user ? await noteUsers(node, note, source, seen) : note;
    const client = await identify(node, note, source, operation);
    if (client !== undefined) await ledger.recordClient(note.key, note.holder, client, operation);
    const holder = { ...note.holder, client };
    if (user) {
      await journal.save({ ...kept, holder });
      throw new InUse(
        `Volume ${found.handle} is mounted at ${user.path}, which this node has no record of. Stop what uses it there.`,
      );
    }
    operation.signal.throwIfAborted();
    const opened = await open(node, wanted, source, seen, operation);
    return await journal.save({ ...note, ...opened, holder, source: withoutOptions(source), phase: 'ready' });
  } catch (error) {
    if (!inUse) await cleanUp(operation, async (call) => release(node, await detach(node, note, call), call));
    throw error;
  }
}

async function open(
  node: NodeCore,
  wanted: Attachment,
  source: Source,
  { device, mount, mountedByBackend }: Pick<Note, 'device' | 'mount' | 'mountedByBackend'>,
  operation: Operation,
): Promise<Partial<Note>> {
  const { found, stage, usage } = wanted;
  const { mounter } = node;
  if (source.kind === 'block' && usage.block) {
    if (!device) throw new Refused(`The device ${source.device} of volume ${found.handle} has not appeared.`);
    await prepareRaw(node, found, operation);
    return { device, mount };
  }
  if (source.kind === 'directory') {
    const unused = beyondBind(splitMountFlags(usage.mountFlags ?? [])).filter((one) => !source.applied?.includes(one));
    // Refusing now would lock people out of volumes that they have been using.
    if (unused.length > 0)
      operation.log.warn(`The mount options ${optionNames(unused)} have no effect on this volume.`);
    if (mountedByBackend !== undefined) return { mount, mountedByBackend };
  }

  await mounter.makeMountPoint(stage.path, 'folder');
  const fsType = await mountSource(node, wanted, source, operation);
  const made = mounter.table().at(stage.path);
  if (!made) throw new Refused(`Volume ${found.handle} does not show at ${stage.path} after it was mounted there.`);
  return { device, mount: { device: made.device, root: made.root }, fsType };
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
    const command = ['mount', '-t', source.type, '-o', all, '--source', source.from, '--target', path] as const;
    await node.executor.run(command, operation).catch((cause: unknown) => {
      const own = optionNames(filesystemOptions(options));
      if (!own || !/option|invalid/i.test(messageOf(cause))) throw cause;
      throw new InvalidArgument(`${messageOf(cause)} Check the mount options ${own}.`, { cause });
    });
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
