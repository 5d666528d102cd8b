import type { Call } from '../../contracts/call.js';
import { HawserError, InvalidArgument, Refused, toHawserError } from '../../errors.js';
import type { VolumeInfo } from '../api.js';
import type { Transfers } from './api.js';
import { type TransferContext, longCaller } from './context.js';
import { listenFor, nodeOf, refuseOlderNodes, runEnds } from './ends.js';
import { Scratch } from './scratch.js';
import { prepareSource } from './source.js';
import type { OriginInfo } from './table.js';

type Request = Parameters<Transfers['rollBackVolume']>[0];

export async function rollBackVolume(context: TransferContext, request: Request, operation: Call): Promise<void> {
  const { catalog, jobRunner, steps, volumes } = context;
  const { handle } = request;
  catalog.ability('snapshots', 'take snapshots');
  const volume = await volumes.getVolume({ handle }, longCaller(operation));
  const snapshot = await steps.describeOrigin({ kind: 'snapshot', handle: request.snapshot }, longCaller(operation));
  if (snapshot.origin !== handle)
    throw new InvalidArgument(`Snapshot ${snapshot.name} is not of volume ${volume.name}. Restore it to a new volume.`);
  if (!snapshot.isUsed)
    throw new Refused(`Snapshot ${snapshot.name} is from before the volume was first used. Make a new volume.`);
  await refuseOlderNodes(context, operation);
  await jobRunner.run({ kind: 'rollback', subject: volume.name }, operation, (call) =>
    Scratch.around(context, `rollback ${volume.name}`, call, (scratch) =>
      new Rewind(context, scratch, request, volume, snapshot, call).run(),
    ),
  );
}

class Rewind {
  /** Whether no rollback had begun to write when this one came. */
  private readonly wasWhole: boolean;
  private isWhole: boolean;

  constructor(
    private readonly context: TransferContext,
    private readonly scratch: Scratch,
    private readonly request: Request,
    private readonly volume: VolumeInfo,
    private readonly snapshot: OriginInfo,
    private readonly call: Call,
  ) {
    this.isWhole = this.wasWhole = volume.transfer?.state !== 'rewinding';
  }

  async run(): Promise<void> {
    const { context, scratch, request, volume, wasWhole } = this;
    const [marked, caller] = [{ handle: request.handle, id: scratch.id }, longCaller(this.call)];
    try {
      await this.setWhole(wasWhole);
      await context.steps.beginRollback({ ...marked, wasWhole, key: this.snapshot.encryption?.key }, caller);
      if (!context.backend.rollback || !(await this.tryNatively())) await this.copyBack();
      await scratch.record({ state: 'complete' });
      await context.steps.clearMark(marked, caller);
    } catch (cause) {
      if (this.isWhole) throw cause;
      const { code, message } = toHawserError(cause);
      throw new HawserError(code, `${message} Volume ${volume.name} cannot be mounted until a rollback has finished.`, {
        cause,
      });
    }
  }

  private async tryNatively(): Promise<boolean> {
    const { handle, snapshot } = this.request;
    await this.setWhole(false);
    const isDone = await this.context.steps
      .rollBackNatively({ handle, id: this.scratch.id, snapshot }, longCaller(this.call))
      .catch(async (error: unknown) => {
        // A job that is cancelled is `Refused` too, at any point.
        if (!['Refused', 'InUse'].includes(toHawserError(error).code) || this.call.signal.aborted) throw error;
        // Only a rollback that finishes lets such a volume be mounted again, and a copy loses no snapshot.
        if (!this.wasWhole) return false;
        await this.setWhole(true);
        throw error;
      });
    if (!isDone) await this.setWhole(this.wasWhole);
    return isDone;
  }

  /** For any back end: restores the snapshot beside the volume, and copies that over it. */
  private async copyBack(): Promise<void> {
    const { call, context, request, scratch } = this;
    const origin = { kind: 'snapshot', handle: request.snapshot } as const;
    const source = await prepareSource(context, scratch, origin, this.snapshot, request.parameters, call);
    const node = nodeOf(context, this.volume);
    const via = await listenFor(context, node, source.node, call);
    await this.setWhole(false);
    const send = (own: Call): Promise<unknown> =>
      context.onNode(source.node).send({ handle: source.handle, id: scratch.id, via, opener: 'key' }, own);
    const receive = (own: Call): Promise<unknown> =>
      context.onNode(node).receive({ handle: request.handle, id: scratch.id, via, isFromNode: true }, own);
    await runEnds(context, { nodes: [node, source.node], sender: { node: source.node, via }, send, receive }, call);
  }

  /** While the volume is whole, whatever ends this transfer clears its mark. */
  private async setWhole(isWhole: boolean): Promise<void> {
    const { handle, snapshot, parameters } = this.request;
    this.isWhole &&= isWhole;
    await this.scratch.record({ marked: handle, rollback: isWhole ? undefined : { snapshot, parameters } });
    this.isWhole = isWhole;
  }
}
