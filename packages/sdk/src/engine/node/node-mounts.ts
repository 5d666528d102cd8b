import { isAbsolute, join, resolve } from 'node:path';
import type { Call } from '../../contracts/call.js';
import type { Topology } from '../../contracts/volume-manager.js';
import { canonicalJson, digest } from '../../digest.js';
import { InvalidArgument, NotFound, Refused, Unsupported } from '../../errors.js';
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
import { notFound } from '../catalog.js';
import { cleanUp } from '../../clean-up.js';
import type { Operation } from '../operation.js';
import { defaultMode } from '../usage.js';
import { dropStage } from './detaching.js';
import { grow } from './growing.js';
import type { Janitor } from './janitor.js';
import { type NodeCore, claimOn } from './node-core.js';
import { type Note, type Place, type Target, idleStage, liveTargets } from './note.js';
import { publish, unpublish } from './publishing.js';
import { foreignMount, stage } from './staging.js';
import { statsOf } from './stats.js';

type PathRequest = HandleRequest & { readonly path: string };

/** The node's operations: each finds its volume's note, takes its turn, and hands over to the step that does the work. */
export class NodeMounts implements Mounts {
  constructor(
    private readonly node: NodeCore,
    private readonly janitor: Janitor,
  ) {}

  stage(request: StageRequest, caller?: Caller): Promise<void> {
    return this.run('stage', request, caller, (path, operation) => this.stageAt(path, request, operation));
  }

  unstage(request: PathRequest, caller?: Caller): Promise<void> {
    return this.run('unstage', request, caller, (path, operation) =>
      this.withNote(path, operation, async (note) => {
        const staged = placeIn(note?.stages, path, request.handle);
        if (note && staged) await dropStage(this.node, note, staged, operation);
        else if (!note) this.checkVacant(path, request.handle);
      }),
    );
  }

