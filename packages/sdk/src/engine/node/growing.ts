import { formatSize } from '../../backend/size.js';
import { OutOfRange, Refused } from '../../errors.js';
import { MODES } from '../../ledger/modes.js';
import { waitUntil } from '../../time.js';
import type { Operation } from '../operation.js';
import type { NodeCore } from './node-core.js';
import type { Note } from './note.js';
import { isIntact, soundRoot } from './staging.js';

/** A kernel client hears of a new size a moment after the controller set it. */
const RESIZE_MS = 5000;

/** Has the device take its volume's new size, and the filesystem fill it. Returns the size, if it is a device. */
export async function grow(
  node: NodeCore,
  note: Note,
  size: number,
  operation: Operation,
): Promise<number | undefined> {
  const { catalog, devices, filesystems, ledger, loops, mounter } = node;
  const { source, holder, fsType } = note;
  const expansion = catalog.ability('expansion', 'expand volumes');
  if (source?.kind !== 'block') return undefined;
  const table = mounter.table();
  if (
    !(await isIntact(node, note, table)) ||
    (await ledger.holder(note.key, holder.token, operation))?.state !== 'held'
  ) {
    throw new Refused(`Volume ${holder.handle} is no longer attached and held here, so it was not grown.`);
  }

  await operation.step('refreshing the device', async () => expansion.refresh?.(holder.ref, source, operation));
  const deviceSize = async (): Promise<number> => (await devices.inspect(source.device))?.size ?? 0;
  if (!(await waitUntil(async () => (await deviceSize()) >= size, RESIZE_MS, operation.signal))) {
    const sizes = `${formatSize(await deviceSize())}, not ${formatSize(size)}`;
    throw new OutOfRange(`The device of volume ${holder.handle} has ${sizes}. Expand the volume itself first.`);
  }
  if (note.readOnlyView)
    for (const view of await loops.find(source.device, operation)) await loops.refresh(view, operation);

  const root = soundRoot(note, table);
  if (root !== undefined && fsType !== undefined && MODES[holder.mode].writes) {
    await operation.patiently('growing the filesystem', () => filesystems.grow(source.device, root, fsType, operation));
  }
  return deviceSize();
}
