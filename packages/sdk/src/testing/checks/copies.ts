import type { Snapshot } from '../../contracts/abilities.js';
import type { Call } from '../../contracts/call.js';
import type { Volume, VolumeSpec } from '../../contracts/volume-manager.js';
import type { SnapshotInfo, VolumeInfo, VolumeOrigin } from '../../engine/api.js';
import { fitsHandle } from '../../engine/volumes/handle.js';
import { toHawserError } from '../../errors.js';
import { ensure, ensureSame } from '../assertions.js';
import type { Check } from '../check.js';
import { randomData } from '../open-volume.js';
import type { CheckContext } from '../check-context.js';
import { ensureRoom } from './expansion.js';
import { SHORTER_REF, comparableFields, ensureLabels, labelsFor } from './volumes.js';

export const fromSnapshot = ({ handle }: SnapshotInfo): VolumeOrigin => ({ kind: 'snapshot', handle });
export const fromVolume = ({ handle }: VolumeInfo): VolumeOrigin => ({ kind: 'volume', handle });

const summary = ({ ref, kind, size, labels }: Snapshot): object => ({ ref, kind, size, labels });

const ANY_ORDER_REMEDY =
  'Where the storage system ties a copy to its origin, hide what is deleted, and remove it with its last ' +
  'dependant. If snapshots cannot outlive their volume, declare the trait snapshotsGoWithVolume.';

function labelledOrigin(context: CheckContext): Promise<Volume> {
  const spec = context.spec(() => ({ private: 'volume' }));
  return context.createDirectly(spec);
}

async function ensureOwnIdentity(
  context: CheckContext,
  origin: Volume,
  copy: (spec: VolumeSpec, call: Call) => Promise<Volume>,
): Promise<void> {
  const spec = { ...context.spec(labelsFor), size: origin.size };
  const made = await context.createDirectly((call) => copy(spec, call));
  ensure(made.id !== origin.id, `The copy has its origin's id, ${made.id}.`, 'Give a copy an id of its own.');
  ensureLabels(context, "The copy's labels", (await context.get(made.ref)).labels, spec, made.id);
  const again = await context.createDirectly((call) => copy({ ...spec, labels: () => ({ kit: spec.name }) }, call));
  ensureSame('What the second call returns', comparableFields(again), comparableFields(made));
}

/** The origin is mounted all along, and the copy is then mounted beside it, if a node can have both. */
async function ensureIndependent(
  context: CheckContext,
  capture: (volume: VolumeInfo) => Promise<() => Promise<VolumeInfo>>,
): Promise<void> {
  const [before, after, own] = [randomData(), randomData(), randomData()];
  const volume = await context.create();
  const original = await context.node.open(volume, { filesystem: true });
  await original.write(before);
  const copy = await capture(volume);
  await original.write(after);
  const use = { filesystem: true };
  const both = context.harness.mayAttach(2);
  if (!both) await original.close();
  const opened = await context.node.open(await copy(), use);
  await opened.ensureHolds(before, 'The copy, after a write to its origin,');
  await opened.write(own);
  await opened.close();
  if (both) await original.close();
  await context.node.ensureHolds(volume, after, 'The origin, after a write to its copy,', use);
}

async function ensureLarger(
  context: CheckContext,
  originOf: (volume: VolumeInfo) => Promise<VolumeOrigin>,
): Promise<void> {
  const data = randomData();
  const volume = await context.createWithData(data);
  const size = volume.size + context.harness.size;
  const opened = await context.node.open(await context.create({ origin: await originOf(volume), size }));
  await opened.ensureHolds(data, 'The larger copy', "Copy all of the origin's data, and keep it while growing.");
  await ensureRoom(opened, size);
}

const ORDERS = [
  ['volume', 'snapshot', 'restore'],
  ['volume', 'restore', 'snapshot'],
  ['snapshot', 'volume', 'restore'],
  ['snapshot', 'restore', 'volume'],
  ['restore', 'volume', 'snapshot'],
  ['restore', 'snapshot', 'volume'],
] as const;

