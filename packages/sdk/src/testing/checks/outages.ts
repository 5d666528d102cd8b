import { type Call, withSignal } from '../../contracts/call.js';
import { Timeout } from '../../errors.js';
import { ensure, skip } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';
import { BROAD_OUTAGES, OUTAGES, type Outage, SILENT, unreadable } from '../effects/outages.js';
import { collect } from '../effects/watched-parts.js';
import { startFenceableWriter } from '../fenceable-writer.js';
import { succeeds } from '../open-volume.js';

/** A back end may retry until its deadline, so the deadline comes this long after it first meets the outage. */
const PATIENCE_MS = 1000;

const THROW = 'Let an error through, unless it is the very answer by which the storage system says "there is none".';

/** Says whether the work met the outage, and gives what it resolved to, unless it threw. */
async function attempt<T>(
  { harness }: CheckContext,
  outage: Outage,
  work: (call: Call) => Promise<T>,
): Promise<{ hit: boolean; answer?: { value: T } }> {
  const deadline = new AbortController();
  let timer: NodeJS.Timeout | undefined;
  const onHit = (): void => {
    timer ??= setTimeout(() => deadline.abort(new Timeout('The deadline has passed.')), PATIENCE_MS);
  };
  const limited = async (call: Call): Promise<{ value: T }> => ({
    value: await work(withSignal(call, AbortSignal.any([call.signal, deadline.signal]))),
  });
  const answer = await outage.during(() => harness.callBackend(limited).catch(() => undefined), onHit);
  clearTimeout(timer);
  return { hit: timer !== undefined, answer };
}

/** The data folder is taken away only if it is the kit's own. The back end may remember that, so it is restarted. */
function allOutages(context: CheckContext): Outage[] {
  const { harness } = context;
  const { dataDir } = harness.engine.machine;
  if (!dataDir.startsWith(`${harness.folder}/`)) return [...OUTAGES];
  context.defer(() => harness.restart());
  return [...OUTAGES, unreadable(dataDir)];
}

async function ensureStillFound(
  context: CheckContext,
  claim: string,
  finds: (call: Call) => Promise<unknown>,
): Promise<void> {
  for (const outage of allOutages(context)) {
    const { hit, answer } = await attempt(context, outage, finds);
    ensure(!hit || !answer || answer.value, `While ${outage.what}, ${claim}.`);
  }
}

export const outageChecks: readonly Check[] = [
  {
    id: 'outage/get',
    promise: 'If the storage system cannot say whether a volume exists, get() throws.',
    remedy: THROW,
    async run(context) {
      const { ref } = await context.createDirectly();
      const { volumes } = context.harness;
      await ensureStillFound(context, 'get() said that the volume does not exist', (call) => volumes.get(ref, call));
    },
  },
  {
    id: 'outage/list',
    promise: 'If the storage system cannot list its volumes, list() throws.',
    remedy: THROW,
    async run(context) {
      const { ref } = await context.createDirectly();
      await ensureStillFound(context, 'list() ended without the volume', async (call) =>
        (await collect(context.harness.volumes.list(call))).some((volume) => volume.ref === ref),
      );
    },
  },
  {
    id: 'outage/snapshot',
    promise: 'If the storage system cannot say which snapshots exist, getSnapshot() and listSnapshots() throw.',
    remedy: THROW,
    async run(context) {
      const snapshots = context.ability('snapshots');
      const { ref } = await context.snapshotDirectly(await context.createDirectly());
      await ensureStillFound(context, 'getSnapshot() said that the snapshot does not exist', (call) =>
        snapshots.getSnapshot(ref, call),
      );
      await ensureStillFound(context, 'listSnapshots() ended without the snapshot', async (call) =>
        (await collect(snapshots.listSnapshots(call))).some((snapshot) => snapshot.ref === ref),
      );
    },
  },
  {
    id: 'outage/delete',
    promise: 'If the storage system does not confirm a deletion, delete() throws.',
    remedy: THROW,
    async run(context) {
      const { harness } = context;
      let volume = await context.createDirectly();
      for (const outage of allOutages(context)) {
        if (!(await context.find(volume.ref))) volume = await context.createDirectly();
        const { ref } = volume;
        const { hit, answer } = await attempt(context, outage, (call) => harness.volumes.delete(ref, call));
        if (!hit || !answer) continue;
        ensure(!(await context.find(ref)), `While ${outage.what}, delete() resolved and left the volume.`);
      }
    },
  },
  {
    id: 'outage/fence',
    promise: 'If the storage system does not confirm a fence, fence() throws.',
    remedy: 'Resolve only on an answer which says that the fence is in force. Another node writes next.',
    async run(context) {
      const writer = await startFenceableWriter(context);
      // A fence that does not meet an outage is in force, and hides the next one.
      for (const outage of BROAD_OUTAGES) {
        const { hit, answer } = await attempt(context, outage, (call) => writer.fence(call.signal));
        if (answer && !hit) return;
        if (answer) return writer.ensureCutOff(`after fence() had resolved while ${outage.what}`);
      }
    },
  },
  {
    id: 'outage/verify',
    promise: 'If the storage system does not confirm the right to fence, verify() throws.',
    remedy: 'Resolve only on an answer which shows that right.',
    async run(context) {
      const fencer = context.ability('fencer');
      if (!fencer.verify) skip('The fencer has no verify().');
      for (const outage of OUTAGES) {
        const { hit, answer } = await attempt(context, outage, async (call) =>
          fencer.verify?.(context.harness.parameters, call),
        );
        ensure(!hit || !answer, `While ${outage.what}, verify() resolved.`);
      }
    },
  },
  {
    id: 'outage/deadline',
    promise: 'A call ends at its deadline, although the server never answers.',
    remedy: 'Pass call.signal to each request, as fetchWithRetry() does.',
    async run(context) {
      const { harness } = context;
      const { ref } = await context.createDirectly();
      const { hit, answer } = await attempt(context, SILENT, (call) => succeeds(harness.volumes.get(ref, call)));
      if (!hit) skip('get() makes no HTTP request.');
      ensure(answer, 'get() went on waiting after its signal had aborted.');
    },
  },
];
