import type { Grantee } from '../../contracts/abilities.js';
import type { Volume } from '../../contracts/volume-manager.js';
import { toHawserError } from '../../errors.js';
import { ensure, ensureSame } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';
import { startFenceableWriter } from '../fenceable-writer.js';
import { succeeds } from '../open-volume.js';

function withdrawByName({ harness }: CheckContext, { ref }: Volume, node: string): Promise<void> {
  return harness.callBackend((call) => harness.part('grants').withdraw(ref, node, call));
}

/** Grants the volume, and does `meanwhile`. Then says whether the node can attach it with what it was granted. */
type Probe = (meanwhile: () => Promise<void>) => Promise<boolean>;

/** A node that has no access may wait for its disk, so an attempt gets a few times as long as one with access took. */
async function accessProbe(context: CheckContext, volume: Volume): Promise<Probe> {
  const { node } = context;
  const startedAt = performance.now();
  const { release } = await node.attachSource(volume);
  const limitMs = 3000 + 3 * (performance.now() - startedAt);
  await release();
  context.defer(() => node.withdraw(volume));
  return async (meanwhile) => {
    const access = node.accessTo(volume, await node.grant(volume));
    await meanwhile();
    return succeeds(node.attachAs(volume, access, limitMs)).finally(() => node.detach(volume));
  };
}

export const grantChecks: readonly Check[] = [
  {
    id: 'grant/repeat',
    promise: 'Granting twice gives the same attributes, and withdrawing twice succeeds.',
    remedy: 'Look for the grant in the storage system before adding or removing it.',
    async run(context) {
      const { node } = context;
      context.ability('grants');
      const volume = await context.createDirectly();
      const grant = (): Promise<unknown> => {
        context.defer(() => node.withdraw(volume));
        return node.grant(volume);
      };
      const first = await grant();
      ensureSame('The second grant', await grant(), first);
    },
  },
  {
    id: 'access/by-name',
    promise: "withdraw() needs only the node's name, also after a restart.",
    remedy: "Keep the node's name with the grant in the storage system. A node that has left has no identity.",
    async run(context) {
      const { harness, node } = context;
      context.ability('grants');
      const volume = await context.createDirectly();
      const attachesAfter = await accessProbe(context, volume);
      const byName = (): Promise<void> => harness.restart().then(() => withdrawByName(context, volume, node.name));
      // Some storage systems let a node attach with no grant, so the same is tried after a whole withdrawal.
      if (await attachesAfter(byName)) {
        ensure(await attachesAfter(() => node.withdraw(volume)), 'The node could still attach the volume.');
        await node.grant(volume);
        await byName();
      }
      const error = await context.deleteDirectly(volume).then(() => undefined, toHawserError);
      ensure(error?.code !== 'InUse', `The volume still counts as in use: ${error?.message ?? ''}`);
    },
  },
  {
    id: 'access/others',
    promise: 'Withdrawing a volume from a node that does not have it succeeds, and leaves it to the node that does.',
    remedy: 'Remove only the grant of the node that is named.',
    async run(context) {
      const { node } = context;
      context.ability('grants');
      const volume = await context.createDirectly();
      const attachesAfter = await accessProbe(context, volume);
      const attaches = await attachesAfter(() => withdrawByName(context, volume, context.newName()));
      ensure(attaches, `Node ${node.name} could no longer attach the volume.`);
    },
  },
  {
    id: 'access/fenced',
    promise: 'A fence holds when its volume is granted to another node, and another volume to its node.',
    remedy: 'Keep fences apart from grants, or have grant() change nothing but the one entry that it adds.',
    async run(context) {
      const { harness, node } = context;
      const grants = context.ability('grants');
      const writer = await startFenceableWriter(context);
      const { volume } = writer;
      await writer.fence();

      const name = context.newName();
      const { iqn, nqn } = await node.identity();
      const grantee: Grantee = {
        iqn: iqn && `iqn.2024-01.dev.hawser:${name}`,
        nqn: nqn && `nqn.2024-01.dev.hawser:${name}`,
        readOnly: false,
        shared: false,
      };
      // The storage system may refuse a node that it does not know, and any grant to one that is fenced.
      if (await succeeds(harness.callBackend((call) => grants.grant(volume.ref, name, call, grantee)))) {
        context.defer(() => harness.callBackend((call) => grants.withdraw(volume.ref, name, call, grantee)));
      }
      const other = await context.createDirectly();
      context.defer(() => node.withdraw(other));
      await succeeds(node.grant(other));
      await writer.ensureCutOff('after those grants');
    },
  },
];
