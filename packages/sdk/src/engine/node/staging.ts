import type { Call } from '../../contracts/call.js';
import type { Attributes } from '../../contracts/volume-manager.js';
import { AlreadyExists, InUse, PermissionDenied, Refused } from '../../errors.js';
import type { MountTable } from '../../host/mount-table.js';
import { describePod } from '../../ledger/hold.js';
import { MODES } from '../../ledger/modes.js';
import type { Usage } from '../api.js';
import { split } from '../class-parameters.js';
import type { Operation } from '../operation.js';
import { whyUnusable } from '../usage.js';
import { type Attachment, attach } from './attaching.js';
import { detach, hasOwnDevice, release } from './detaching.js';
import type { NodeCore } from './node-core.js';
import { type Note, isMountedAt, rootOf } from './note.js';

/** Brings the volume to `wanted.stage`, attaching it unless this node has it. Runs in the volume's turn. */
export async function stage(node: NodeCore, wanted: Attachment, operation: Operation): Promise<Note> {
  const { found, stage: place, usage } = wanted;
  const { mounter, notebook } = node;
  const unusable = whyUnusable(found.volume, usage);
  if (unusable !== undefined) throw new Refused(`Volume ${found.handle} cannot be used as asked. ${unusable}`);
  if (!node.machine.privileged) {
    throw new PermissionDenied(`Volume ${found.handle} cannot be mounted, because Hawser is not running as root.`);
  }
  refuseOtherVolume(node, place.path, found.key);

  let note = notebook.get(found.key);
  if (note && !(await isSound(node, note, operation))) {
    await release(node, await detach(node, note, operation), operation);
    note = undefined;
  }
  const table = mounter.table();
  const existing = note?.stages.find(({ path }) => path === place.path);
  if (!existing && table.at(place.path)) throw foreignMount(place.path);
  if (!note) return attach(node, wanted, operation);

  if (existing && !existing.implicit && existing.request !== place.request) {
    throw new AlreadyExists(`Volume ${found.handle} is staged at ${place.path} in another way. Unstage it first.`);
  }
  refuseOtherUsage(note, usage);
  refuseLateFailover(note, wanted.attributes);
  const saved = existing ? note : await notebook.save({ ...note, stages: [...note.stages, place] });
  const from = soundRoot(note, table);
  if (from !== undefined && !isMountedAt(note, rootOf(note, place.path), table)) {
    if (table.at(place.path)) throw foreignMount(place.path);
    await mounter.makeMountPoint(place.path, 'folder');
    await mounter.bind(from, place.path, [], operation);
  }
  return saved;
}

/** Whether the volume is attached and mounted as the note says. */
export async function isIntact(node: NodeCore, note: Note, table: MountTable): Promise<boolean> {
  if (note.phase !== 'ready' || note.holder.bootId !== node.machine.bootId) return false;
  return note.raw ? hasOwnDevice(node, note) : soundRoot(note, table) !== undefined;
}

/** A node has one attachment per volume, so all of its users must want the same of it. */
export function refuseOtherUsage({ holder, raw, targets }: Note, usage: Usage): void {
  const [held, asked] = [MODES[holder.mode], MODES[usage.mode]];
  const sameMode = holder.mode === usage.mode || (held.writes === asked.writes && !held.manyNodes && !asked.manyNodes);
  if (sameMode && raw === (usage.block === true)) return;
  const how = [holder.mode, raw ? 'raw' : 'mounted', ...targets.map(({ pod }) => describePod(pod))].join(', ');
  throw new InUse(
    `Volume ${holder.handle} is held by node ${holder.node} in another way (${how}). Stop that use first.`,
  );
}

/** The back end has not agreed to it for this attachment, and the pods that have it already did not ask for it. */
function refuseLateFailover({ holder }: Note, attributes: Attributes): void {
  if (holder.failover === 'auto' || split(attributes).own.failover !== 'auto') return;
  throw new InUse(
    `Volume ${holder.handle} is held by node ${holder.node} without "failover: auto". Stop that use first.`,
  );
}

export function refuseOtherVolume({ notebook }: NodeCore, path: string, key: string): void {
  const other = notebook.at(path);
  if (other && other.key !== key) throw new AlreadyExists(`${path} is taken by volume ${other.holder.handle}.`);
}

export function foreignMount(path: string): Refused {
  return new Refused(`Something that Hawser did not put there is mounted at ${path}, and was left alone. Unmount it.`);
}

async function isSound(node: NodeCore, note: Note, call: Call): Promise<boolean> {
  if (!(await isIntact(node, note, node.mounter.table()))) return false;
  return (await node.ledger.holder(note.key, note.holder.token, call))?.state === 'held';
}

/** A place where the volume's filesystem really is mounted. */
export function soundRoot(note: Note, table: MountTable): string | undefined {
  if (note.raw) return undefined;
  return note.stages.map(({ path }) => rootOf(note, path)).find((root) => isMountedAt(note, root, table));
}
