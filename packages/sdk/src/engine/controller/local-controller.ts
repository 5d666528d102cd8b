import { formatSize } from '../../backend/size.js';
import type { Call } from '../../contracts/call.js';
import type { Attributes } from '../../contracts/volume-manager.js';
import { HawserError, InUse, InvalidArgument, NotFound, OutOfRange, toHawserError } from '../../errors.js';
import { refusalOf } from '../../ledger/admission.js';
import { conditionOf } from '../../ledger/hold.js';
import type { Caller, Controller, CreateVolumeRequest, HandleRequest, SnapshotInfo, VolumeInfo } from '../api.js';
import type { Core } from '../core.js';
import { freeSpace } from '../volumes/inventory.js';
import { snapshotName, volumeName } from '../volumes/names.js';
import type { Operation } from '../operations/operation.js';
import { MAX_SIZE, chooseSize, limitOf, refuseOverMax } from '../volumes/sizing.js';
import { liesIn } from '../volumes/topology.js';
import { firstUnusable, whyUnusable } from '../volumes/usage.js';
import { type ResolvedClass, createVolume, resolveClass } from './creation.js';
import { deleteVolume } from './deletion.js';
import { createSnapshot, deleteSnapshot } from './snapshots.js';

export type RequestOf<Name extends keyof Controller> = Parameters<Controller[Name]>[0];

/** The controller's operations, on the back end in this process. */
export class LocalController implements Controller {
  constructor(
    private readonly core: Core,
    private readonly nodeNames: (call: Call) => Promise<string[]>,
  ) {}

  async createVolume(request: CreateVolumeRequest, caller?: Caller): Promise<VolumeInfo> {
    const { name, origin } = request;
    const locks = [
      { key: `name ${volumeName(name)}` },
      ...(origin ? [{ key: origin.handle, shared: origin.kind === 'snapshot' }] : []),
    ];
    return this.core.operations.run(
      { name: 'createVolume', subject: name, locks, request },
      caller,
      async (operation) => this.core.catalog.describe(await createVolume(this.core, request, operation)),
    );
  }

  getVolume({ handle }: HandleRequest, caller?: Caller): Promise<VolumeInfo> {
    return this.read('getVolume', handle, caller, async (call) => {
      const owned = await this.core.catalog.volume(handle, call);
      const [problemOf, hold] = await Promise.all([
        this.core.inventory.problems(call, 0),
        this.core.ledger.get(owned.key, call),
      ]);
      return this.core.catalog.describe(owned, conditionOf(hold) ?? problemOf(owned.volume.pool));
    });
  }

  listVolumes(caller?: Caller): Promise<VolumeInfo[]> {
    const { backend, catalog, inventory, ledger, machine } = this.core;
    return this.read('listVolumes', 'all volumes', caller, async (call) => {
      const [volumes, problemOf, holds] = await Promise.all([
        catalog.volumes(call),
        inventory.problems(call, 0),
        ledger.list(backend.scope === 'node' ? { node: machine.node } : undefined, call),
      ]);
      const conditions = new Map(holds.map((hold) => [hold.key, conditionOf(hold)]));
      return volumes.map((owned) => catalog.describe(owned, conditions.get(owned.key) ?? problemOf(owned.volume.pool)));
    });
  }

  deleteVolume(request: HandleRequest, caller?: Caller): Promise<void> {
    return this.change('deleteVolume', request, caller, (operation) =>
      deleteVolume(this.core, request.handle, operation),
    );
  }

  expandVolume(request: RequestOf<'expandVolume'>, caller?: Caller): Promise<{ size: number; onNode: boolean }> {
    return this.change('expandVolume', request, caller, async (call) => {
      const expansion = this.core.catalog.ability('expansion', 'expand volumes');
      const { volume, metadata } = await this.core.catalog.volume(request.handle, call);
      const wanted = chooseSize(request.size, volume.size);
      if (volume.size > limitOf(request.size)) {
        throw new OutOfRange(`Volume ${request.handle} has ${formatSize(volume.size)}, and volumes never shrink.`);
      }
      if (wanted > volume.size) refuseOverMax(request.handle, wanted, metadata.maxSize);
      // Also at the same size, which finishes an expansion that was cut short.
      const grow = (): Promise<number> => expansion.expand(volume.ref, wanted, call);
      const size = wanted < volume.size ? volume.size : await call.step('expanding', grow);
      if (size >= wanted) return { size, onNode: volume.kind === 'block' };
      const sizes = `${formatSize(size)}, not ${formatSize(wanted)}`;
      throw new HawserError('Internal', `The back end left volume ${request.handle} at ${sizes}.`);
    });
  }

  validateVolume(
    { handle, usages, attributes }: RequestOf<'validateVolume'>,
    caller?: Caller,
  ): Promise<{ refusal?: string }> {
    return this.read('validateVolume', handle, caller, async (call) => ({
      refusal: firstUnusable((await this.core.catalog.locate(handle, attributes, call)).volume, usages),
    }));
  }

