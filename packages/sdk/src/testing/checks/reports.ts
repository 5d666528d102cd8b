import type { PoolReport } from '../../contracts/node-inventory.js';
import type { Topology, Volume } from '../../contracts/volume-manager.js';
import { NODE_KEY, liesIn } from '../../engine/volumes/topology.js';
import { ensure, ensureSame, skip } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';
import { randomData } from '../open-volume.js';

/** The lengths of the labels on a volume with no encryption, limits or `trim`, at their longest. */
const LABEL_LENGTHS = [1, 342, 24, 8, 171, 253, 253, 30, 24, 24, 5, 512, 19, 4, 4, 3];

/** Where this node is, apart from its name. */
async function topologyOf({ harness }: CheckContext): Promise<Topology> {
  if (harness.engine.scope !== 'cluster') skip('Each volume is on one node.');
  const [node] = await harness.engine.nodes.list(harness.callerWithoutSecrets);
  const entries = Object.entries(node?.topology ?? {}).filter(([key]) => key !== NODE_KEY);
  if (entries.length === 0) skip('The inventory reports no topology.');
  return Object.fromEntries(entries);
}

export const reportChecks: readonly Check[] = [
  {
    id: 'report/labels',
    promise: `A volume takes ${LABEL_LENGTHS.length} of the engine's labels, at their longest.`,
    remedy: "If the storage system has too little room for them, declare the trait labels: 'store'.",
    async run(context) {
      const labels = Object.fromEntries(
        LABEL_LENGTHS.map((length, index) => [`label${String.fromCharCode(97 + index)}`, 'x'.repeat(length)]),
      );
      const spec = context.spec(() => labels);
      const { ref, id } = await context.createDirectly(spec);
      ensureSame('The labels', (await context.get(ref)).labels, spec.labels(id));
    },
  },
  {
    id: 'report/shared',
    promise: 'A volume can be shared if plan() said so, and only then.',
    remedy: 'Set `shared` alike in plan() and on the volume. The first admits a claim, and the second its mounts.',
    async run(context) {
      const { shared } = await context.get((await context.createDirectly()).ref);
      ensureSame('Whether it is shared', Boolean(shared), Boolean(context.harness.plan.shared));
    },
  },
  {
    id: 'report/empty',
    promise: 'Neither a volume that was written to nor a copy of it is reported as empty.',
    remedy: 'Leave `empty` out unless the storage system knows it. The engine formats such a volume unread.',
    async run(context) {
      const { harness } = context;
      const volume = await context.createDirectly();
      if (!(await context.get(volume.ref)).empty) skip('A new volume is not reported as empty.');
      const ensureUsed = async ({ ref }: Volume, what: string): Promise<void> => {
        ensure(!(await context.get(ref)).empty, `${what} is reported as empty.`);
      };
      const { opened } = await context.node.attach(volume);
      await opened.write(randomData());
      await opened.close();
      await ensureUsed(volume, 'The volume');
      const spec = { ...context.spec(), size: volume.size };
      if (harness.has('snapshots')) {
        const { ref } = await context.snapshotDirectly(volume);
        const restore = await context.createDirectly((call) => harness.part('snapshots').restore(ref, spec, call));
        await ensureUsed(restore, 'A restore');
      }
      if (harness.has('cloning')) {
        const named = { ...spec, name: context.newName() };
        const clone = await context.createDirectly((call) => harness.part('cloning').clone(volume.ref, named, call));
        await ensureUsed(clone, 'A clone');
      }
    },
  },
  {
    id: 'report/snapshot-size',
    promise: 'A snapshot keeps the size that its volume had, when the volume grows.',
    remedy: "Keep the size with the snapshot, instead of reading its volume's.",
    async run(context) {
      const { harness } = context;
      context.ability('snapshots');
      const expansion = context.ability('expansion');
      const volume = await context.createDirectly();
      const { ref } = await context.snapshotDirectly(volume);
      // Some storage systems grow no volume that has a snapshot.
      await harness
        .callBackend((call) => expansion.expand(volume.ref, volume.size + harness.size, call))
        .catch(() => skip('A volume that has a snapshot does not grow.'));
      ensureSame("The snapshot's size", (await context.findSnapshot(ref))?.size, volume.size);
    },
  },
  {
    id: 'report/attachment',
    promise: 'check() finds nothing wrong with a sound attachment, with no secrets and after a restart.',
    remedy: 'Ask the kernel or the helper about the attachment, and remember nothing in the process.',
    async run(context) {
      const { harness } = context;
      if (!harness.volumes.check) skip('The back end has no check().');
      const volume = await context.createDirectly();
      const { source } = await context.node.attachSource(volume);
      const check = (): Promise<unknown> =>
        harness.callBackend(async (call) => harness.volumes.check?.(volume.ref, source, call), {});
      ensureSame('What check() says', await check(), undefined, 'Return undefined if nothing is wrong.');
      await harness.restart();
      ensureSame('What check() says after a restart', await check(), undefined);
    },
  },
  {
    id: 'report/pools',
    promise: 'Each pool has a name of its own, an id that lasts, and a reason if it is not healthy.',
    remedy: "Use the storage system's own lasting name as the id, or leave it out.",
    async run({ harness }) {
      const describe = async (): Promise<readonly PoolReport[]> =>
        (await harness.callBackend((call) => harness.part('inventory').describe(call), {})).pools;
      const pools = await describe();
      await harness.restart();
      const later = await describe();
      for (const { name, id, health, problem } of pools) {
        const namesakes = later.filter((pool) => pool.name === name);
        ensure(namesakes.length <= 1, `Several pools are called ${name}.`, 'Give each pool a name of its own.');
        ensure(health === 'healthy' || problem, `Pool ${name} is ${health}, for no reason.`, 'Say why in `problem`.');
        for (const pool of namesakes) ensureSame(`The id of pool ${name} after a restart`, pool.id, id);
      }
    },
  },
  {
    id: 'report/topology',
    promise: "A volume that is asked for in this node's topology can be reached from there.",
    remedy: 'Make the volume in the first place of spec.topology, and report that with the keys that the nodes have.',
    async run(context) {
      const here = await topologyOf(context);
      const { topology = {} } = await context.createDirectly({ ...context.spec(), topology: [here] });
      const [made, wanted] = [JSON.stringify(topology), JSON.stringify(here)];
      ensure(NODE_KEY in topology || liesIn(here, topology), `It is in ${made}, and was asked for in ${wanted}.`);
    },
  },
  {
    id: 'report/capacity',
    promise: 'There is no capacity where the volumes cannot be reached.',
    remedy: 'Give each pool its topology, or have available() count only the topology that it is given.',
    async run(context) {
      const { harness } = context;
      const { parameters, backend } = harness.options;
      if (!backend.traits || backend.traits.unknownCapacity) skip('The back end reports no capacity by topology.');
      const { topology = {} } = await context.createDirectly({
        ...context.spec(),
        topology: [await topologyOf(context)],
      });
      if (Object.keys(topology).length === 0) skip('The volumes can be reached from everywhere.');
      const nowhere = Object.fromEntries(Object.keys(topology).map((key) => [key, context.newName()]));
      const { available } = await harness.controller
        .capacity({ parameters, topology: nowhere }, harness.callerWithoutSecrets)
        .catch(() => ({ available: 0 }));
      ensure(available === 0, `${available} bytes are available in ${JSON.stringify(nowhere)}, which does not exist.`);
    },
  },
];
