import { isAbsolute, resolve } from 'node:path';
import type { Call } from '../../contracts/call.js';
import type { Topology } from '../../contracts/volume-manager.js';
import { canonicalJson, digest } from '../../util/digest.js';
import { InUse, InvalidArgument, Refused } from '../../errors.js';
import { MODES } from '../../ledger/modes.js';
import type {
  Caller,
  HandleRequest,
  MountRequest,
  Mounts,
  PublishRequest,
  StageRequest,
  Usage,
  VolumeStats,
} from '../api.js';
import { notFound } from '../volumes/catalog.js';
import { cleanUp } from '../../util/clean-up.js';
import type { Operation } from '../operations/operation.js';
import { defaultMode } from '../volumes/usage.js';
import { dropStage } from './detaching.js';
import { grow } from './growing.js';
import type { NodeWithHealth } from './health.js';
import type { Janitor } from './janitor.js';
import { canonicalPath, findRecord, findAt } from './lookup.js';
import type { Monitor } from './monitor.js';
import { foreignMount, refuseUnshared } from './mount-points.js';
import { volumeLock, implicitStagePath } from './node-core.js';
import { type AttachmentRecord, type Target, idleStage } from './record.js';
import { publish, unpublish } from './publishing.js';
import { isRetry, recoverAt } from './recovery.js';
import { notWorking, stage } from './staging.js';
import { statsOf } from './stats.js';
import { KernelView } from './kernel-view.js';
import { detachCopies } from './unmounting.js';

type PathRequest = HandleRequest & { readonly path: string };

/** The node's operations: each finds its volume's record, takes its lock, and calls the step that does the work. */
export class NodeMounts implements Mounts {
  constructor(
    private readonly node: NodeWithHealth,
    private readonly janitor: Janitor,
    private readonly monitor: Monitor,
  ) {}

  stage(request: StageRequest, caller?: Caller): Promise<void> {
    return this.run('stage', request, caller, async (path, operation) => {
      await this.stageUnlessRetry(path, request, { path, isStage: true }, operation);
    });
  }

  unstage(request: PathRequest, caller?: Caller): Promise<void> {
    return this.run('unstage', request, caller, async (path, operation) => {
      await this.recoverAt(path, request.handle, operation);
      await this.withRecord(path, operation, async (record) => {
        const staged = findAt(record?.stages, path, request.handle);
        if (!record) this.checkVacant(path, request.handle);
        else if (staged) await dropStage(this.node, record, staged, operation);
        else if (record.recovered && findAt(record.targets, path, request.handle))
          await this.leave(record, path, operation);
      });
    });
  }

  publish(request: PublishRequest, caller?: Caller): Promise<void> {
    const { handle, usage } = request;
    return this.run('publish', request, caller, async (path, operation) => {
      const stagingPath = await canonicalPath(this.node, request.stagingPath);
      if (await this.needsStaging(stagingPath, request, operation)) {
        const wanted = { path, isStage: false, readOnly: request.readOnly };
        if (!(await this.stageUnlessRetry(stagingPath, request, wanted, operation))) return;
        await this.refuseUnhealthy(this.node.journal.at(stagingPath), operation);
      }
      await this.withRecord(stagingPath, operation, async (record) => {
        if (record && findAt(record.stages, stagingPath, handle)) {
          return publish(this.node, record, targetOf({ ...request, path, stagingPath }), usage, operation);
        }
        await this.node.catalog.locate(handle, request.attributes, operation);
        throw new Refused(`Volume ${handle} is not staged at ${stagingPath}. Stage it first.`);
      });
    });
  }

  unpublish(request: PathRequest, caller?: Caller): Promise<void> {
    return this.run('unpublish', request, caller, async (path, operation) => {
      await this.recoverAt(path, request.handle, operation);
      await this.withRecord(path, operation, async (record) => {
        if (record && !findAt(record.targets, path, request.handle)) return;
        const left = record && (await unpublish(this.node, record, path, operation));
        this.checkVacant(path, record ? undefined : request.handle);
        await this.node.mounter.removeMountPoint(path);
        if (left) await this.dropIfIdle(left, operation);
      });
    });
  }