  publish(request: PublishRequest, caller?: Caller): Promise<void> {
    const { handle, usage } = request;
    return this.run('publish', request, caller, async (path, operation) => {
      const stagingPath = await this.canonical(request.stagingPath);
      if (request.restage && !this.node.notebook.at(stagingPath)) await this.stageAt(stagingPath, request, operation);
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
    return this.run('unpublish', request, caller, (path, operation) =>
      this.withNote(path, operation, async (note) => {
        if (!note) this.checkVacant(path, request.handle);
        else if (placeIn(note.targets, path, request.handle)) await this.leave(note, path, operation);
        else return;
        await this.node.mounter.removeMountPoint(path);
      }),
    );
  }

  mount(request: MountRequest, caller?: Caller): Promise<void> {
    const { attributes = {}, readOnly = false } = request;
    const { backend, catalog, notebook, stagingDir } = this.node;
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
        mode: request.usage?.mode ?? defaultMode(found.volume, found.facts?.pods, readOnly),
      };
      const stagingPath = await this.canonical(join(stagingDir, digest(key, 24)));
      const place = { path: stagingPath, handle, request: '', implicit: true };
      await operation.inTurn(claimOn(key), async () => {
        const note = await stage(this.node, { found, stage: place, usage, attributes }, operation);
        const target = targetOf({ ...request, handle, usage, path, stagingPath });
        await publish(this.node, note, target, usage, operation).catch(async (error: unknown) => {
          await cleanUp(operation, (call) => this.dropIdleStage(notebook.get(key), call));
          throw error;
        });
      });
    });
  }

  unmount(request: { readonly path: string }, caller?: Caller): Promise<void> {
    return this.run('unmount', request, caller, (path, operation) =>
      this.withNote(path, operation, async (note) => {
        if (note && placeIn(note.targets, path)) await this.leave(note, path, operation);
        else this.checkVacant(path);
      }),
    );
  }

  expand(request: Parameters<Mounts['expand']>[0], caller?: Caller): Promise<{ size?: number }> {
    const { handle, path, size = 0 } = request;
    const subject = handle ?? path ?? '';
    return this.node.operations.run(
      { name: 'expand', subject, claims: [{ subject }], request },
      caller,
      async (operation) => {
        const { key } = await this.noteOf(handle, path);
        return operation.inTurn(claimOn(key), async () => ({
          size: await grow(this.node, await this.noteOf(handle, path), size, operation),
        }));
      },
    );
  }

  stats(request: PathRequest, caller?: Caller): Promise<VolumeStats> {
    const { handle, path } = request;
    // It has a queue of its own: a hung filesystem must neither hold up its own unmount, nor take a thread per call.
    const job = { name: 'stats', subject: handle, claims: [{ subject: `stats ${path}` }], request };
    return this.node.operations.run(job, caller, async (call) => {
      const note = await this.noteOf(handle, path);
      return statsOf(this.node, note, await this.canonical(path), this.janitor.lastHeard(note), call);
    });
  }

  topology(caller?: Caller): Promise<Topology> {
    const { inventory, machine, operations } = this.node;
    return operations.run({ name: 'topology', subject: machine.node }, caller, (call) => inventory.topology(call));
  }

  private run(
    name: string,
    request: { readonly handle?: string; readonly path: string },
    caller: Caller | undefined,
    work: (path: string, operation: Operation) => Promise<void>,
  ): Promise<void> {
    const { handle, path } = request;
    const claims = [{ subject: `path ${resolve(path)}` }, ...(handle ? [{ subject: handle }] : [])];
    return this.node.operations.run({ name, subject: handle ?? path, claims, request }, caller, async (operation) =>
      work(await this.canonical(path), operation),
    );
  }

  private async stageAt(path: string, request: StageRequest, operation: Operation): Promise<void> {
    const { handle, usage, attributes = {} } = request;
    const found = await this.node.catalog.locate(handle, attributes, operation);
    const place = { path, handle, request: fingerprint(usage), implicit: false };
    await operation.inTurn(claimOn(found.key), () =>
      stage(this.node, { found, stage: place, usage, attributes }, operation),
    );
  }

  /** Runs `work` in the turn of the volume at `path`, with its note as it is by then. */
  private withNote(path: string, operation: Operation, work: (note: Note | undefined) => Promise<void>): Promise<void> {
    const { notebook } = this.node;
    const key = notebook.at(path)?.key;
    if (key === undefined) return work(undefined);
    return operation.inTurn(claimOn(key), () => work(notebook.at(path)?.key === key ? notebook.get(key) : undefined));
  }

  private async leave(note: Note, path: string, operation: Operation): Promise<void> {
    await this.dropIdleStage(await unpublish(this.node, note, path, operation), operation);
    this.janitor.nudge(note);
  }

  private async dropIdleStage(note: Note | undefined, call: Call): Promise<void> {
    if (!note?.stages.some(({ implicit }) => implicit)) return;
    const idle = idleStage(note, liveTargets(note, this.node.mounter.table()));
    if (idle) await dropStage(this.node, note, idle, call);
  }

  /** With no note of a path, there is nothing to undo, unless somebody else has mounted something there. */
  private checkVacant(path: string, handle?: string): void {
    const { backend, catalog, mounter } = this.node;
    // A static volume's name can be anything, and undoing twice must succeed for it too.
    if (handle !== undefined && !backend.statics && !catalog.address(handle, 'volume')) notFound('Volume', handle);
    if (mounter.table().at(path)) throw foreignMount(path);
  }

  private async noteOf(handle: string | undefined, path: string | undefined): Promise<Note> {
    const { notebook } = this.node;
    const isMeant = (note: Note): boolean => note.stages.some((staged) => staged.handle === handle);
    let note: Note | undefined;
    if (path === undefined) note = notebook.all().find(isMeant);
    else if (isAbsolute(path)) note = notebook.at(await this.canonical(path));
    if (!note || (handle !== undefined && !isMeant(note)))
      throw new NotFound(
        `Volume ${handle ?? ''} is not mounted ${path === undefined ? 'on this node' : `at ${path}`}.`,
      );
    return note;
  }

  private async canonical(path: string): Promise<string> {
    if (!isAbsolute(path) || resolve(path) === '/' || path.includes('\0')) {
      throw new InvalidArgument(`"${path}" cannot be a mount point. Give an absolute path.`);
    }
    return this.node.mounter.canonical(resolve(path));
  }
}

function placeIn<T extends Place>(places: readonly T[] | undefined, path: string, handle?: string): T | undefined {
  return places?.find((place) => place.path === path && place.handle === (handle ?? place.handle));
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
