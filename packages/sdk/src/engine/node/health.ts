import { type Call, backgroundCall } from '../../contracts/call.js';
import type { AttachmentFault } from '../../contracts/volume-manager.js';
import { messageOf } from '../../errors.js';
import type { Mount } from '../../host/mount-table.js';
import { type FilesystemUsage, answersAtOnce } from '../../host/usage.js';
import { MODES } from '../../ledger/modes.js';
import { abortable, seconds, withTimeout } from '../../util/time.js';
import type { NodeCore } from './node-core.js';
import type { Note } from './record.js';
import { type Host, KernelView } from './kernel-view.js';

/** What has not answered for this long counts as stuck. */
const ANSWER_MS = 5000;

/** A busy disk takes long over one request, but goes on finishing others. */
const STALL_MS = 10_000;

const DEAD_MOUNT = /ENOTCONN|not connected|ESHUTDOWN|endpoint shutdown|ESTALE|Stale file|EIO|Input\/output error/;

export interface Examination {
  readonly fault?: AttachmentFault;
  /** Absent for a raw volume, and if the filesystem was not asked. */
  readonly usage?: FilesystemUsage;
}

/** What is remembered of one attachment. */
interface Chart {
  fault?: AttachmentFault;
  /** The back end's check that has not answered yet. A second one would only pile up behind it. */
  checking?: Promise<AttachmentFault | undefined>;
  /** Likewise for its journal. */
  trying?: Promise<AttachmentFault | undefined>;
  /** Since when its device has had requests in flight, and finished none. */
  stalled?: { readonly done: number; readonly since: number };
}

/** Tells whether a write to an attached volume would work. It changes nothing, and keeps no pod's mount busy. */
export class VolumeHealth {
  private readonly charts = new Map<string, Chart>();

  constructor(private readonly node: Host & Pick<NodeCore, 'backend'>) {}

  /** As last examined. */
  faultOf({ holder }: Note): AttachmentFault | undefined {
    return this.charts.get(holder.token)?.fault;
  }

  /** Drops what is remembered of any other attachment. */
  keepOnly(notes: readonly Note[]): void {
    const tokens = new Set(notes.map(({ holder }) => holder.token));
    for (const token of this.charts.keys()) if (!tokens.has(token)) this.charts.delete(token);
  }

  /** A `routine` examination asks what could hang, or start a commit, only if something was wrong the last time. */
  async examine(note: Note, call: Call, routine = false): Promise<Examination> {
    const chart = this.charts.get(note.holder.token) ?? {};
    this.charts.set(note.holder.token, chart);
    // The kernel does not announce that a filesystem has stopped, so a table that is a second old could hide it.
    const witness = new KernelView(this.node, note, this.node.mounter.table(routine || note.raw ? undefined : 0));
    const mount = witness
      .roots()
      .map((root) => witness.showing(root))
      .find(Boolean);
    const fault =
      (await this.checkBackend(note, chart, call)) ??
      (!note.recovered && !(await witness.isIntact()) ? GONE : undefined) ??
      stoppedWriting(note, mount) ??
      (await this.checkDevice(note, chart));
    const thorough = !routine || chart.fault !== undefined;
    const found = fault ?? (thorough ? await this.checkJournal(note, mount, chart, call) : undefined);
    const asks = !found && mount && (thorough || answersAtOnce(mount.type));
    const examination = asks ? await this.checkFilesystem(mount, call) : { fault: found };
    call.signal.throwIfAborted();
    chart.fault = examination.fault;
    return examination;
  }

  private async checkBackend({ holder, source }: Note, chart: Chart, call: Call): Promise<AttachmentFault | undefined> {
    const { volumes } = this.node.backend;
    if (!volumes.check || !source) return undefined;
    const checking = (chart.checking ??= withTimeout(ANSWER_MS, undefined, async (signal) =>
      volumes.check?.(holder.ref, source, backgroundCall(call.log, signal)),
    ).finally(() => (chart.checking = undefined)));
    return withTimeout(ANSWER_MS, call.signal, (signal) => abortable(checking, signal)).catch((error: unknown) => ({
      state: 'stuck',
      problem: `Its attachment could not be checked: ${messageOf(error)}`,
    }));
  }

  private async checkDevice({ source }: Note, chart: Chart): Promise<AttachmentFault | undefined> {
    if (source?.kind !== 'block') return undefined;
    const requests = (await this.node.devices.inspect(source.device))?.requests;
    if (!requests || requests.inFlight === 0) chart.stalled = undefined;
    else if (chart.stalled?.done !== requests.done) chart.stalled = { done: requests.done, since: performance.now() };
    if (!chart.stalled || performance.now() - chart.stalled.since < STALL_MS) return undefined;
    return { state: 'stuck', problem: `${source.device} has finished no request for over ${seconds(STALL_MS)}.` };
  }

  /** After a commit has failed, ext4 looks sound until somebody begins the next transaction. */
  private async checkJournal(
    note: Note,
    mount: Mount | undefined,
    chart: Chart,
    call: Call,
  ): Promise<AttachmentFault | undefined> {
    const { mounter } = this.node;
    if (!mounter.tryJournal || !mount?.type.startsWith('ext') || !isWritten(note, mount)) return undefined;
    const trying = (chart.trying ??= mounter
      .tryJournal(mount.path)
      .then(
        () => undefined,
        () => STOPPED,
      )
      .finally(() => (chart.trying = undefined)));
    return withTimeout(ANSWER_MS, call.signal, (signal) => abortable(trying, signal)).catch(() => ({
      state: 'stuck',
      problem: `The filesystem has taken no write for ${seconds(ANSWER_MS)}. It is frozen, or its storage is stalled.`,
    }));
  }

  private async checkFilesystem({ path }: Mount, call: Call): Promise<Examination> {
    try {
      const usage = await call.step(`asking ${path} for its usage`, () =>
        withTimeout(ANSWER_MS, call.signal, (signal) =>
          abortable(this.node.mounter.usage(path, { ...call, signal }), signal),
        ),
      );
      return { usage };
    } catch (error) {
      const reason = messageOf(error);
      const state = DEAD_MOUNT.test(reason) ? 'dead' : 'stuck';
      return { fault: { state, problem: `The filesystem does not answer: ${reason}` } };
    }
  }
}

export const GONE: AttachmentFault = {
  state: 'dead',
  problem: 'The volume is no longer attached and mounted here. Restart its pods.',
};

const STOPPED: AttachmentFault = {
  state: 'dead',
  problem: "The filesystem has stopped writing after an error. See the node's kernel log.",
};

/** ext4 and btrfs stop writing when they meet an error. */
function stoppedWriting(note: Note, mount: Mount | undefined): AttachmentFault | undefined {
  const stopped = mount?.filesystemOptions.some((option) => ['ro', 'emergency_ro', 'shutdown'].includes(option));
  return mount && stopped && isWritten(note, mount) ? STOPPED : undefined;
}

function isWritten({ holder }: Note, mount: Mount): boolean {
  return MODES[holder.mode].writes && mount.options.includes('rw');
}
