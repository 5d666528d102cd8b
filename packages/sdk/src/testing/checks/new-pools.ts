import { open } from 'node:fs/promises';
import { join } from 'node:path';
import type { PoolSpec } from '../../contracts/abilities.js';
import type { PoolReport } from '../../contracts/node-inventory.js';
import { Filesystems } from '../../host/filesystems.js';
import { LoopDevices } from '../../host/loop-devices.js';
import { ensure, ensureSame, skip } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';
import { MIB } from '../harness.js';
import { succeeds } from '../open-volume.js';

/** Large enough that its size is no reason to refuse it. The file is sparse. */
const DISK_BYTES = 256 * MIB;

function poolToMake(context: CheckContext): PoolSpec {
  context.ability('pools');
  const { newPool } = context.harness.options;
  if (!newPool) skip('Nothing deletes a pool, so the kit makes one only if the option newPool names it.');
  return { name: newPool.name, parameters: newPool.parameters ?? {}, devices: newPool.devices ?? [] };
}

function createPool({ harness }: CheckContext, spec: PoolSpec): Promise<void> {
  return harness.callBackend((call) => harness.part('pools').createPool(spec, call));
}

export const newPoolChecks: readonly Check[] = [
  {
    id: 'new-pool/repeat',
    promise: 'createPool() makes a pool that the inventory reports, and leaves it alone the next time.',
    remedy: 'Look for the pool first, and change nothing if it is there.',
    async run(context) {
      const { harness } = context;
      const spec = poolToMake(context);
      const make = async (): Promise<PoolReport | undefined> => {
        await createPool(context, spec);
        const { pools } = await harness.callBackend((call) => harness.part('inventory').describe(call), {});
        return pools.find(({ name }) => name.split('/').includes(spec.name));
      };
      const first = await make();
      ensure(first, `describe() does not report ${spec.name}.`, 'Resolve only once the pool can be used.');
      const { ref } = await context.createDirectly();
      ensureSame("The pool's id after the second call", (await make())?.id, first.id);
      ensure(await context.find(ref), 'After the second call, a volume is gone.');
    },
  },
  {
    id: 'new-pool/used-disk',
    promise: 'createPool() refuses a disk that is not empty.',
    remedy: 'Probe each device first, as Filesystems.probe() does, and pass no option that forces.',
    async run(context) {
      const { harness } = context;
      const spec = poolToMake(context);
      if (spec.devices.length === 0) skip('The pool has no devices.');
      context.needRoot();
      const [loops, filesystems] = [harness.engine.resolve(LoopDevices), harness.engine.resolve(Filesystems)];
      const devices: string[] = [];
      while (devices.length < spec.devices.length) {
        const path = join(harness.folder, context.newName());
        const file = await open(path, 'w');
        await file.truncate(DISK_BYTES).finally(() => file.close());
        const device = await harness.callBackend((call) => loops.attach(path, { readOnly: false }, call));
        context.defer(() => harness.callBackend((call) => loops.detach(device, call)));
        await harness.callBackend((call) => filesystems.format(device, 'ext4', undefined, call));
        devices.push(device);
      }
      const name = context.newName();
      const made = await succeeds(createPool(context, { ...spec, name, devices }));
      ensure(!made, `It made the pool ${name} over a filesystem. Remove that pool by hand.`);
      for (const device of devices) {
        ensureSame('What the disk holds', await harness.callBackend((call) => filesystems.probe(device, call)), 'ext4');
      }
    },
  },
];
