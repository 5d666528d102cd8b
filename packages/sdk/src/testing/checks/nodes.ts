import type { ClientId } from '../../contracts/volume-manager.js';
import { messageOf } from '../../errors.js';
import { allOrThrow, ensure, ensureSame, isSame, skip } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';
import { startFenceableWriter } from '../fenceable-writer.js';
import type { KitEngine } from '../kit-engine.js';
import type { NodeAccess } from '../node-access.js';
import { randomData, succeeds } from '../open-volume.js';
import { addNode } from '../second-node.js';
import { comparableFields } from './volumes.js';

/** The keys that each node sets, one in each round. */
const KEYS = ['a', 'b', 'c'];

const ONE_MACHINE = 'To the storage system, two nodes on one machine are the same.';

/** A second node that can attach. Its name is made up, and the storage system may know its nodes. */
async function addAttachingNode(context: CheckContext): Promise<NodeAccess> {
  const second = await addNode(context);
  if (!context.harness.has('grants')) return second;
  const volume = await context.createDirectly();
  await second.grant(volume).catch((error: unknown) => skip(`The second node gets no grant: ${messageOf(error)}`));
  await second.withdraw(volume);
  return second;
}

/** Both nodes are one machine, with one kernel and one initiator name. */
function needSeparateAttachments({ harness }: CheckContext): void {
  if (harness.has('grants') || harness.traits.connectors?.length) {
    skip(ONE_MACHINE);
  }
}

export const nodeChecks: readonly Check[] = [
  {
    id: 'nodes/view',
    promise: 'Every node finds the same volume, and sees at once what another has changed.',
    remedy: "Ask the storage system each time. Keep nothing of a volume in memory or in the node's data folder.",
    async run(context) {
      const { harness } = context;
      const { process } = await addNode(context);
      const { ref } = await context.createDirectly();
      const compare = async (what: string): Promise<void> => {
        const found = [await process.callBackend((call) => process.volumes.get(ref, call)), await context.find(ref)];
        const [second, first] = found.map((volume) => volume && comparableFields(volume));
        ensureSame(`What the second node finds ${what}`, second, first);
      };
      await compare('of a new volume');
      await harness.callBackend((call) => harness.volumes.label(ref, { added: 'yes' }, call));
      await compare('once the first has labelled it');
    },
  },
  {
    id: 'nodes/labels',
    promise: "Two nodes can label a volume at once, and neither's keys are lost.",
    remedy:
      "Set each key by itself, or write back only if nothing has changed and else try again. Or use labels: 'store'.",
    async run(context) {
      const { harness } = context;
      const { process } = await addNode(context);
      const { ref, labels } = await context.createDirectly();
      const expected = { ...labels };
      const label = (node: KitEngine, key: string): Promise<void> => {
        expected[key] = 'set';
        return node.callBackend((call) => node.volumes.label(ref, { [key]: 'set' }, call));
      };
      // One after the other first, so that neither has yet to connect when they race.
      await label(process, 'second');
      await label(harness, 'first');
      for (const key of KEYS) {
        const race = [() => label(harness, `first${key}`), () => label(process, `second${key}`)];
        const won = await allOrThrow(race.map((start) => succeeds(start())));
        // One that throws has lost nothing, and its caller tries again.
        for (const start of race.filter((_, index) => !won[index])) await start();
      }
      ensureSame('The labels', (await context.get(ref)).labels, expected);
    },
  },
  {
    id: 'nodes/handover',
    promise: 'What one node has written, the next one reads.',
    remedy: 'Have detach() leave no write in a cache, and attach() show nothing that this node kept from before.',
    async run(context) {
      const [first, second] = [context.node, await addAttachingNode(context)];
      const [one, two] = [randomData(), randomData()];
      const volume = await context.createWithData(one);
      await second.withOpenVolume(volume, async (opened) => {
        await opened.ensureHolds(one, 'On the second node, the volume');
        await opened.write(two);
      });
      await first.ensureHolds(volume, two, 'Back on the first node, the volume');
    },
  },
  {
    id: 'nodes/shared',
    promise: 'Two nodes can write to a shared volume at once, and one goes on when the other detaches.',
    remedy: 'Take no exclusive lock if access.shared is set, and have detach() end only its own attachment.',
    async run(context) {
      if (!context.harness.plan.shared) skip('These volumes are not shared.');
      needSeparateAttachments(context);
      const other = await addNode(context);
      const data = randomData();
      const volume = await context.createDirectly();
      const access = { shared: true, knows: () => Promise.resolve(true) };
      const { opened: first, source } = await context.node.attach(volume, access);
      await first.write(data);
      const { opened: second, source: secondSource } = await other.attach(volume, access);
      if (source.kind !== 'filesystem' && isSame(secondSource, source)) skip(ONE_MACHINE);
      await second.ensureHolds(data, 'On the second node, the volume');
      ensure(await succeeds(second.write(randomData())), 'The second node cannot write.');
      await second.close();
      ensure(await succeeds(first.write(randomData())), 'The first node can no longer write.');
    },
  },
  {
    id: 'nodes/stranger',
    promise: 'attach() refuses a volume that a client has open which the ledger does not know.',
    remedy: 'Throw InUse if access.knows() says no. It returns a promise, so await it.',
    async run(context) {
      const { node } = context;
      context.ability('fencer');
      needSeparateAttachments(context);
      const second = await addNode(context);
      const volume = await context.createDirectly();
      const stranger = await node.identify(volume, (await node.attachSource(volume)).source);
      const asked: ClientId[] = [];
      const knows = (client: ClientId): Promise<boolean> => {
        asked.push(client);
        return Promise.resolve(false);
      };
      const attached = await succeeds(second.attachSource(volume, { knows }));
      if (!asked.includes(stranger)) skip("attach() does not ask about the other node's client.");
      ensure(!attached, `The second node attached it beside the client ${stranger}.`);
    },
  },
  {
    id: 'nodes/fence',
    promise: "One node can fence another's client.",
    remedy: 'Fence in the storage system, with nothing but the ref and the client. Its node may be dead.',
    async run(context) {
      context.ability('fencer');
      const writer = await startFenceableWriter(context, await addAttachingNode(context));
      await writer.fence();
      await writer.ensureCutOff('after another node had fenced it');
    },
  },
  {
    id: 'nodes/failover',
    promise: 'A fence that reaches one client lets another node write, while the old writer stays cut off.',
    remedy: "Cut off that client alone, and lift nothing in attach(). If the fence stops all, say reach: 'volume'.",
    async run(context) {
      if (context.ability('fencer').reach !== 'client') skip('A fence reaches the whole volume.');
      needSeparateAttachments(context);
      const second = await addNode(context);
      const writer = await startFenceableWriter(context);
      if ((await second.clientOf(await context.createDirectly())) === writer.client) {
        skip(ONE_MACHINE);
      }
      await writer.fence();
      const { opened, source } = await second.attach(writer.volume, { knows: () => Promise.resolve(true) });
      if (isSame(source, writer.source)) skip(ONE_MACHINE);
      ensure(await succeeds(opened.write(randomData())), 'The second node cannot write.');
      await writer.ensureCutOff('after the second node had attached');
    },
  },
];
