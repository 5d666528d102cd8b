import type { Grantee } from '../../contracts/abilities.js';
import type { Volume } from '../../contracts/volume-manager.js';
import { toHawserError } from '../../errors.js';
import { withTimeout } from '../../util/time.js';
import { ensure, ensureSame } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';
import { startFenceableWriter } from '../fenceable-writer.js';
import { succeeds } from '../open-volume.js';

function withdrawByName({ harness }: CheckContext, { ref }: Volume, node: string): Promise<void> {
  return harness.callBackend((call) => harness.part('grants').withdraw(ref, node, call));
}

/** Grants the volume, and does `meanwhile`. Then says whether the node can attach it with what it was granted. */
async function attachesAfter(
  { harness, node }: CheckContext,
  volume: Volume,
  meanwhile: () => Promise<void>,
  limitMs = harness.timeoutMs,
): Promise<boolean> {
  const access = node.accessTo(volume, await node.grant(volume));
  await meanwhile();
  const attaching = withTimeout(limitMs, undefined, (deadline) => node.attachAs(volume, access, deadline));
  return succeeds(attaching).finally(() => node.detach(volume));
}

/** Makes a volume that the node is known to attach when it has a grant, and says how long that takes. */
async function attachableVolume(context: CheckContext): Promise<{ volume: Volume; tookMs: number }> {
  const volume = await context.createDirectly();
  const startedAt = performance.now();
  await (await context.node.attachSource(volume)).release();
  context.defer(() => context.node.withdraw(volume));
  return { volume, tookMs: performance.now() - startedAt };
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
      const { volume, tookMs } = await attachableVolume(context);
      const byName = (): Promise<void> => harness.restart().then(() => withdrawByName(context, volume, node.name));
      // A node that has no access may wait for its disk until the deadline.
      if (await attachesAfter(context, volume, byName, 3000 + 3 * tookMs)) {
        // Some storage systems let a node attach with no grant at all.
        ensure(
          await attachesAfter(context, volume, () => node.withdraw(volume)),
          'The node could still attach the volume.',
        );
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
      const { volume } = await attachableVolume(context);
      const attaches = await attachesAfter(context, volume, () => withdrawByName(context, volume, context.newName()));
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
