import { isDeepStrictEqual } from 'node:util';
import { Conflict, type Stored } from '@hawser/kube';
import { NotFound, Refused, messageOf } from '@hawser/sdk';
import type { ClassParameters, Move } from '@hawser/sdk/engine';
import { CLAIMS, CLASSES, MOVES, type PersistentVolume, VOLUMES, type VolumeMove } from '../kinds.js';
import { isDeleting, setFinalizer } from '../metadata.js';
import { handleOf, isServedBy } from '../names.js';
import type { ReconcileContext } from '../volumes/context.js';
import {
  type Obstacle,
  type StatusPatch,
  WAITS_FOR_OTHERS,
  hasEnded,
  isUnderWay,
  pendingStatus,
  phaseStatus,
  statusOfMove,
} from './move-status.js';
import { findObstacle } from './obstacles.js';

const FINALIZER = 'hawser.dev/cancel-move';

const RUNNING_MS = 1000;
const PENDING_MS = 5000;

/** The engine keeps an ended move for ten minutes. After that, a request may have come and gone without a trace. */
const TRACE_MS = 9 * 60_000;

/** Until a back end has found the claim's PV to be its own, each of them looks at a VolumeMove. */
export function concerns({ name }: ReconcileContext['engine'], { status }: VolumeMove): boolean {
  return (status?.backend ?? name) === name;
}

/** Starts, shows or cancels the move of one VolumeMove. Returns how many milliseconds from now to look again. */
export async function reconcileMove(
  context: ReconcileContext,
  key: string,
  signal: AbortSignal,
): Promise<number | undefined> {
  const [namespace, name = ''] = key.split('/');
  const object = await context.client.get(MOVES, { name, namespace }, signal);
  return object && concerns(context.engine, object) ? new MoveRun(context, object, signal).reconcile() : undefined;
}

/** One look at a VolumeMove. Each write is a compare-and-swap, so a former leader or another back end cannot undo one. */
class MoveRun {
  constructor(
    private readonly context: ReconcileContext,
    private object: Stored<VolumeMove>,
    private readonly signal: AbortSignal,
  ) {}

  async reconcile(): Promise<number | undefined> {
    const { controller } = this.context;
    const { signal } = this;
    if (!hasEnded(this.object)) {
      const move = await this.ownMove();
      if (isDeleting(this.object)) {
        // One that has switched over is finished by the engine.
        if (move && isUnderWay(move))
          await controller.cancelMove({ handle: move.handle }, { signal }).catch(unlessRefused);
      } else {
        const waitMs = await (move ? this.show(move) : this.withoutMove());
        if (!hasEnded(this.object)) return waitMs;
      }
    }
    await this.guard(false);
    return undefined;
  }

  /** If the engine's answer was never recorded, its move is one to this node that the volume did not have before. */
  private async ownMove(): Promise<Move | undefined> {
    const { spec, status: { volumeHandle: handle, moveId, request } = {} } = this.object;
    if (handle === undefined || (moveId === undefined && !request)) return undefined;
    const move = await this.context.controller.getMove({ handle }, { signal: this.signal });
    const isOwn = moveId === undefined ? move?.to === spec.node && move.id !== request?.after : move?.id === moveId;
    return isOwn ? move : undefined;
  }

  private async show(move: Move): Promise<number> {
    await this.write(statusOfMove(this.object, move));
    return RUNNING_MS;
  }

  private async withoutMove(): Promise<number | undefined> {
    const { spec, status: { volumeHandle: handle, moveId, request } = {} } = this.object;
    const mayHaveRun =
      moveId !== undefined || (request !== undefined && Date.now() - Date.parse(request.at) > TRACE_MS);
    if (handle === undefined || !mayHaveRun) return this.start();
    const node = await this.nodeOf(handle);
    const where = node === undefined ? 'The volume is gone.' : `The volume is on node ${node}.`;
    const outcome = { reason: 'RecordExpired', message: `${where} The record of its move has expired.` };
    return this.end(node === spec.node ? 'Succeeded' : 'Failed', outcome);
  }

