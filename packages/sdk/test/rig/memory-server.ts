import { Connectors, NoSpace, PermissionDenied, defineRemoteBackend, replace } from '../../src/index.js';
import { GIB } from './memory-backend.js';

const iqnOf = (node) => `iqn.2026-01.test:${node}`;

/**
 * A storage server in memory, of the awkward kind: it assigns ids, rounds sizes up to whole GiB, destroys a volume's
 * snapshots with it, and can fence only by withdrawing a grant.
 */
export class MemoryServer {
  readonly disks = new Map();
  readonly snapshots = new Map();
  /** The nodes whose requests it turns away. */
  strangers = [];
  zone;
  full = false;
  private ids = 0;

  constructor(readonly traits) {}

  plant(name, extra = {}) {
    const ref = String(++this.ids);
    const disk = { ref, name, kind: 'block', size: GIB, labels: {}, access: new Map(), clients: new Map(), formats: 0 };
    this.disks.set(ref, { ...disk, topology: this.zone && { zone: this.zone }, ...extra });
    return this.disks.get(ref);
  }

  replacements(node, around) {
    const clientsOf = (ref) => this.disks.get(ref)?.clients ?? new Map();
    const connect = (ref) => {
      if (!this.disks.get(ref).access.has(iqnOf(node))) throw new PermissionDenied('The target refused the login.');
      clientsOf(ref).set(node, 'session');
      return `/dev/${ref}`;
    };
    return [
      replace(Connectors, {
        initiator: async () => (node === 'nameless' ? {} : { iqn: iqnOf(node) }),
        connect: (ref) => around('connect', () => connect(ref)),
        disconnect: (ref) => around('disconnect', () => clientsOf(ref).delete(node)),
        find: async (ref) => (clientsOf(ref).has(node) ? `/dev/${ref}` : undefined),
        rescan: () => around('rescan', () => undefined),
        check: async () => undefined,
        checkSetup: async () =>
          node === 'nameless' ? [{ check: 'iSCSI', status: 'failure', detail: 'No name.' }] : [],
      }),
    ];
  }

  backend(node, around) {
    const { disks, snapshots, traits } = this;
    const view = (thing) => thing && { ...thing, labels: { ...thing.labels } };
    const named = (things, name) => [...things.values()].find((thing) => thing.name === name);
    const make = (spec, { fs, data } = {}) => {
      if (!named(disks, spec.name) && this.full) throw new NoSpace('The server is full.');
      const made = { size: Math.ceil(spec.size / GIB) * GIB, labels: spec.labels(spec.name), fs, data };
      return view(named(disks, spec.name) ?? this.plant(spec.name, made));
    };
    const requests = {
      create: (spec) => make(spec),
      get: (ref) => view(disks.get(ref)),
      ...(traits.labels !== 'store' && { label: (ref, labels) => Object.assign(disks.get(ref).labels, labels) }),
      delete: (ref) => {
        disks.delete(ref);
        for (const snapshot of snapshots.values()) if (snapshot.volume === ref) snapshots.delete(snapshot.ref);
      },
      expand: (ref, size) => (disks.get(ref).size = size),
      grant: (ref, _node, _call, grantee) => (disks.get(ref).access.set(grantee.iqn, grantee), { lun: '7' }),
      withdraw: (ref, name) => disks.get(ref)?.access.delete(iqnOf(name)),
      fence: (ref, iqn) => disks.get(ref).access.delete(iqn),
      unfence: () => undefined,
      createSnapshot: (volume, { name, labels }) => {
        const { kind, size, fs, data } = disks.get(volume);
        const ref = named(snapshots, name)?.ref ?? String(++this.ids);
        const taken = { ref, name, volume, kind, size, fs, data, createdAt: new Date(), labels: labels(name) };
        if (!snapshots.has(ref)) snapshots.set(ref, taken);
        return view(snapshots.get(ref));
      },
      getSnapshot: (ref) => view(snapshots.get(ref)),
      deleteSnapshot: (ref) => snapshots.delete(ref),
      restore: (ref, spec) => make(spec, snapshots.get(ref)),
    };
    const admit = () => {
      if (this.strangers.includes(node)) throw new PermissionDenied(`Node ${node} has no token.`);
    };
    class Part {
      reach = 'client';
      plan = () => ({ kind: 'block' });
      identify = async () => iqnOf(node);
      attach = async (ref, { attributes }) => ({ kind: 'iscsi', portal: 'server', iqn: ref, lun: +attributes.lun });
      detach = async (ref, _call, attributes) => void Object.assign(disks.get(ref) ?? {}, { detachedWith: attributes });
      async *list() {
        yield* (admit(), [...disks.values()].map(view));
      }
      async *listSnapshots() {
        yield* (admit(), [...snapshots.values()].map(view));
      }
    }
    for (const [name, request] of Object.entries(requests)) {
      Part.prototype[name] = (...args) => around(name, () => (admit(), request(...args)));
    }
    const parts = ['volumes', 'fencer', 'snapshots', 'expansion', 'grants'].map((part) => [part, Part]);
    return defineRemoteBackend({ name: 'server', traits, ...Object.fromEntries(parts) });
  }
}
