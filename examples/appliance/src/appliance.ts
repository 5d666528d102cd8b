import type { Access, Call, Grantee, Ref, SnapshotSpec, Source, VolumeSpec } from '@hawser/sdk';
import { CONFIG, Connectors, inject, z } from '@hawser/sdk';
import { Api, type Config, ignore, path, readSecret } from './api.js';

export const GIB = 2 ** 30;
const ZONE = 'topology.kubernetes.io/zone';

// Each schema checks one of the appliance's answers, and turns it into what the engine wants.
const kind = 'block' as const;
const volume = z
  .object({ id: z.string(), name: z.string(), gib: z.int(), zone: z.string(), empty: z.boolean() })
  .transform(({ id, gib, zone, ...same }) => ({ ...same, kind, ref: id, size: gib * GIB, topology: { [ZONE]: zone } }));
const snapshot = z
  .object({ id: z.string(), name: z.string(), gib: z.int(), volume: z.string(), createdAt: z.coerce.date() })
  .transform(({ id, gib, ...same }) => ({ ...same, kind, ref: id, size: gib * GIB }));
const target = z.object({ portal: z.string(), iqn: z.string(), lun: z.coerce.string() });

/** Any method may be killed at any point and called again. The engine handles locks, labels, filesystems and mounts. */
export class Appliance {
  readonly reach = 'client'; // A fence stops one initiator and no other, which allows automatic failover.

  constructor(
    @inject(Api) private readonly api: Api,
    @inject(CONFIG) private readonly config: Config,
    @inject(Connectors) private readonly connectors: Connectors,
  ) {}

  plan = () => ({ kind });
  describe = async () => ({ pools: [] });
  locateNode = async () => ({ topology: { [ZONE]: this.config.zone } });

  create({ name, size, topology }: VolumeSpec, call: Call, origin = {}) {
    const zone = topology[0]?.[ZONE] ?? this.config.zone;
    return this.api.ensure('/volumes', { name, gib: size / GIB, zone, ...origin }, volume, call);
  }

  get(ref: Ref, call: Call) {
    return this.api.read(path`/volumes/${ref}`, volume, call).catch(ignore('NotFound'));
  }

  list(call: Call) {
    return this.api.list('/volumes', volume, call);
  }

  async expand(ref: Ref, size: number, call: Call) {
    await this.api.change('POST', path`/volumes/${ref}/grow`, { atLeastGib: size / GIB }, call);
    return (await this.api.read(path`/volumes/${ref}`, volume, call)).size;
  }

  async delete(ref: Ref, call: Call) {
    await this.api.change('DELETE', path`/volumes/${ref}`, {}, call).catch(ignore('NotFound'));
  }

  createSnapshot(ref: Ref, { name }: SnapshotSpec, call: Call) {
    return this.api.ensure('/snapshots', { name, volume: ref }, snapshot, call);
  }

  getSnapshot(ref: Ref, call: Call) {
    return this.api.read(path`/snapshots/${ref}`, snapshot, call).catch(ignore('NotFound'));
  }

  listSnapshots(call: Call) {
    return this.api.list('/snapshots', snapshot, call);
  }

  restore(ref: Ref, spec: VolumeSpec, call: Call) {
    return this.create(spec, call, { snapshot: ref });
  }

  async deleteSnapshot(ref: Ref, call: Call) {
    await this.api.change('DELETE', path`/snapshots/${ref}`, {}, call).catch(ignore('NotFound'));
  }

  /** Its answer goes to `attach` in plain view, so it must hold no password. */
  async grant(ref: Ref, node: string, call: Call, { iqn, readOnly }: Grantee) {
    await this.api.change('PUT', path`/volumes/${ref}/exports/${node}`, { initiator: iqn, readOnly }, call);
    return this.api.read(path`/volumes/${ref}/exports/${node}`, target, call);
  }

  async withdraw(ref: Ref, node: string, call: Call) {
    await this.api.change('DELETE', path`/volumes/${ref}/exports/${node}`, {}, call).catch(ignore('NotFound'));
  }

  /** Runs on the node. The engine logs in, refuses a disk that has another serial, and later logs out. */
  async attach(ref: Ref, { attributes }: Access) {
    const { portal, iqn, lun } = target.parse(attributes);
    const chap = { username: this.config.chapUser, password: await readSecret(this.config.chapFile) };
    return { kind: 'iscsi' as const, portal, iqn, lun: Number(lun), serial: ref, chap };
  }

  /** Runs on the node. The name is on record before the first write, and comes back in `fence`. */
  async identify(_ref: Ref, _source: Source, call: Call) {
    return z.string().parse((await this.connectors.initiator(call)).iqn);
  }

  /** A ban cuts the session, and outlasts any grant. Named by its hold, it also outlasts an earlier hold's `unfence`. */
  async fence(ref: Ref, iqn: string, call: Call, hold = iqn) {
    await this.api.change('PUT', path`/volumes/${ref}/bans/${hold}`, { initiator: iqn }, call);
  }

  async unfence(ref: Ref, iqn: string, call: Call, hold = iqn) {
    await this.api.change('DELETE', path`/volumes/${ref}/bans/${hold}`, {}, call).catch(ignore('NotFound'));
  }
}
