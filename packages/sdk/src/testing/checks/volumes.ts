import type { Volume } from '../../contracts/volume-manager.js';
import { digest } from '../../util/digest.js';
import { fitsHandle } from '../../engine/volumes/handle.js';
import { ensure, ensureSame, allOrThrow } from '../assertions.js';
import type { Check } from '../check.js';
import { randomData } from '../open-volume.js';

/** The longest value that a label can have, with every kind of character, and a start that looks like an option. */
const HARDEST_LABEL = '-aZ_9.'.repeat(86).slice(0, 512);

export function comparableFields({ ref, id, kind, size, labels }: Volume): object {
  return { ref, id, kind, size, labels };
}

export const volumeChecks: readonly Check[] = [
  {
    id: 'volume/create',
    promise: 'A new volume is what was asked for, and get() and list() show it with its labels.',
    remedy: 'Store spec.labels(id) with the volume, and build what create(), get() and list() return in one function.',
    async run(context) {
      const { harness } = context;
      const spec = context.spec((id) => ({ owner: digest(id, 24) }));
      const volume = await context.createDirectly((call) => harness.volumes.create(spec, call));
      ensure(fitsHandle(volume.ref), `The ref "${volume.ref}" does not fit into a handle.`);
      ensure(volume.size >= spec.size, `The volume has ${volume.size} bytes, and ${spec.size} were asked for.`);
      ensureSame('Its kind, compared with plan()', volume.kind, harness.plan.kind);
      ensureSame('Its labels', volume.labels, spec.labels(volume.id));
      ensureSame('What get() returns', comparableFields(await context.get(volume.ref)), comparableFields(volume));
      const listed = (await harness.list((call) => harness.volumes.list(call))).filter(({ id }) => id === volume.id);
      ensureSame('What list() yields of it', listed.map(comparableFields), [comparableFields(volume)]);
    },
  },
  {
    id: 'volume/repeat',
    promise: 'Creating a volume that exists returns it unchanged.',
    remedy: 'Derive the ref from spec.name, look for it first, and leave its size and labels alone if it is there.',
    async run(context) {
      const { harness } = context;
      const spec = context.spec();
      const first = await context.createDirectly((call) => harness.volumes.create(spec, call));
      const other = { ...spec, size: 2 * spec.size, labels: () => ({ kit: spec.name, second: 'yes' }) };
      const second = await context.createDirectly((call) => harness.volumes.create(other, call));
      ensureSame('What the second create() returns', comparableFields(second), comparableFields(first));
      ensureSame('The volume afterwards', comparableFields(await context.get(first.ref)), comparableFields(first));
    },
  },
  {
    id: 'volume/labels',
    promise: 'label() sets the labels that it is given, leaves the others, and they outlast a restart.',
    remedy: 'Merge them into the labels on the volume itself, and allow for values of 512 characters.',
    async run(context) {
      const { harness } = context;
      const spec = context.spec(() => ({ kept: '007', changed: 'before' }));
      const { ref, id } = await context.createDirectly((call) => harness.volumes.create(spec, call));
      const labels = { changed: 'after', added: HARDEST_LABEL };
      await harness.callBackend((call) => harness.volumes.label(ref, labels, call));
      await harness.callBackend((call) => harness.volumes.label(ref, labels, call));
      await harness.restart();
      ensureSame('The labels', (await context.get(ref)).labels, { ...spec.labels(id), ...labels });
    },
  },
  {
    id: 'volume/delete',
    promise: 'A deleted volume is gone, its neighbour is not, and deleting or detaching it again succeeds.',
    remedy: 'Have get() return undefined for a missing volume, and delete() and detach() treat that as success.',
    async run(context) {
      const { harness } = context;
      const spec = context.spec();
      const volume = await context.createDirectly((call) => harness.volumes.create(spec, call));
      const neighbour = await context.createDirectly((call) =>
        harness.volumes.create({ ...spec, name: `${spec.name}0` }, call),
      );
      await harness.callBackend((call) => harness.volumes.delete(volume.ref, call));
      ensureSame(
        'What get() returns',
        await harness.callBackend((call) => harness.volumes.get(volume.ref, call)),
        undefined,
      );
      await harness.callBackend((call) => harness.volumes.delete(volume.ref, call));
      await context.detach(volume);
      await context.get(neighbour.ref);
    },
  },
  {
    id: 'volume/made-up',
    promise: 'A ref that a user made up names no volume.',
    remedy: 'Check the form of a ref in get(), and return undefined for one that create() would not have made.',
    async run(context) {
      const { harness } = context;
      const { ref } = await context.createDirectly();
      for (const madeUp of [context.newName(), `${ref}0`, `${ref}/data`, ref.slice(0, -1)].filter(fitsHandle)) {
        const found = await harness.callBackend((call) => harness.volumes.get(madeUp, call));
        ensureSame(`What get() returns for "${madeUp}"`, found, undefined);
      }
    },
  },
  {
    id: 'volume/concurrent',
    promise: 'Calls on different volumes can run at the same time.',
    remedy: 'Share no temporary name between volumes, and have list() skip a volume that is deleted meanwhile.',
    async run(context) {
      const { harness } = context;
      const list = (): Promise<unknown> => harness.list((call) => harness.volumes.list(call));
      const names = [context.newName(), context.newName(), context.newName()];
      const making = allOrThrow([...names, ...names].map((name) => context.create({ name })));
      await allOrThrow([making, list()]);
      const volumes = (await making).slice(0, names.length);
      const ids = new Set(
        (await allOrThrow(volumes.map((volume) => context.backendVolumeOf(volume)))).map(({ id }) => id),
      );
      ensureSame('The number of different ids', ids.size, names.length);
      await allOrThrow([...volumes.map((volume) => context.delete(volume)), list()]);
    },
  },
  {
    id: 'volume/data',
    promise: 'Each volume keeps its own data, through a detach, a restart and a repeated create.',
    remedy: 'Give each volume storage of its own, write nothing in attach(), and never recreate an existing volume.',
    async run(context) {
      const [one, two] = [randomData(), randomData()];
      const first = await context.createWithData(one);
      const second = await context.createWithData(two);
      await context.harness.restart();
      await context.create({ name: first.name });
      await allOrThrow([
        context.ensureHolds(first, one, 'The first volume'),
        context.ensureHolds(second, two, 'The second volume'),
      ]);
    },
  },
  {
    id: 'volume/empty',
    promise: 'A new volume shows no old data, even under the name of a deleted one.',
    remedy: 'Remove the data in delete(), and zero or thin-provision what create() hands out.',
    async run(context) {
      const old = await context.createWithData(randomData());
      await context.delete(old);
      await context.withOpenVolume(await context.create({ name: old.name }), async (opened) => {
        ensure(await opened.isEmpty(), 'The new volume is not empty.');
      });
    },
  },
];
