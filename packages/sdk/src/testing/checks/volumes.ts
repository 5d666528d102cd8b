import type { Volume } from '../../contracts/volume-manager.js';
import { digest } from '../../util/digest.js';
import { fitsHandle } from '../../engine/volumes/handle.js';
import { type Check, ensure, ensureSame, together } from '../check.js';
import { sample } from '../medium.js';

/** As long as a label's value gets, with every kind of character, and a start that looks like an option. */
const AWKWARD = '-aZ_9.'.repeat(86).slice(0, 512);

export function essentials({ ref, id, kind, size, labels }: Volume): object {
  return { ref, id, kind, size, labels };
}

export const volumeChecks: readonly Check[] = [
  {
    id: 'volume/create',
    promise: 'A new volume is what was asked for, and get() and list() show it with its labels.',
    remedy: 'Store spec.labels(id) with the volume, and build what create(), get() and list() return in one function.',
    async run(trial) {
      const { rig } = trial;
      const spec = trial.spec((id) => ({ owner: digest(id, 24) }));
      const volume = await trial.make((call) => rig.volumes.create(spec, call));
      ensure(fitsHandle(volume.ref), `The ref "${volume.ref}" does not fit into a handle.`);
      ensure(volume.size >= spec.size, `The volume has ${volume.size} bytes, and ${spec.size} were asked for.`);
      ensureSame('Its kind, which plan() foretold', volume.kind, rig.plan.kind);
      ensureSame('Its labels', volume.labels, spec.labels(volume.id));
      ensureSame('What get() returns', essentials(await trial.get(volume.ref)), essentials(volume));
      const listed = (await rig.list((call) => rig.volumes.list(call))).filter(({ id }) => id === volume.id);
      ensureSame('What list() yields of it', listed.map(essentials), [essentials(volume)]);
    },
  },
  {
    id: 'volume/repeat',
    promise: 'Creating a volume that exists returns it unchanged.',
    remedy: 'Derive the ref from spec.name, look for it first, and leave its size and labels alone if it is there.',
    async run(trial) {
      const { rig } = trial;
      const spec = trial.spec();
      const first = await trial.make((call) => rig.volumes.create(spec, call));
      const other = { ...spec, size: 2 * spec.size, labels: () => ({ kit: spec.name, second: 'yes' }) };
      const second = await trial.make((call) => rig.volumes.create(other, call));
      ensureSame('What the second create() returns', essentials(second), essentials(first));
      ensureSame('The volume afterwards', essentials(await trial.get(first.ref)), essentials(first));
    },
  },
  {
    id: 'volume/labels',
    promise: 'label() sets the labels that it is given, leaves the others, and they outlast a restart.',
    remedy: 'Merge them into the labels on the volume itself, and allow for values of 512 characters.',
    async run(trial) {
      const { rig } = trial;
      const spec = trial.spec(() => ({ kept: '007', changed: 'before' }));
      const { ref, id } = await trial.make((call) => rig.volumes.create(spec, call));
      const labels = { changed: 'after', added: AWKWARD };
      await rig.direct((call) => rig.volumes.label(ref, labels, call));
      await rig.direct((call) => rig.volumes.label(ref, labels, call));
      await rig.restart();
      ensureSame('The labels', (await trial.get(ref)).labels, { ...spec.labels(id), ...labels });
    },
  },
  {
    id: 'volume/delete',
    promise: 'A deleted volume is gone, its neighbour is not, and deleting or detaching it again succeeds.',
    remedy: 'Have get() return undefined for a missing volume, and delete() and detach() take that for success.',
    async run(trial) {
      const { rig } = trial;
      const spec = trial.spec();
      const volume = await trial.make((call) => rig.volumes.create(spec, call));
      const neighbour = await trial.make((call) => rig.volumes.create({ ...spec, name: `${spec.name}0` }, call));
      await rig.direct((call) => rig.volumes.delete(volume.ref, call));
      ensureSame('What get() returns', await rig.direct((call) => rig.volumes.get(volume.ref, call)), undefined);
      await rig.direct((call) => rig.volumes.delete(volume.ref, call));
      await trial.detach(volume);
      await trial.get(neighbour.ref);
    },
  },
  {
    id: 'volume/made-up',
    promise: 'A ref that a user made up names no volume.',
    remedy: 'Check the form of a ref in get(), and return undefined for one that create() would not have made.',
    async run(trial) {
      const { rig } = trial;
      const { ref } = await trial.make();
      for (const madeUp of [trial.newName(), `${ref}0`, `${ref}/data`, ref.slice(0, -1)].filter(fitsHandle)) {
        const found = await rig.direct((call) => rig.volumes.get(madeUp, call));
        ensureSame(`What get() returns for "${madeUp}"`, found, undefined);
      }
    },
  },
  {
    id: 'volume/concurrent',
    promise: 'Calls on different volumes can run at the same time.',
    remedy: 'Share no temporary name between volumes, and have list() pass over a volume that vanishes under it.',
    async run(trial) {
      const { rig } = trial;
      const list = (): Promise<unknown> => rig.list((call) => rig.volumes.list(call));
      const names = [trial.newName(), trial.newName(), trial.newName()];
      const making = together([...names, ...names].map((name) => trial.create({ name })));
      await together([making, list()]);
      const volumes = (await making).slice(0, names.length);
      const ids = new Set((await together(volumes.map((volume) => trial.behind(volume)))).map(({ id }) => id));
      ensureSame('The number of different ids', ids.size, names.length);
      await together([...volumes.map((volume) => trial.delete(volume)), list()]);
    },
  },
  {
    id: 'volume/data',
    promise: 'Each volume keeps its own data, through a detach, a restart and a repeated create.',
    remedy: 'Give each volume storage of its own, write nothing in attach(), and never make an existing volume anew.',
    async run(trial) {
      const [one, two] = [sample(), sample()];
      const first = await trial.filled(one);
      const second = await trial.filled(two);
      await trial.rig.restart();
      await trial.create({ name: first.name });
      await together([
        trial.ensureHolds(first, one, 'The first volume'),
        trial.ensureHolds(second, two, 'The second volume'),
      ]);
    },
  },
  {
    id: 'volume/empty',
    promise: 'A new volume shows no old data, even under the name of a deleted one.',
    remedy: 'Remove the data in delete(), and zero or thin-provision what create() hands out.',
    async run(trial) {
      const old = await trial.filled(sample());
      await trial.delete(old);
      await trial.using(await trial.create({ name: old.name }), async (medium) => {
        ensure(await medium.isEmpty(), 'The new volume is not empty.');
      });
    },
  },
];
