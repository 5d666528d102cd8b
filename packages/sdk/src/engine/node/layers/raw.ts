import { Refused } from '../../../errors.js';
import { checkPresent, checkStalled } from './faults.js';
import { prepareRaw } from './formatting.js';
import type { Layer } from './layer.js';
import { deviceOf, openLayer } from './records.js';

/** The top layer of a volume that is used as a block device. Its stage is only a name, and a pod gets the device's node. */
export const rawLayer: Layer = {
  async open(node, record, { found, forTransfer }, operation) {
    const device = deviceOf(record) ?? '';
    const block = openLayer(record, 'source')?.device && (await node.devices.inspect(device));
    if (!block) throw new Refused(`The device ${device} of volume ${found.handle} has not appeared.`);
    if (!forTransfer) await prepareRaw(node, found, operation);
    return {
      kind: 'raw',
      state: 'open',
      mount: block.path === undefined ? undefined : node.mounter.table().placeOf(block.path),
    };
  },

  check: async (node, record, check) => ({
    fault: (await checkPresent(record, check)) ?? (await checkStalled(node, record, check)),
  }),
};
