import { Refused } from '../../errors.js';
import type { Operation } from '../operations/operation.js';
import { KernelView } from './kernel-view.js';
import { deviceOf } from './layers/records.js';
import { LAYERS } from './layers/table.js';
import type { NodeCore } from './node-core.js';
import type { AttachmentRecord } from './record.js';

/** Has each layer of a block volume take the volume's new size. Returns the size, if it is a block volume. */
export async function grow(
  node: NodeCore,
  record: AttachmentRecord,
  size: number,
  operation: Operation,
): Promise<number | undefined> {
  const { catalog, devices, ledger } = node;
  const { key, holder } = record;
  catalog.ability('expansion', 'expand volumes');
  const device = deviceOf(record);
  if (device === undefined) return undefined;
  const isIntact = await new KernelView(node, record).isIntact();
  if (!isIntact || (await ledger.holder(key, holder.token, operation))?.state !== 'held') {
    throw new Refused(`Volume ${holder.handle} is no longer attached and held here, so it was not grown.`);
  }
  for (const { kind } of record.layers) await LAYERS[kind].resize?.(node, record, size, operation);
  return (await devices.inspect(device))?.size ?? 0;
}
