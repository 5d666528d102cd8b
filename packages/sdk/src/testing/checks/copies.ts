import type { Snapshot } from '../../contracts/abilities.js';
import type { Call } from '../../contracts/call.js';
import type { Volume, VolumeSpec } from '../../contracts/volume-manager.js';
import { digest } from '../../util/digest.js';
import type { SnapshotInfo, VolumeInfo, VolumeOrigin } from '../../engine/api.js';
import { fitsHandle } from '../../engine/volumes/handle.js';
import { type Check, ensure, ensureSame } from '../check.js';
import { sample } from '../medium.js';
import type { Trial } from '../trial.js';
import { ensureRoom } from './expansion.js';
import { essentials } from './volumes.js';

export const fromSnapshot = ({ handle }: SnapshotInfo): VolumeOrigin => ({ kind: 'snapshot', handle });
export const fromVolume = ({ handle }: VolumeInfo): VolumeOrigin => ({ kind: 'volume', handle });

const summary = ({ ref, kind, size, labels }: Snapshot): object => ({ ref, kind, size, labels });

const ANY_ORDER_REMEDY =
  'Where the storage system ties a copy to its origin, hide what is deleted, and remove it with its last dependant.';

function labelledOrigin(trial: Trial): Promise<Volume> {
  const spec = trial.spec(() => ({ private: 'volume' }));
  return trial.make((call) => trial.rig.volumes.create(spec, call));
}

async function ensureOwnIdentity(
  trial: Trial,
  origin: Volume,
  copy: (spec: VolumeSpec, call: Call) => Promise<Volume>,
): Promise<void> {
  const spec = { ...trial.spec((id) => ({ owner: digest(id, 24) })), size: origin.size };
  const made = await trial.make((call) => copy(spec, call));
  ensure(made.id !== origin.id, `The copy has its origin's id, ${made.id}.`);
  ensureSame("The copy's labels", (await trial.get(made.ref)).labels, spec.labels(made.id));
  const again = await trial.make((call) => copy({ ...spec, labels: () => ({ kit: spec.name }) }, call));
  ensureSame('What the second call returns', essentials(again), essentials(made));
}

/** The origin is mounted all along, and the copy is then mounted beside it. */
async function ensureIndependent(
  trial: Trial,
  capture: (volume: VolumeInfo) => Promise<() => Promise<VolumeInfo>>,
): Promise<void> {
  const [before, after, own] = [sample(), sample(), sample()];
  const volume = await trial.create();
  const original = await trial.open(volume, { filesystem: true });
  await original.write(before);
  const copy = await capture(volume);
  await original.write(after);
  const use = { filesystem: true };
  const medium = await trial.open(await copy(), use);
  await medium.ensureHolds(before, 'The copy, after a write to its origin,');
  await medium.write(own);
  await medium.close();
  await original.close();
  await trial.ensureHolds(volume, after, 'The origin, after a write to its copy,', use);
}

async function ensureLarger(trial: Trial, originOf: (volume: VolumeInfo) => Promise<VolumeOrigin>): Promise<void> {
  const data = sample();
  const volume = await trial.filled(data);
  const size = volume.size + trial.rig.size;
  const medium = await trial.open(await trial.create({ origin: await originOf(volume), size }));
  await medium.ensureHolds(data, 'The larger copy');
  await ensureRoom(medium, size);
}

const ORDERS = [
  ['volume', 'snapshot', 'restore'],
  ['volume', 'restore', 'snapshot'],
  ['snapshot', 'volume', 'restore'],
  ['snapshot', 'restore', 'volume'],
  ['restore', 'volume', 'snapshot'],
  ['restore', 'snapshot', 'volume'],
] as const;

function deletionOrder(order: (typeof ORDERS)[number]): Check {
  return {
    id: `order/${order.join('-')}`,
    promise: `Deleting the ${order.join(', then the ')} leaves the others their data.`,
    remedy: ANY_ORDER_REMEDY,
    async run(trial) {
      trial.part('snapshots');
      const data = sample();
      const volume = await trial.filled(data);
      const snapshot = await trial.snapshot(volume);
      const volumes = { volume, restore: await trial.create({ origin: fromSnapshot(snapshot) }) };
      for (const [index, doomed] of order.entries()) {
        await (doomed === 'snapshot' ? trial.deleteSnapshot(snapshot) : trial.delete(volumes[doomed]));
        for (const left of order.slice(index + 1)) {
          const witness = left === 'snapshot' ? await trial.create({ origin: fromSnapshot(snapshot) }) : volumes[left];
          await trial.ensureHolds(witness, data, `With the ${doomed} deleted, the ${left}`);
          if (left === 'snapshot') await trial.delete(witness);
        }
      }
    },
  };
}

function cloneOrder(first: 'origin' | 'clone', second: 'origin' | 'clone'): Check {
  return {
    id: `order/${first}-${second}`,
    promise: `Deleting the ${first} leaves the ${second} its data.`,
    remedy: ANY_ORDER_REMEDY,
    async run(trial) {
      trial.part('cloning');
      const data = sample();
      const origin = await trial.filled(data);
      const volumes = { origin, clone: await trial.create({ origin: fromVolume(origin) }) };
      await trial.delete(volumes[first]);
      await trial.ensureHolds(volumes[second], data, `The ${second}`);
    },
  };
}

