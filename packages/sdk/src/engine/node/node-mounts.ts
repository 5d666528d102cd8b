import { isAbsolute, resolve } from 'node:path';
import type { Call } from '../../contracts/call.js';
import type { Topology } from '../../contracts/volume-manager.js';
import { canonicalJson, digest } from '../../util/digest.js';
import { InUse, InvalidArgument, Refused, Unsupported } from '../../errors.js';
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
import { detachCopies, dropStage } from './detaching.js';
import { grow } from './growing.js';
import type { Janitor } from './janitor.js';
import { canonicalPath, noteOf, placeIn } from './lookup.js';
import type { Monitor } from './monitor.js';
import { foreignMount, refuseUnshared } from './mount-points.js';
import { type NodeCore, volumeLock, implicitStagePath } from './node-core.js';
import { type Note, type Target, idleStage } from './record.js';
import { publish, unpublish } from './publishing.js';
import { isRetry, recoverAt } from './recovery.js';
import { notWorking, stage } from './staging.js';
import { statsOf } from './stats.js';
import { KernelView } from './kernel-view.js';

type PathRequest = HandleRequest & { readonly path: string };

/** The node's operations: each finds its volume's note, takes its turn, and hands over to the step that does the work. */
export class NodeMounts implements Mounts {
  constructor(
    private readonly node: NodeCore,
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
      await this.withNote(path, operation, async (note) => {
        const staged = placeIn(note?.stages, path, request.handle);
        if (!note) this.checkVacant(path, request.handle);
        else if (staged) await dropStage(this.node, note, staged, operation);
        else if (note.recovered && placeIn(note.targets, path, request.handle)) await this.leave(note, path, operation);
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
      await this.withNote(stagingPath, operation, async (note) => {
        if (note && placeIn(note.stages, stagingPath, handle)) {
          return publish(this.node, note, targetOf({ ...request, path, stagingPath }), usage, operation);
        }
        await this.node.catalog.locate(handle, request.attributes, operation);
        throw new Refused(`Volume ${handle} is not staged at ${stagingPath}. Stage it first.`);
      });
    });
  }

  unpublish(request: PathRequest, caller?: Caller): Promise<void> {
    return this.run('unpublish', request, caller, async (path, operation) => {
      await this.recoverAt(path, request.handle, operation);
      await this.withNote(path, operation, async (note) => {
        if (note && !placeIn(note.targets, path, request.handle)) return;
        const left = note && (await unpublish(this.node, note, path, operation));
        this.checkVacant(path, note ? undefined : request.handle);
        await this.node.mounter.removeMountPoint(path);
        if (left) await this.dropIfIdle(left, operation);
      });
    });
  }

  mount(request: MountRequest, caller?: Caller): Promise<void> {
    const { attributes = {}, readOnly = false } = request;
    const { backend, catalog, journal } = this.node;
    return this.run('mount', request, caller, async (path, operation) => {
      if (backend.grants) {
        throw new Unsupported(
          `The ${backend.name} back end grants access from the controller, so it needs CSI's publish step.`,
        );
      }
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
        const note = await stage(this.node, { found, stage: place, usage, attributes }, operation);
        const target = targetOf({ ...request, handle, usage, path, stagingPath });
        try {
          // An attachment that was there already has just been examined.
          if (note.holder.token !== before?.holder.token) await this.refuseUnhealthy(note, operation);
          await publish(this.node, note, target, usage, operation);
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
      await this.withNote(path, operation, async (note) => {
        if (note && placeIn(note.targets, path)) await this.leave(note, path, operation);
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
        const { key } = await noteOf(this.node, handle, path);
        return operation.withLocks(volumeLock(key), async () => ({
          size: await grow(this.node, await noteOf(this.node, handle, path), size, operation),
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
      const note = await noteOf(this.node, handle, path);
      const stats = await statsOf(this.node, note, canonical, this.janitor.lastHeard(note), call);
      await cleanUp(call, (late) => this.monitor.report(note, late));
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
    // Undoing does not queue behind the controller's work on the handle, since a copy can take a day.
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
    const note = this.node.journal.at(path);
    if (!note || note.recovered) return restage === true;
    if (!placeIn(note.stages, path, handle) || this.janitor.isRevoked(note)) return false;
    if (!(await new KernelView(this.node, note).isIntact())) return restage === true;
    const { fault } = await this.node.health.examine(note, call);
    if (fault?.state === 'stuck') throw notWorking(note, fault.problem);
    return fault !== undefined;
  }

  private async refuseUnhealthy(note: Note | undefined, call: Call): Promise<void> {
    const fault = note && (await this.node.health.examine(note, call)).fault;
    if (fault) throw notWorking(note, fault.problem);
  }

  private recoverAt(path: string, handle: string | undefined, operation: Operation): Promise<void> {
    return recoverAt(this.node, path, handle, operation, (note) => this.dropIfIdle(note, operation));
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

  /** Runs `work` in the turn of the volume at `path`, with its note as it is by then. */
  private withNote(path: string, operation: Operation, work: (note: Note | undefined) => Promise<void>): Promise<void> {
    const { journal } = this.node;
    const key = journal.at(path)?.key;
    if (key === undefined) return work(undefined);
    return operation.withLocks(volumeLock(key), () =>
      work(journal.at(path)?.key === key ? journal.get(key) : undefined),
    );
  }

  private async leave(note: Note, path: string, operation: Operation): Promise<void> {
    const left = await unpublish(this.node, note, path, operation);
    await detachCopies(this.node, note, path, operation);
    await this.dropIfIdle(left, operation);
  }

  /** Takes an implicit stage away once its last pod has left. */
  private async dropIfIdle(note: Note | undefined, call: Call): Promise<void> {
    if (!note) return;
    this.janitor.nudge(note);
    if (!note.stages.some(({ implicit }) => implicit)) return;
    const idle = idleStage(note, new KernelView(this.node, note).liveTargets());
    if (idle) await dropStage(this.node, note, idle, call);
  }

  /** With no note of a path, there is nothing to undo, unless somebody else has mounted something there. */
  private checkVacant(path: string, handle?: string): void {
    const { backend, catalog, mounter } = this.node;
    // A static volume's name can be anything, and undoing twice must succeed for it too.
    if (handle !== undefined && !backend.statics && !catalog.address(handle, 'volume')) notFound('Volume', handle);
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
