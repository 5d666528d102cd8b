import { ensureSame, skip } from '../assertions.js';
import type { Check } from '../check.js';
import { startFenceableWriter } from '../fenceable-writer.js';

export const restartChecks: readonly Check[] = [
  {
    id: 'restart/recovering',
    promise: 'With access.recovering, attach() says where the volume is attached already.',
    remedy: 'Return the attachment that the node has. Its mounts can be found by nothing else.',
    async run(context) {
      const { harness, node } = context;
      const volume = await context.createDirectly();
      const { source } = await node.attachSource(volume);
      const granted = await node.grant(volume);
      await harness.restart();
      const access = node.accessTo(volume, granted, { recovering: true, knows: () => Promise.resolve(true) });
      ensureSame('The source', await node.attachAs(volume, access), source);
    },
  },
  {
    id: 'restart/client',
    promise: 'An attachment is the same client after a restart.',
    remedy:
      "Read the client's name from the kernel, the storage system or a file, and put nothing of the process in it.",
    async run(context) {
      const { harness, node } = context;
      context.ability('fencer');
      const volume = await context.createDirectly();
      const { source } = await node.attachSource(volume);
      const client = await node.identify(volume, source);
      await harness.restart();
      ensureSame('The client', await node.identify(volume, source), client);
    },
  },
  {
    id: 'restart/fence',
    promise: 'A fence outlasts the process that set it.',
    remedy: 'Keep the fence in the storage system, and lift none in start() or stop().',
    async run(context) {
      const writer = await startFenceableWriter(context);
      await writer.fence();
      await context.harness.restart();
      await writer.ensureCutOff('after a fence and a restart');
    },
  },
  {
    id: 'restart/location',
    promise: 'locateNode() gives the same answer after a restart.',
    remedy: 'Read the id and the topology from the machine. Grants are made to that id.',
    async run({ harness }) {
      const locateNode = (): Promise<unknown> =>
        harness.callBackend(async (call) => harness.part('inventory').locateNode?.(call), {});
      const location = await locateNode();
      if (location === undefined) skip('The inventory has no locateNode().');
      await harness.restart();
      ensureSame('The location', await locateNode(), location);
    },
  },
];