export const copyChecks: readonly Check[] = [
  {
    id: 'snapshot/create',
    promise: 'A snapshot has only its own labels, is found and listed, and is gone once deleted.',
    remedy: "Store spec.labels(ref) with the snapshot, hide its volume's, and take a missing one for deleted.",
    async run(trial) {
      const { rig } = trial;
      const snapshots = trial.part('snapshots');
      const volume = await labelledOrigin(trial);
      const spec = trial.snapshotSpec((ref) => ({ owner: digest(ref, 24) }));
      const taken = await trial.take(volume, spec);
      const { ref } = taken;
      const expected = { ref, kind: volume.kind, size: volume.size, labels: spec.labels(ref) };
      ensure(fitsHandle(ref), `The ref "${ref}" does not fit into a handle.`);
      ensureSame('The snapshot', summary(taken), expected);
      ensure(Math.abs(Date.now() - taken.createdAt.getTime()) < 600_000, 'Its createdAt is not about now.');
      const found = await rig.direct((call) => snapshots.getSnapshot(ref, call));
      ensureSame('What getSnapshot() returns', found && summary(found), expected);
      const listed = (await rig.list((call) => snapshots.listSnapshots(call))).filter((each) => each.ref === ref);
      ensureSame('What listSnapshots() yields of it', listed.map(summary), [expected]);
      await rig.direct((call) => snapshots.deleteSnapshot(ref, call));
      ensureSame('The deleted snapshot', await rig.direct((call) => snapshots.getSnapshot(ref, call)), undefined);
    },
  },
  {
    id: 'snapshot/repeat',
    promise: 'Taking a snapshot whose name exists returns that one unchanged, whichever volume is named.',
    remedy: 'Look for spec.name among the snapshots of all volumes first.',
    async run(trial) {
      trial.part('snapshots');
      const volumes = [await trial.make(), await trial.make()] as const;
      const spec = trial.snapshotSpec();
      const first = await trial.take(volumes[0], spec);
      for (const volume of volumes) {
        const again = await trial.take(volume, { ...spec, labels: (ref) => ({ ...spec.labels(ref), second: 'yes' }) });
        ensureSame('What the next createSnapshot() returns', summary(again), summary(first));
      }
    },
  },
  {
    id: 'snapshot/restore',
    promise: 'A restore has its own id and only its own labels, and restoring again returns it unchanged.',
    remedy: 'Look for spec.name first, and replace the labels that the copy inherits with spec.labels(id).',
    async run(trial) {
      const snapshots = trial.part('snapshots');
      const volume = await labelledOrigin(trial);
      const { ref } = await trial.take(
        volume,
        trial.snapshotSpec(() => ({ hidden: 'snapshot' })),
      );
      await ensureOwnIdentity(trial, volume, (spec, call) => snapshots.restore(ref, spec, call));
    },
  },
  {
    id: 'snapshot/data',
    promise: 'A snapshot of a volume in use keeps the data of that instant, and its restore is independent.',
    remedy: 'Copy the data, or use copy-on-write: a link to the origin is no snapshot.',
    async run(trial) {
      trial.part('snapshots');
      await ensureIndependent(trial, async (volume) => {
        const origin = fromSnapshot(await trial.snapshot(volume));
        return () => trial.create({ origin });
      });
    },
  },
  {
    id: 'snapshot/larger',
    promise: 'A snapshot can be restored into a larger volume.',
    remedy: 'Grow the copy to spec.size before restore() returns it.',
    async run(trial) {
      trial.part('snapshots');
      await ensureLarger(trial, async (volume) => fromSnapshot(await trial.snapshot(volume)));
    },
  },
  {
    id: 'clone/create',
    promise: 'A clone has its own id and only its own labels, and cloning again returns it unchanged.',
    remedy: 'Look for spec.name first, and replace the labels that the copy inherits with spec.labels(id).',
    async run(trial) {
      const cloning = trial.part('cloning');
      const volume = await labelledOrigin(trial);
      await ensureOwnIdentity(trial, volume, (spec, call) => cloning.clone(volume.ref, spec, call));
    },
  },
  {
    id: 'clone/data',
    promise: 'A clone of a volume in use has the data of that instant, and is independent.',
    remedy: 'Copy the data, or use copy-on-write: a link to the origin is no clone.',
    async run(trial) {
      trial.part('cloning');
      await ensureIndependent(trial, async (volume) => {
        const clone = await trial.create({ origin: fromVolume(volume) });
        return () => Promise.resolve(clone);
      });
    },
  },
  {
    id: 'clone/larger',
    promise: 'A clone can be larger than its origin.',
    remedy: 'Grow the copy to spec.size before clone() returns it.',
    async run(trial) {
      trial.part('cloning');
      await ensureLarger(trial, (volume) => Promise.resolve(fromVolume(volume)));
    },
  },
  ...ORDERS.map(deletionOrder),
  cloneOrder('origin', 'clone'),
  cloneOrder('clone', 'origin'),
];
