import type { RemoteDisk } from '../../contracts/remote-disk.js';
import type { RemoteVolumes } from '../../contracts/remote.js';
import type { Source, Volume } from '../../contracts/volume-manager.js';
import { messageOf } from '../../errors.js';
import { Breach, Skip, ensure, ensureSame, skip } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';
import type { KitEngine } from '../kit-engine.js';
import { randomData } from '../open-volume.js';
import { splitOffNode } from '../second-node.js';
import { SAMPLE_BYTES, reuseDevice } from './safety.js';

/** The kit has no more volumes than this at a time. */
const MOST_ATTACHED = 4;

function lacks(trait: string): never {
  skip(`The back end does not have the trait ${trait}.`);
}

/** Asks the back end's own class, which only says where a volume is. */
async function whereIs(context: CheckContext, volume: Volume): Promise<RemoteDisk | Source> {
  const { harness, node } = context;
  const own = harness.engine.resolve<object>(harness.options.backend.volumes) as RemoteVolumes;
  const withdraw = context.defer(() => node.withdraw(volume));
  const access = node.accessTo(volume, await node.grant(volume));
  const detach = context.defer(() => node.detach(volume));
  const where = await harness.callBackend((call) => own.attach(volume.ref, access, call));
  await detach().then(withdraw);
  return where;
}

/** Runs each method that a node must be able to run by itself, and then mounts through the engine. */
async function useAsNode(context: CheckContext): Promise<void> {
  const { harness } = context;
  const failuresOf = async ({ engine }: KitEngine): Promise<string[]> =>
    (await engine.setupFailures(AbortSignal.timeout(harness.timeoutMs))).map(({ check }) => check);
  const known = await failuresOf(harness);
  const volume = await context.createDirectly();
  // This skips the check if attaching needs root.
  if (!harness.privileged) await (await context.node.attachSource(volume)).release();
  const node = await splitOffNode(context);
  const { process } = node;
  const [failure] = (await failuresOf(process)).filter((check) => !known.includes(check));
  ensure(failure === undefined, `checkSetup() fails its check "${failure ?? ''}".`);

  const { source, release } = await node.attachSource(volume);
  if (harness.has('fencer')) await node.identify(volume, source);
  await process.callBackend(async (call) => {
    if (harness.has('expansion')) await process.part('expansion').refresh?.(volume.ref, source, call);
    ensureSame('What check() says', await process.volumes.check?.(volume.ref, source, call), undefined);
  });
  await release();
  await node.withOpenVolume(await context.create(), (opened) => opened.write(randomData()), { filesystem: true });
}

export const traitChecks: readonly Check[] = [
  {
    id: 'trait/size-step',
    promise: 'Sizes are whole steps, and a volume can be one step larger than another.',
    remedy: "Declare the storage system's real step as sizeStep, in bytes.",
    async run(context) {
      const { sizeStep = lacks('sizeStep') } = context.harness.traits;
      const { size } = await context.createDirectly();
      ensure(size % sizeStep === 0, `A volume has ${size} bytes, which is no multiple of ${sizeStep}.`);
      const larger = await context.createDirectly({ ...context.spec(), size: size + sizeStep });
      ensureSame('The size of a volume that is one step larger', larger.size, size + sizeStep);
    },
  },
  {
    id: 'trait/volumes-per-node',
    promise: `A node can attach as many volumes as volumesPerNode says, of which the kit tries ${MOST_ATTACHED}.`,
    remedy: 'Declare no more than the storage system and the node allow, less the disks that a node has anyway.',
    async run(context) {
      const { volumesPerNode = lacks('volumesPerNode') } = context.harness.traits;
      for (let count = 1; count <= Math.min(volumesPerNode, MOST_ATTACHED); count++) {
        await context.node.attachSource(await context.createDirectly()).catch((error: unknown) => {
          throw count === 1 ? error : new Breach(`Volume number ${count} was not attached: ${messageOf(error)}`);
        });
      }
    },
  },
  {
    id: 'trait/snapshots',
    promise: 'With snapshotsGoWithVolume, listSnapshots() yields the snapshots that others took, with their volume.',
    remedy: 'Filter nothing out. A snapshot that the engine does not see is lost when its volume is deleted.',
    async run(context) {
      const { harness } = context;
      const { snapshots: type } = harness.options.backend;
      if (!harness.traits.snapshotsGoWithVolume || !type) lacks('snapshotsGoWithVolume');
      const volume = await context.createDirectly();
      // The back end's own class takes it, so that the engine neither names nor labels it.
      const own = harness.engine.resolve(type);
      const spec = { ...context.snapshotSpec(), labels: () => ({}) };
      const { ref } = await harness.callBackend((call) => own.createSnapshot(volume.ref, spec, call));
      context.defer(() => harness.callBackend((call) => own.deleteSnapshot(ref, call)));
      const listed = await harness.list((call) => harness.part('snapshots').listSnapshots(call));
      const found = listed.find((snapshot) => snapshot.ref === ref);
      ensure(found, 'A snapshot with no labels is not listed.');
      ensureSame('Its volume', found.volume, volume.ref, "Give the volume's ref, as get() takes it.");
    },
  },
  {
    id: 'trait/zeros',
    promise: "With labels: 'store', a new device reads as zeros, or is reported as empty.",
    remedy: 'Zero new volumes, or report `empty` from what the storage system knows. The engine formats no others.',
    async run(context) {
      if (context.harness.traits.labels !== 'store') lacks("labels: 'store'");
      const { opened, positions, empty } = await reuseDevice(context, randomData(SAMPLE_BYTES));
      for (const position of empty ? [] : positions) {
        ensure(await opened.holds(Buffer.alloc(SAMPLE_BYTES), position), `It has no zeros at byte ${position}.`);
      }
    },
  },
  {
    id: 'trait/connectors',
    promise: 'Each remote disk has an identity of its own.',
    remedy: "Give the volume's own serial, WWN, UUID or NGUID. It is what keeps the node from writing to another disk.",
    async run(context) {
      if (!context.harness.traits.connectors?.length) lacks('connectors');
      const [one, two] = [await context.createDirectly(), await context.createDirectly()];
      const disks = [await whereIs(context, one), await whereIs(context, two)];
      if (!disks.every(({ kind }) => ['iscsi', 'nvme', 'disk'].includes(kind))) skip('attach() gives no remote disk.');
      const [first, second] = disks.map((disk) => JSON.stringify(disk, ['serial', 'wwn', 'uuid', 'nguid']));
      ensure(first !== second, `Two volumes both have the identity ${first ?? ''}.`);
    },
  },
  {
    id: 'trait/credentials',
    promise: "With credentials: 'controller', a node mounts a volume without them.",
    remedy:
      'Make the credential optional in the config, and read it only where the controller runs. Pass what attach() ' +
      "needs in a grant's attributes. If the node lacked something else, give the kit its settings as nodeConfig.",
    async run(context) {
      if (context.harness.traits.credentials !== 'controller') lacks("credentials: 'controller'");
      await useAsNode(context).catch((error: unknown) => {
        throw error instanceof Skip ? error : new Breach(`On a node with no credentials: ${messageOf(error)}`);
      });
    },
  },
];
