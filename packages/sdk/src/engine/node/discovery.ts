import type { Call } from '../../contracts/call.js';
import type { MountEntry } from '../../host/mount-table.js';
import { mountsOf, unrecorded } from './kernel-view.js';
import { findMapping } from './layers/encryption.js';
import { findFolder } from './layers/filesystem.js';
import { withReadOnlyView } from './layers/read-only-view.js';
import {
  type LayerRecord,
  type SourceRecord,
  type Stack,
  deviceOf,
  mountOf,
  openLayer,
  withoutOptions,
} from './layers/records.js';
import { type NodeCore, implicitStagePath } from './node-core.js';
import type { AttachmentRecord } from './record.js';

/** The layers that the kernel shows on a source, and the mounts of it that are in no record. */
export interface Discovered extends Stack {
  readonly users: readonly MountEntry[];
}

/** Looks for earlier users of a source that the back end has just attached. */
export async function discover(node: NodeCore, key: string, bottom: SourceRecord, call: Call): Promise<Discovered> {
  const { devices, mounter } = node;
  const { source } = bottom;
  if (source.kind === 'directory') {
    const stack = { layers: [bottom, await findFolder(node, source.path)] };
    const [table, mount] = [mounter.table(), mountOf(stack)];
    const mounts = mount ? mountsOf(table, source, mount) : [];
    return { ...stack, users: unrecorded(node, table, mounts, openLayer(stack, 'backend-mount')?.path) };
  }

  const mapping = source.kind === 'block' && node.journal.incomplete ? await findMapping(node, key) : undefined;
  const below = mapping ? [bottom, mapping] : [bottom];
  const device = deviceOf({ layers: below });
  const block = device === undefined ? undefined : await devices.inspect(device);
  const table = mounter.table();
  // btrfs has device numbers of its own, so a filesystem is also looked for by what was mounted.
  const from = source.kind === 'block' ? (block?.path ?? source.device) : source.from;
  const [mounted] = [
    ...table
      .all(from)
      .filter((mount) => mount.from === from && (source.kind === 'block' || mount.type === source.type)),
    ...(block ? table.all(block.number).filter((mount) => mount.device === block.number) : []),
  ];
  const nodePath = block?.path;
  const mount = mounted ? { device: mounted.device, root: '/' } : nodePath ? table.placeOf(nodePath) : undefined;
  // A reader of a raw volume has a read-only view bound, not the device itself.
  const views = nodePath && node.journal.incomplete ? await node.loops.find(nodePath, call) : [];
  const identities = [mount, ...views.map((view) => table.placeOf(view))].filter((one) => one !== undefined);
  const users = unrecorded(
    node,
    table,
    identities.flatMap((one) => mountsOf(table, source, one)),
    nodePath,
  );
  if (block && !mounted) return { layers: withReadOnlyView([...below, { kind: 'raw', state: 'open', mount }]), users };
  const top: LayerRecord = mount
    ? { kind: 'filesystem', state: 'open', mount }
    : { kind: 'filesystem', state: 'planned' };
  return { layers: [...below, top], users };
}

/** Records a volume that was found in use, so that it is held for its users, and detached after the last of them. */
export function recordUsers(
  node: NodeCore,
  record: AttachmentRecord,
  { layers, users }: Discovered,
): Promise<AttachmentRecord> {
  const { handle } = record.holder;
  // An implicit stage is removed after its last user, and the attachment with it.
  const stage = { path: implicitStagePath(node, record.key), handle, request: '', implicit: true };
  const targets = users
    .filter(({ path }) => path !== stage.path)
    .map(({ path, options }) => ({
      path,
      handle,
      request: '',
      stagingPath: stage.path,
      pod: { uid: path, readOnly: options.includes('ro') },
      alone: true,
    }));
  return node.journal.save({
    ...record,
    layers: layers.map(withoutOptions),
    stages: [stage],
    targets,
    phase: 'ready',
    recovered: true,
  });
}
