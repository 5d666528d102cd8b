import type { Call } from '../../../contracts/call.js';
import { KernelView } from '../kernel-view.js';
import type { NodeCore } from '../node-core.js';
import type { AttachmentRecord } from '../record.js';
import type { Layer } from './layer.js';
import { type LayerRecord, deviceOf } from './records.js';

/**
 * A read-only bind does not stop writes to a device, so the readers of a raw volume get a read-only loop device over it.
 * Writers go past it. It stays `planned` in the journal, and opens when its first reader is published.
 */
export const readOnlyViewLayer: Layer = {
  async close(node, record, call) {
    // A later device with the same name may have a view of its own.
    if (!(await new KernelView(node, record).hasOwnDevice())) return;
    for (const view of await viewsOf(node, record, call)) await node.loops.detach(view, call);
  },

  async resize(node, record, _size, operation) {
    for (const view of await viewsOf(node, record, operation)) await node.loops.refresh(view, operation);
  },
};

/** The same layers, with a view below the top one. */
export function withReadOnlyView(layers: readonly LayerRecord[]): readonly LayerRecord[] {
  const kind = 'read-only-view';
  return layers.some((layer) => layer.kind === kind) ? layers : layers.toSpliced(-1, 0, { kind, state: 'planned' });
}

/** Returns the view's device. Through the page cache, it would not see what other nodes write. */
export function openReadOnlyView({ loops }: NodeCore, device: string, call: Call): Promise<string> {
  return loops.attach(device, { readOnly: true, direct: true }, call);
}

async function viewsOf({ loops }: NodeCore, record: AttachmentRecord, call: Call): Promise<string[]> {
  const device = deviceOf(record);
  return device === undefined ? [] : loops.find(device, call);
}