/** With `snapshotsGoWithVolume`, the volume goes only after its snapshot. */
async function ensureKept(context: CheckContext, volume: VolumeInfo): Promise<void> {
  const error = await context.delete(volume).then(() => undefined, toHawserError);
  ensure(
    error,
    'The volume was deleted while it had a snapshot.',
    'Have listSnapshots() give each snapshot its volume.',
  );
  if (error.code !== 'InUse') throw error;
}

function deletionOrder(order: (typeof ORDERS)[number]): Check {
  return {
    id: `order/${order.join('-')}`,
    promise: `Deleting the ${order.join(', then the ')} keeps the data of the others.`,
    remedy: ANY_ORDER_REMEDY,
    async run(context) {
      context.ability('snapshots');
      const data = randomData();
      const volume = await context.createWithData(data);
      const snapshot = await context.snapshot(volume);
      const volumes = { volume, restore: await context.create({ origin: fromSnapshot(snapshot) }) };
      const isKept =
        context.harness.traits.snapshotsGoWithVolume && order.indexOf('volume') < order.indexOf('snapshot');
      for (const [index, deleted] of order.entries()) {
        if (deleted === 'volume' && isKept) await ensureKept(context, volume);
        else await (deleted === 'snapshot' ? context.deleteSnapshot(snapshot) : context.delete(volumes[deleted]));
        if (deleted === 'snapshot' && isKept) await context.delete(volume);
        for (const left of order.slice(index + 1)) {
          const survivor =
            left === 'snapshot' ? await context.create({ origin: fromSnapshot(snapshot) }) : volumes[left];
          await context.node.ensureHolds(survivor, data, `With the ${deleted} deleted, the ${left}`);
          if (left === 'snapshot') await context.delete(survivor);
        }
      }
    },
  };
}

function cloneOrder(first: 'origin' | 'clone', second: 'origin' | 'clone'): Check {
  return {
    id: `order/${first}-${second}`,
    promise: `Deleting the ${first} keeps the data of the ${second}.`,
    remedy: ANY_ORDER_REMEDY,
    async run(context) {
      context.ability('cloning');
      const data = randomData();
      const origin = await context.createWithData(data);
      const volumes = { origin, clone: await context.create({ origin: fromVolume(origin) }) };
      await context.delete(volumes[first]);
      await context.node.ensureHolds(volumes[second], data, `The ${second}`);
    },
  };
}