  mount(request: MountRequest, caller?: Caller): Promise<void> {
    const { attributes = {}, readOnly = false } = request;
    const { backend, catalog, journal } = this.node;
    return this.run('mount', request, caller, async (path, operation) => {
      if (!request.handle && !backend.statics) throw new InvalidArgument('The handle of a volume is required.');
      const found = await catalog.locate(request.handle ?? '', attributes, operation);
      const { handle, key } = found;
      const usage = {
        ...request.usage,
        mode: request.usage?.mode ?? defaultMode(found.volume, found.metadata?.pods, readOnly),
      };
      const stagingPath = implicitStagePath(this.node, key);
      const place = { path: stagingPath, handle, request: '', implicit: true };
      await operation.withLocks(volumeLock(key), async () => {
        const before = journal.get(key);
        const record = await stage(
          this.node,
          { found, stage: place, usage, attributes, grantsItself: true },
          operation,
        );
        const target = targetOf({ ...request, handle, usage, path, stagingPath });
        try {
          // An attachment that was there already has just been examined.
          if (record.holder.token !== before?.holder.token) await this.refuseUnhealthy(record, operation);
          await publish(this.node, record, target, usage, operation);
        } catch (error) {
          await cleanUp(operation, (call) => this.dropIfIdle(journal.get(key), call));
          throw error;
        }
      });
    });
  }

  unmount(request: { readonly path: string }, caller?: Caller): Promise<void> {
    return this.run('unmount', request, caller, async (path, operation) => {
      await this.recoverAt(path, undefined, operation);
      await this.withRecord(path, operation, async (record) => {
        if (record && findAt(record.targets, path)) await this.leave(record, path, operation);
        else this.checkVacant(path);
      });
    });
  }

  expand(request: Parameters<Mounts['expand']>[0], caller?: Caller): Promise<{ size?: number }> {
    const { handle, path, size = 0 } = request;
    const subject = handle ?? path ?? '';
    return this.node.operations.run(
      { name: 'expand', subject, locks: [{ key: subject }], request },
      caller,
      async (operation) => {
        const { key } = await findRecord(this.node, handle, path);
        return operation.withLocks(volumeLock(key), async () => ({
          size: await grow(this.node, await findRecord(this.node, handle, path), size, operation),
        }));
      },
    );
  }

  stats(request: PathRequest, caller?: Caller): Promise<VolumeStats> {
    const { handle, path } = request;
    // It has a queue of its own: a hung filesystem must neither hold up its own unmount, nor take a thread per call.
    const spec = { name: 'stats', subject: handle, locks: [{ key: `stats ${path}` }], request };
    return this.node.operations.run(spec, caller, async (call) => {
      const canonical = isAbsolute(path) ? await canonicalPath(this.node, path) : path;
      if (isAbsolute(path)) await this.recoverAt(canonical, handle, call);
      const record = await findRecord(this.node, handle, path);
      const stats = await statsOf(this.node, record, canonical, this.janitor.lastSeen(record), call);
      await cleanUp(call, (late) => this.monitor.report(record, late));
      return stats;
    });
  }

  topology(caller?: Caller): Promise<Topology> {
    const { inventory, machine, operations } = this.node;
    return operations.run({ name: 'topology', subject: machine.node }, caller, (call) => inventory.topology(call));
  }

  private run(
    name: 'stage' | 'publish' | 'mount' | 'unstage' | 'unpublish' | 'unmount',
    request: { readonly handle?: string; readonly path: string; readonly external?: boolean },
    caller: Caller | undefined,
    work: (path: string, operation: Operation) => Promise<void>,
  ): Promise<void> {
    const { handle, path, external } = request;
    // An unmount does not wait for the controller's work on the handle. A mount does, and a copy gives way to it.
    const queues = handle && !name.startsWith('un');
    const locks = [{ key: `path ${resolve(path)}` }, ...(queues ? [{ key: handle, urgent: true }] : [])];
    return this.node.operations.run({ name, subject: handle ?? path, locks, request }, caller, async (operation) => {
      const canonical = await canonicalPath(this.node, path);
      if (external) refuseUnshared(this.node, canonical);
      await work(canonical, operation);
    });
  }

