import { formatSize } from '../../backend/size.js';
import { NoSpace, OutOfRange, Refused } from '../../errors.js';
import { MODES } from '../../ledger/modes.js';
import { waitUntil } from '../../util/time.js';
import type { Operation } from '../operations/operation.js';
import type { NodeCore } from './node-core.js';
import type { Note } from './record.js';
import { visibleRoot } from './staging.js';
import { KernelView } from './kernel-view.js';

/** A kernel client hears of a new size a moment after the controller set it. */
const RESIZE_MS = 5000;

/** Has the device take its volume's new size, and the filesystem fill it. Returns the size, if it is a device. */
export async function grow(
  node: NodeCore,
  note: Note,
  size: number,
  operation: Operation,
): Promise<number | undefined> {
  const { catalog, devices, filesystems, inventory, ledger, loops } = node;
  const { source, holder, fsType } = note;
  const expansion = catalog.ability('expansion', 'expand volumes');
  if (source?.kind !== 'block') return undefined;
  if (
    !(await new KernelView(node, note).isIntact()) ||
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

  if (fsType !== undefined && MODES[holder.mode].writes) {
    const root = visibleRoot(new KernelView(node, note), note);
    if (!(await inventory.hasRoom(note.pool, 0, operation))) {
      throw new NoSpace(
        `The filesystem of volume ${holder.handle} was not grown, since its pool is full. Free some space.`,
      );
    }
    await operation.longRunning('growing the filesystem', () =>
      filesystems.grow(source.device, root, fsType, operation),
    );
  }
  return deviceSize();
}