  private async start(): Promise<number | undefined> {
    const { controller, engine } = this.context;
    const { signal } = this;
    const { node } = this.object.spec;
    const found = await this.findVolume();
    if ('reason' in found) return this.wait(found, null);
    const { handle, volume } = found;
    if (engine.scope !== 'node') {
      const message = `Every node can reach the volumes of the ${engine.name} back end, so they need no moving.`;
      return this.end('Failed', { reason: 'NotNodeBound', message });
    }
    try {
      const earlier = await controller.getMove({ handle }, { signal });
      if (earlier && isUnderWay(earlier))
        return await this.wait({ reason: 'AnotherMove', message: `A move to node ${earlier.to} has not ended yet.` });
      if ((await controller.getVolume({ handle }, { signal })).node === node)
        return await this.end('Succeeded', {
          reason: 'AlreadyThere',
          message: `The volume is on node ${node} already.`,
        });
      const obstacle = await findObstacle(this.context, volume, node, signal);
      if (obstacle) return await this.wait(obstacle);
      const parameters = await this.parametersOf(volume);

      await this.guard(true);
      const request = { at: new Date().toISOString(), after: earlier?.id ?? '' };
      await this.write({ backend: engine.name, volumeHandle: handle, request });
      return await this.show(await controller.moveVolume({ handle, node, parameters }, { signal }));
    } catch (error) {
      if (error instanceof Conflict) throw error;
      // The request stays on record, since the engine may have taken it.
      const status = pendingStatus(this.object, { reason: 'CannotStart', message: messageOf(error) });
      await this.write({ ...status, backend: engine.name });
      throw error;
    }
  }

  /** Each binding is checked from both ends, or a claim could name another tenant's PV. */
  private async findVolume(): Promise<{ volume: Stored<PersistentVolume>; handle: string } | Obstacle> {
    const { client, engine } = this.context;
    const { metadata, spec } = this.object;
    const claim = await client.get(CLAIMS, { name: spec.claimName, namespace: metadata.namespace }, this.signal);
    if (!claim) return { reason: 'ClaimNotFound', message: `This namespace has no claim ${spec.claimName}.` };
    const bound = claim.spec?.volumeName;
    const volume = bound ? await client.get(VOLUMES, { name: bound }, this.signal) : undefined;
    if (!volume || volume.spec?.claimRef?.uid !== claim.metadata.uid)
      return { reason: 'ClaimNotBound', message: `The claim ${spec.claimName} is not bound.` };
    const handle = handleOf(volume);
    if (handle !== undefined && isServedBy(engine, volume)) return { volume, handle };
    const driver = volume.spec.csi?.driver ?? volume.spec.flexVolume?.driver ?? 'of the claim';
    return { reason: 'OtherDriver', message: `The driver ${driver} has not taken this up. Only Hawser's drivers do.` };
  }

  /** What a back end says of a volume is better than its class, which may have been made anew. */
  private async parametersOf({ spec }: PersistentVolume): Promise<ClassParameters | undefined> {
    const { client, engine } = this.context;
    if (engine.abilities.classes || !spec?.storageClassName) return undefined;
    return (await client.get(CLASSES, { name: spec.storageClassName }, this.signal))?.parameters;
  }

  private nodeOf(handle: string): Promise<string | undefined> {
    return this.context.controller.getVolume({ handle }, { signal: this.signal }).then(
      ({ node }) => node,
      (error: unknown) => {
        if (error instanceof NotFound) return undefined;
        throw error;
      },
    );
  }

  private async wait(obstacle: Obstacle, backend: string | null = this.context.engine.name): Promise<number> {
    await this.write({ ...pendingStatus(this.object, obstacle), backend, request: null });
    await this.guard(false);
    return obstacle.reason === WAITS_FOR_OTHERS ? 2 * RUNNING_MS : PENDING_MS;
  }

  private async end(phase: 'Succeeded' | 'Failed', outcome: Obstacle): Promise<number | undefined> {
    await this.write({ ...phaseStatus(this.object, phase, outcome), backend: this.context.engine.name });
    return undefined;
  }

  private async guard(present: boolean): Promise<void> {
    this.object = await setFinalizer(
      this.context.client,
      MOVES,
      this.object,
      { name: FINALIZER, present },
      this.signal,
    );
  }

  private async write(status: StatusPatch): Promise<void> {
    const { client, events } = this.context;
    const { metadata, status: before = {} } = this.object;
    const now = new Map(Object.entries(before));
    if (Object.entries(status).every(([field, value]) => isDeepStrictEqual(now.get(field) ?? null, value))) return;
    const patch = { metadata: { resourceVersion: metadata.resourceVersion }, status };
    this.object = await client.patchStatus(MOVES, metadata, patch, this.signal);
    const { phase, message } = status;
    if (phase && message && phase !== 'Pending' && phase !== before.phase)
      events.record(this.object, phase === 'Failed' ? 'Warning' : 'Normal', phase, message);
  }
}

function unlessRefused(error: unknown): void {
  if (!(error instanceof Refused)) throw error;
}