  /** A dead attachment is staged again, which makes it afresh or names the pods that stand in the way. */
  private async needsStaging(path: string, { handle, restage }: PublishRequest, call: Call): Promise<boolean> {
    const record = this.node.journal.at(path);
    if (!record || record.recovered) return restage === true;
    if (!findAt(record.stages, path, handle) || this.janitor.isRevoked(record)) return false;
    if (!(await new KernelView(this.node, record).isIntact())) return restage === true;
    const { fault } = await this.node.health.examine(record, call);
    if (fault?.state === 'stuck') throw notWorking(record, fault.problem);
    return fault !== undefined;
  }

  private async refuseUnhealthy(record: AttachmentRecord | undefined, call: Call): Promise<void> {
    const fault = record && (await this.node.health.examine(record, call)).fault;
    if (fault) throw notWorking(record, fault.problem);
  }

  private recoverAt(path: string, handle: string | undefined, operation: Operation): Promise<void> {
    return recoverAt(this.node, path, handle, operation, (record) => this.dropIfIdle(record, operation));
  }

  /** Returns `false` if an attachment that was recovered, and cannot be staged again, has the wanted mount already. */
  private async stageUnlessRetry(
    path: string,
    request: StageRequest,
    wanted: { path: string; isStage: boolean; readOnly?: boolean },
    operation: Operation,
  ): Promise<boolean> {
    const { handle, usage, attributes = {} } = request;
    const found = await this.node.catalog.locate(handle, attributes, operation);
    const place = { path, handle, request: fingerprint(usage), implicit: false };
    return operation.withLocks(volumeLock(found.key), async () => {
      try {
        await stage(this.node, { found, stage: place, usage, attributes }, operation);
        return true;
      } catch (error) {
        if (error instanceof InUse && (await isRetry(this.node, found.key, { ...wanted, usage }, operation)))
          return false;
        throw error;
      }
    });
  }

  /** Runs `work` under the lock of the volume at `path`, with its record as it is by then. */
  private withRecord(
    path: string,
    operation: Operation,
    work: (record: AttachmentRecord | undefined) => Promise<void>,
  ): Promise<void> {
    const { journal } = this.node;
    const key = journal.at(path)?.key;
    if (key === undefined) return work(undefined);
    return operation.withLocks(volumeLock(key), () =>
      work(journal.at(path)?.key === key ? journal.get(key) : undefined),
    );
  }

  private async leave(record: AttachmentRecord, path: string, operation: Operation): Promise<void> {
    const left = await unpublish(this.node, record, path, operation);
    await detachCopies(this.node, record, path, operation);
    await this.dropIfIdle(left, operation);
  }

  /** Removes an implicit stage once its last pod has left. */
  private async dropIfIdle(record: AttachmentRecord | undefined, call: Call): Promise<void> {
    if (!record) return;
    this.janitor.wake(record);
    if (!record.stages.some(({ implicit }) => implicit)) return;
    const idle = idleStage(record, new KernelView(this.node, record).liveTargets());
    if (idle) await dropStage(this.node, record, idle, call);
  }

  /** With no record of a path, there is nothing to undo, unless somebody else has mounted something there. */
  private checkVacant(path: string, handle?: string): void {
    const { backend, catalog, mounter } = this.node;
    // A static volume's name can be anything, and undoing twice must succeed for it too.
    if (handle !== undefined && !backend.statics && !catalog.couldName(handle, 'volume')) notFound('Volume', handle);
    if (mounter.table().at(path)) throw foreignMount(path);
  }
}

function targetOf({ handle, path, stagingPath, usage, pod, readOnly: asked }: PublishRequest): Target {
  const { writes, onePod } = MODES[usage.mode];
  const readOnly = asked === true || !writes;
  return {
    path,
    handle,
    stagingPath,
    request: fingerprint(usage, readOnly),
    pod: { uid: pod?.uid ?? path, name: pod?.name, namespace: pod?.namespace, readOnly },
    alone: onePod,
  };
}

function fingerprint({ mode, block = false, fsType = '', mountFlags = [] }: Usage, readOnly = false): string {
  return digest(canonicalJson([mode, block, fsType, [...mountFlags].sort(), readOnly]), 16);
}
