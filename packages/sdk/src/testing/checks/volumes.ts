import { type Labels, MAX_REF_LENGTH, type Ref, type Volume, type VolumeSpec } from '../../contracts/volume-manager.js';
import { digest } from '../../util/digest.js';
import { fitsHandle } from '../../engine/volumes/handle.js';
import { ensure, ensureSame, allOrThrow, isSame } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';
import { randomData } from '../open-volume.js';

/** The longest value that a label can have, with every kind of character, and a start that looks like an option. */
const HARDEST_LABEL = '-aZ_9.'.repeat(86).slice(0, 512);

export function comparableFields({ ref, id, kind, size, labels }: Volume): object {
  return { ref, id, kind, size, labels };
}

/** Labels that depend on the id that they are made for. */
export function labelsFor(id: string): Labels {
  return { owner: digest(id, 24) };
}

/** A back end whose server assigns ids asks for the labels by the name. */
export function ensureLabels(
  { harness: { traits } }: CheckContext,
  what: string,
  actual: Labels,
  spec: Pick<VolumeSpec, 'name' | 'labels'>,
  id: string,
): void {
  const lacksId = isSame(actual, spec.labels(spec.name));
  if (lacksId && traits.assignedIds) return;
  const remedy = lacksId
    ? 'Pass spec.labels() the id that it will have. If only the server can know that, declare the trait assignedIds.'
    : 'Store what spec.labels(id) gives, and nothing else: no label of an origin or a parent.';
  ensureSame(what, actual, spec.labels(id), remedy);
}

/** Refs that are nearly this one. Where the server counts ids up, a longer or shorter one may be somebody's volume. */
export function madeUpRefs(context: CheckContext, ref: Ref): Ref[] {
  const similar = context.harness.traits.assignedIds || /^\d+$/.test(ref) ? [] : [`${ref}0`, ref.slice(0, -1)];
  return [context.newName(), `${ref}/data`, ...similar].filter(fitsHandle);
}

export const SHORTER_REF = `Keep a ref to ${MAX_REF_LENGTH} plain characters. fitsHandle() says whether one will do.`;

export const volumeChecks: readonly Check[] = [
  {
    id: 'volume/create',
    promise: 'A new volume is what was asked for, and get() and list() show it with its labels.',
    remedy: 'Build what create(), get() and list() return in one function, from what the storage system has.',
    async run(context) {
      const { harness } = context;
      const spec = context.spec(labelsFor);
      const volume = await context.createDirectly(spec);
      ensure(fitsHandle(volume.ref), `The ref "${volume.ref}" does not fit into a handle.`, SHORTER_REF);
      ensure(
        volume.size >= spec.size,
        `The volume has ${volume.size} bytes, and ${spec.size} were asked for.`,
        'Round sizes up, and report them in bytes.',
      );
      ensureSame(
        'Its kind, compared with plan()',
        volume.kind,
        harness.plan.kind,
        'Have plan() name the kind that create() makes.',
      );
      ensureLabels(context, 'Its labels', volume.labels, spec, volume.id);
      ensureSame('What get() returns', comparableFields(await context.get(volume.ref)), comparableFields(volume));
      const listed = (await harness.list((call) => harness.volumes.list(call))).filter(({ id }) => id === volume.id);
      ensureSame(
        'What list() yields of it',
        listed.map(comparableFields),
        [comparableFields(volume)],
        'Have list() yield each volume once, as get() returns it.',
      );
      const { volumes } = harness;
      const named = await harness.list((call) => volumes.listNamed?.(spec.name, call) ?? volumes.list(call));
      ensureSame(
        'What listNamed() yields of it',
        named.filter(({ id }) => id === volume.id).map(comparableFields),
        [comparableFields(volume)],
        'Have listNamed() yield each volume that was made with that name once, as get() returns it.',
      );
    },
  },
  {
    id: 'volume/repeat',
    promise: 'Creating a volume that exists returns it unchanged.',
    remedy: 'Look for a volume called spec.name first, and leave its size and labels alone if it is there.',
    async run(context) {
      const spec = context.spec();
      const first = await context.createDirectly(spec);
      const other = { ...spec, size: 2 * spec.size, labels: () => ({ kit: spec.name, second: 'yes' }) };
      const second = await context.createDirectly(other);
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
      const { ref, id } = await context.createDirectly(spec);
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
    remedy: 'Have delete() resolve only once the volume is gone, and get() return undefined from then on.',
    async run(context) {
      const spec = context.spec();
      const volume = await context.createDirectly(spec);
      const neighbour = await context.createDirectly({ ...spec, name: `${spec.name}0` });
      await context.deleteDirectly(volume);
      ensureSame('What get() returns', await context.find(volume.ref), undefined);
      await context.deleteDirectly(volume);
      await context.node.detach(volume);
      await context.get(neighbour.ref);
    },
  },
  {
    id: 'volume/made-up',
    promise: 'A ref that a user made up names no volume.',
    remedy: 'Check the form of a ref in get(), and return undefined for one that create() would not have made.',
    async run(context) {
      const { ref } = await context.createDirectly();
      for (const madeUp of madeUpRefs(context, ref)) {
        const found = await context.find(madeUp);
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
      ensureSame('The number of different ids', ids.size, names.length, 'Give each volume an id that no other has.');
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
      const reading = context.node.ensureHolds(first, one, 'The first volume');
      if (!context.harness.mayAttach(2)) await reading;
      await allOrThrow([reading, context.node.ensureHolds(second, two, 'The second volume')]);
    },
  },
  {
    id: 'volume/empty',
    promise: 'A new volume shows no old data, even under the name of a deleted one.',
    remedy: 'Remove the data in delete(), and zero or thin-provision what create() hands out.',
    async run(context) {
      const old = await context.createWithData(randomData());
      await context.delete(old);
      await context.node.withOpenVolume(await context.create({ name: old.name }), async (opened) => {
        ensure(await opened.isEmpty(), 'The new volume is not empty.');
      });
    },
  },
];
