import { NoSpace, defineBackend, z } from '../../src/index.js';

export const GIB = 2 ** 30;

/** The driver that this back end can take over. */
export const OLD = 'old.example';

/** A storage system in memory. It refuses nothing by itself, so that any safety seen in a test is the engine's. */
export class MemoryStorage {
  readonly disks = new Map();
  readonly snapshots = new Map();
  readonly fenced = new Set();
  /** Another driver's records, by handle. */
  readonly foreign = new Map();
  free = 100 * GIB;
  health = 'healthy';
  poolId;
  /** What `check` says of every attachment. */
  fault;
  private clients = 0;

  /** A disk that Hawser did not make. */
  plant(ref, extra = {}) {
    const disk = { ref, id: `id-${ref}`, kind: 'block', pool: 'main', size: GIB, labels: {}, ...extra };
    this.disks.set(ref, { clients: new Map(), formats: 0, ...disk });
    return this.disks.get(ref);
  }

  /** The back end as one node's process has it. Every method goes through `around(name, effect, call)`. */
  backend(node, around, { scope = 'cluster', reach = 'client', without = ['capacity'], rollsBack = false } = {}) {
    const { disks, snapshots, fenced, foreign } = this;
    const ofKind = (kind) => (kind === 'volume' ? disks : snapshots);
    const view = (thing) => thing && { ...thing, labels: { ...thing.labels } };
    const plan = ({ kind, shared, pods, pool }) => ({ kind, shared, pods, pool });
    const make = (spec, origin) => {
      if (!disks.has(spec.name) && spec.size > this.free) throw new NoSpace(`The pool of ${node} is full.`);
      const made = {
        ...plan(spec.parameters),
        size: spec.size,
        fs: origin?.fs,
        luks: structuredClone(origin?.luks),
        labels: spec.labels(`id-${spec.name}`),
      };
      return view(disks.get(spec.name) ?? this.plant(spec.name, made));
    };
    const methods = {
      create: (spec) => make(spec),
      get: (ref) => view(disks.get(ref.replace(/^alias\//, ''))),
      label: (ref, labels) => Object.assign(disks.get(ref).labels, labels),
      delete: (ref) => disks.delete(ref),
      attach: (ref) => {
        const { clients, kind } = disks.get(ref);
        if (!clients.has(node)) clients.set(node, `client-${++this.clients}`);
        return kind === 'block' ? { kind, device: `/dev/${ref}` } : { kind: 'directory', path: `/exports/${ref}` };
      },
      detach: (ref) => disks.get(ref)?.clients.delete(node),
      identify: (ref) => disks.get(ref).clients.get(node),
      fence: (_ref, client) => fenced.add(client),
      unfence: (_ref, client) => fenced.delete(client),
      verify: () => undefined,
      describe: () => ({
        pools: [{ name: 'main', id: this.poolId, size: 100 * GIB, free: this.free, health: this.health }],
      }),
      check: () => this.fault,
      available: () => this.free / 2,
      createSnapshot: (ref, { name, labels }) => {
        const { kind, size, fs, luks } = disks.get(ref);
        if (!snapshots.has(name))
          snapshots.set(name, {
            ref: name,
            kind,
            size,
            fs,
            luks: structuredClone(luks),
            createdAt: new Date(),
            labels: labels(name),
          });
        return view(snapshots.get(name));
      },
      getSnapshot: (ref) => view(snapshots.get(ref)),
      deleteSnapshot: (ref) => snapshots.delete(ref),
      restore: (ref, spec) => make(spec, snapshots.get(ref)),
      rollBack: () => true,
      clone: (ref, spec) => make(spec, disks.get(ref)),
      expand: (ref, size) => (disks.get(ref).size = size),
      resolve: (name, { image = name }) => `alias/${image}`,
      findForeign: ({ kind, handle }) => (ofKind(kind).has(foreign.get(handle)?.ref) ? foreign.get(handle) : undefined),
      adoptForeign: ({ kind }, ref, labels) => {
        const thing = ofKind(kind).get(ref);
        if (!thing.labels.hawser) thing.labels = { ...labels };
      },
      forgetForeign: ({ kind, handle }) => ofKind(kind).has(foreign.get(handle)?.ref) || foreign.delete(handle),
      isForeignUnused: (ref) => disks.get(ref).unused === true,
    };
    class Part {
      reach = reach;
      plan = plan;
      foreignDriver = (driver) =>
        driver === OLD
          ? { isHandle: (handle) => handle.startsWith('old-'), nodeLabels: ['old.example/node'] }
          : undefined;
      async *list() {
        yield* [...disks.values()].map(view);
      }
      async *listSnapshots() {
        yield* [...snapshots.values()].map(view);
      }
    }
    for (const [name, method] of Object.entries(methods)) {
      Part.prototype[name] = (...args) =>
        around(
          name,
          () => method(...args),
          args.findLast((arg) => arg?.signal),
        );
    }
    const parts = [
      'volumes',
      'inventory',
      'fencer',
      'snapshots',
      'cloning',
      'expansion',
      'statics',
      'capacity',
      'takeover',
      ...(rollsBack ? ['rollback'] : []),
    ];
    return defineBackend({
      name: 'memory',
      scope,
      parameters: z.object({
        kind: z.enum(['block', 'filesystem']).default('block'),
        shared: z.boolean().default(false),
        pods: z.enum(['one', 'many']).optional(),
        pool: z.string().default('main'),
      }),
      ...Object.fromEntries(parts.filter((part) => !without.includes(part)).map((part) => [part, Part])),
    });
  }
}