export const copyChecks: readonly Check[] = [
  {
    id: 'snapshot/create',
    promise: 'A snapshot has only its own labels, is found and listed, and is gone once deleted.',
    remedy: 'Build what createSnapshot(), getSnapshot() and listSnapshots() return in one function.',
    async run(context) {
      const { harness } = context;
      const snapshots = context.ability('snapshots');
      const volume = await labelledOrigin(context);
      const spec = context.snapshotSpec(labelsFor);
      const taken = await context.snapshotDirectly(volume, spec);
      const { ref } = taken;
      const expected = { ref, kind: volume.kind, size: volume.size, labels: taken.labels };
      ensure(fitsHandle(ref), `The ref "${ref}" does not fit into a handle.`, SHORTER_REF);
      ensureLabels(context, 'Its labels', taken.labels, spec, ref);
      ensureSame('The snapshot', summary(taken), expected, "Report its volume's kind, and its volume's size in bytes.");
      ensure(
        Math.abs(Date.now() - taken.createdAt.getTime()) < 600_000,
        'Its createdAt is not about now.',
        "Check the unit and the time zone of the storage system's time, and its clock.",
      );
      const found = await context.findSnapshot(ref);
      ensureSame('What getSnapshot() returns', found && summary(found), expected);
      const listed = (await harness.list((call) => snapshots.listSnapshots(call))).filter((each) => each.ref === ref);
      ensureSame('What listSnapshots() yields of it', listed.map(summary), [expected]);
      await harness.callBackend((call) => snapshots.deleteSnapshot(ref, call));
      ensureSame(
        'The deleted snapshot',
        await context.findSnapshot(ref),
        undefined,
        'Have deleteSnapshot() resolve only once the snapshot is gone.',
      );
    },
  },
  {
    id: 'snapshot/repeat',
    promise: 'Taking a snapshot whose name exists returns that one unchanged, whichever volume is named.',
    remedy: 'Look for spec.name among the snapshots of all volumes first.',
    async run(context) {
      context.ability('snapshots');
      const volumes = [await context.createDirectly(), await context.createDirectly()] as const;
      const spec = context.snapshotSpec();
      const first = await context.snapshotDirectly(volumes[0], spec);
      for (const volume of volumes) {
        const again = await context.snapshotDirectly(volume, {
          ...spec,
          labels: (ref) => ({ ...spec.labels(ref), second: 'yes' }),
        });
        ensureSame('What the next createSnapshot() returns', summary(again), summary(first));
      }
    },
  },
  {
    id: 'snapshot/restore',
    promise: 'A restore has its own id and only its own labels, and restoring again returns it unchanged.',
    remedy: 'Look for a volume called spec.name first, and return it unchanged if it is there.',
    async run(context) {
      const snapshots = context.ability('snapshots');
      const volume = await labelledOrigin(context);
      const { ref } = await context.snapshotDirectly(
        volume,
        context.snapshotSpec(() => ({ hidden: 'snapshot' })),
      );
      await ensureOwnIdentity(context, volume, (spec, call) => snapshots.restore(ref, spec, call));
    },
  },
  {
    id: 'snapshot/data',
    promise: 'A snapshot of a volume in use keeps the data of that instant, and its restore is independent.',
    remedy: 'Copy the data, or use copy-on-write: a link to the origin is no snapshot.',
    async run(context) {
      context.ability('snapshots');
      await ensureIndependent(context, async (volume) => {
        const origin = fromSnapshot(await context.snapshot(volume));
        return () => context.create({ origin });
      });
    },
  },
  {
    id: 'snapshot/larger',
    promise: 'A snapshot can be restored into a larger volume.',
    remedy: 'Grow the copy to spec.size before restore() returns it.',
    async run(context) {
      context.ability('snapshots');
      await ensureLarger(context, async (volume) => fromSnapshot(await context.snapshot(volume)));
    },
  },
  {
    id: 'clone/create',
    promise: 'A clone has its own id and only its own labels, and cloning again returns it unchanged.',
    remedy: 'Look for a volume called spec.name first, and return it unchanged if it is there.',
    async run(context) {
      const cloning = context.ability('cloning');
      const volume = await labelledOrigin(context);
      await ensureOwnIdentity(context, volume, (spec, call) => cloning.clone(volume.ref, spec, call));
    },
  },
  {
    id: 'clone/data',
    promise: 'A clone of a volume in use has the data of that instant, and is independent.',
    remedy: 'Copy the data, or use copy-on-write: a link to the origin is no clone.',
    async run(context) {
      context.ability('cloning');
      await ensureIndependent(context, async (volume) => {
        const clone = await context.create({ origin: fromVolume(volume) });
        return () => Promise.resolve(clone);
      });
    },
  },
  {
    id: 'clone/larger',
    promise: 'A clone can be larger than its origin.',
    remedy: 'Grow the copy to spec.size before clone() returns it.',
    async run(context) {
      context.ability('cloning');
      await ensureLarger(context, (volume) => Promise.resolve(fromVolume(volume)));
    },
  },
  ...ORDERS.map(deletionOrder),
  cloneOrder('origin', 'clone'),
  cloneOrder('clone', 'origin'),
];