  capacity(request: RequestOf<'capacity'>, caller?: Caller): Promise<{ available: number; largest: number }> {
    const { backend, inventory } = this.core;
    return this.read('capacity', 'a class', caller, async (call) => {
      const { topology, usages = [] } = request;
      const { plan, parameters, maxSize = MAX_SIZE } = resolveClassForCapacity(this.core, request);
      const elsewhere = backend.scope === 'node' && topology && !liesIn(await inventory.topology(call), topology);
      if (elsewhere || (plan && firstUnusable(plan, usages) !== undefined)) return { available: 0, largest: 0 };
      const available =
        plan && backend.capacity
          ? await backend.capacity.available(parameters, call)
          : freeSpace((await inventory.report(call)).pools, plan?.pool);
      return { available, largest: Math.min(available, maxSize) };
    });
  }

  async createSnapshot(request: RequestOf<'createSnapshot'>, caller?: Caller): Promise<SnapshotInfo> {
    const locks = [{ key: `name ${snapshotName(request.name)}` }, { key: request.volume }];
    const job = { name: 'createSnapshot', subject: request.name, locks, request };
    return this.core.operations.run(job, caller, async (operation) =>
      this.core.catalog.describeSnapshot(await createSnapshot(this.core, request, operation)),
    );
  }

  getSnapshot({ handle }: HandleRequest, caller?: Caller): Promise<SnapshotInfo> {
    const { catalog } = this.core;
    return this.read('getSnapshot', handle, caller, async (call) =>
      catalog.describeSnapshot(await catalog.snapshot(handle, call)),
    );
  }

  listSnapshots(caller?: Caller): Promise<SnapshotInfo[]> {
    const { catalog } = this.core;
    return this.read('listSnapshots', 'all snapshots', caller, async (call) =>
      (await catalog.snapshots(call)).map((owned) => catalog.describeSnapshot(owned)),
    );
  }

  deleteSnapshot(request: HandleRequest, caller?: Caller): Promise<void> {
    return this.change('deleteSnapshot', request, caller, (operation) =>
      deleteSnapshot(this.core, request.handle, operation),
    );
  }

  grant(request: RequestOf<'grant'>, caller?: Caller): Promise<Attributes> {
    const { backend, catalog, ledger, machine } = this.core;
    return this.change('grant', request, caller, async (call) => {
      const { handle, node, usage } = request;
      const { volume, key } = await catalog.locate(handle, request.attributes, call);
      const reachable = backend.scope === 'node' ? [machine.node] : await this.nodeNames(call);
      if (!reachable.includes(node)) throw new NotFound(`Node ${node} is unknown, or cannot reach volume ${handle}.`);
      const unusable = whyUnusable(volume, usage);
      if (unusable !== undefined) throw new InvalidArgument(`Volume ${handle} cannot be used as asked. ${unusable}`);
      const others = (await ledger.get(key, call))?.holders.filter((holder) => holder.node !== node) ?? [];
      const refusal = refusalOf({ node, handle, mode: usage.mode }, others, backend.fencer?.reach);
      if (refusal !== undefined) throw new InUse(refusal);
      return (await backend.grants?.grant(volume.ref, node, call)) ?? {};
    });
  }

  withdraw(request: RequestOf<'withdraw'>, caller?: Caller): Promise<void> {
    const { backend, catalog } = this.core;
    return this.change('withdraw', request, caller, async (call) => {
      if (!backend.grants) return;
      const found = await catalog.locate(request.handle, {}, call).catch((error: unknown) => {
        if (toHawserError(error).code !== 'NotFound') throw error;
      });
      if (!found) return;
      const nodes = request.node === undefined ? await this.nodeNames(call) : [request.node];
      for (const node of nodes) await backend.grants.withdraw(found.volume.ref, node, call);
    });
  }

  createPool(request: RequestOf<'createPool'>, caller?: Caller): Promise<void> {
    const { name, node, parameters = {}, devices = [] } = request;
    const job = { name: 'createPool', subject: name, locks: [{ key: 'pools' }], request };
    return this.core.operations.run(job, caller, async (call) => {
      const pools = this.core.catalog.ability('pools', 'create pools');
      if (!/^[a-z][a-z0-9-]{0,62}$/.test(name)) {
        throw new InvalidArgument(`"${name}" cannot name a pool. Use up to 63 lower-case letters, digits and hyphens.`);
      }
      const odd = devices.find((device) => !/^\/dev(\/\w[\w.:+@-]*)+$/.test(device));
      if (odd !== undefined) throw new InvalidArgument(`"${odd}" is not the path of a disk under /dev.`);
      if (this.core.backend.scope === 'node' && node !== undefined && node !== this.core.machine.node) {
        throw new NotFound(`Node ${node} is unknown, so pool ${name} was not made.`);
      }
      await call.longRunning('creating the pool', () => pools.createPool({ name, parameters, devices }, call));
    });
  }

  private read<T>(name: string, subject: string, caller: Caller | undefined, work: Work<T>): Promise<T> {
    return this.core.operations.run({ name, subject }, caller, work);
  }

  private change<T>(name: string, request: HandleRequest, caller: Caller | undefined, work: Work<T>): Promise<T> {
    const subject = request.handle;
    return this.core.operations.run({ name, subject, locks: [{ key: subject }], request }, caller, work);
  }
}

type Work<T> = (operation: Operation) => Promise<T>;

/** A question that names no class is about all pools, even where a class would have to name one. */
export function resolveClassForCapacity(
  { backend }: Core,
  { parameters = {}, usages }: RequestOf<'capacity'>,
): Partial<ResolvedClass> {
  try {
    return resolveClass(backend, parameters, usages);
  } catch (error) {
    if (Object.keys(parameters).length > 0) throw error;
    return {};
  }
}
