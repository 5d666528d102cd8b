import { withCheckedAnswers } from '../../backend/answers.js';
import type { Container } from '../../backend/container.js';
import type { Backend } from '../../backend/define.js';
import type { Completions } from '../../backend/parts.js';
import type { Cloning, Expansion, Snapshots } from '../../contracts/abilities.js';
import type {
  RemoteCloning,
  RemoteSnapshot,
  RemoteSnapshots,
  RemoteVolume,
  RemoteVolumes,
} from '../../contracts/remote.js';
import type { Store } from '../../contracts/store.js';
import type { Volume, VolumeManager } from '../../contracts/volume-manager.js';
import { Connectors } from '../../host/connectors/connectors.js';
import { Machine } from '../../host/machine.js';
import { connectingWith } from './connecting.js';
import { hashIn, labelRecords } from './label-records.js';
import {
  type Item,
  type Items,
  type Labelled,
  type LabelledItems,
  StoredLabels,
  labelsMoved,
} from './stored-labels.js';

/** Adds to a back end's parts what its traits leave to the engine, so that all the rest sees the whole contracts. */
export function completionsOf(backend: Backend, container: Container, store: () => Store): Completions {
  const { traits, scope } = backend;
  if (!traits) return {};
  const connectors = (): Connectors | undefined => (traits.connectors?.length ? container.get(Connectors) : undefined);
  const stored = <T extends Item>(items: Items<T>, kind: 'volume' | 'snapshot'): StoredLabels<T> | undefined => {
    if (traits.labels !== 'store') return undefined;
    const node = scope === 'node' ? container.get(Machine).node : undefined;
    return new StoredLabels(items, labelRecords(store()), kind, node);
  };
  const volumes = (): LabelledItems<RemoteVolume> => {
    // Restoring and cloning need this too, and may be built first.
    const own = withCheckedAnswers(
      container.get<object>(backend.volumes),
      'volumes',
      backend.name,
      traits,
    ) as RemoteVolumes;
    return stored(own, 'volume') ?? withOwnLabels(own);
  };

  return {
    volumes: (own: RemoteVolumes): VolumeManager => ({
      plan: (parameters, fsType) => own.plan(parameters, fsType),
      create: async (spec, call) => whole(await volumes().make(spec, (named) => own.create(named, call), call)),
      get: async (ref, call) => {
        const volume = await volumes().get(ref, call);
        return volume && whole(volume);
      },
      async *list(call) {
        for await (const volume of volumes().list(call)) yield whole(volume);
      },
      label: async (ref, labels, call) => (stored(own, 'volume') ?? own).label?.(ref, labels, call),
      delete: (ref, call) => volumes().delete(ref, call),
      ...connectingWith(own, connectors()),
    }),

    snapshots(own: RemoteSnapshots): Snapshots {
      const items: Items<RemoteSnapshot> = {
        get: (ref, call) => own.getSnapshot(ref, call),
        list: (call) => own.listSnapshots(call),
        delete: (ref, call) => own.deleteSnapshot(ref, call),
      };
      const snapshots = (): LabelledItems<RemoteSnapshot> => stored(items, 'snapshot') ?? withOwnLabels(items);
      return {
        // A snapshot's marks name its ref, whichever other fields its back end has passed on.
        createSnapshot: (ref, spec, call) =>
          snapshots().make(
            spec,
            async (named) => ({ ...(await own.createSnapshot(ref, named, call)), id: undefined }),
            call,
          ),
        getSnapshot: (ref, call) => snapshots().get(ref, call),
        listSnapshots: (call) => snapshots().list(call),
        deleteSnapshot: (ref, call) => snapshots().delete(ref, call),
        restore: async (ref, spec, call) =>
          whole(await volumes().make(spec, (named) => own.restore(ref, named, call), call)),
      };
    },

    cloning: (own: RemoteCloning): Cloning => ({
      clone: async (ref, spec, call) => whole(await volumes().make(spec, (named) => own.clone(ref, named, call), call)),
    }),

    expansion: (own: Expansion): Expansion => ({
      expand: (...args) => own.expand(...args),
      async refresh(ref, source, call) {
        await own.refresh?.(ref, source, call);
        await connectors()?.rescan(ref, call);
      },
    }),
  };
}

/** Only the contract's fields, since a back end may pass on all that its server said, and a volume can travel through the store. */
function whole(volume: Labelled<RemoteVolume>): Volume {
  const { ref, id = ref, kind, shared, pool, size, labels, attributes, topology, empty, problem } = volume;
  return { ref, id, kind, shared, pool, size, labels, attributes, topology, empty, problem };
}

/** Where the back end keeps the labels, the check of its answers has made sure that each has them. */
function withOwnLabels<T extends Item>(items: Items<T>): LabelledItems<T> {
  const labelled = items as Items<Labelled<T>>;
  return {
    make: (spec, create) => create(spec) as Promise<Labelled<T>>,
    async get(ref, call) {
      const item = await labelled.get(ref, call);
      if (item && item.labels.hawser === undefined && hashIn(item.name)) throw labelsMoved(ref, 'store');
      return item;
    },
    list: (call) => labelled.list(call),
    delete: (ref, call) => labelled.delete(ref, call),
  };
}
