import type { Endpoint } from '../../cluster/channels.js';
import { NODE_FORMAT } from '../../cluster/formats.js';
import type { Call } from '../../contracts/call.js';
import type { Store } from '../../contracts/store.js';
import { HawserError, Unavailable, toHawserError } from '../../errors.js';
import { FORMAT_VERSION, Records } from '../../store/records.js';
import { cleanUp } from '../../util/clean-up.js';
import { poll } from '../../util/time.js';
import type { CreateVolumeRequest, VolumeInfo, VolumeOrigin } from '../api.js';
import { notFound } from '../volumes/catalog.js';
import { parseHandle } from '../volumes/handle.js';
import { type TransferContext, longCaller } from './context.js';
import { listenFor, refuseOlderNodes, runEnds } from './ends.js';
import { type Draft, makeFilled } from './filling.js';
import { SEND_FORMAT, type SendRecord, newId, sendKey } from './records.js';
import { Scratch } from './scratch.js';
import { prepareSource } from './source.js';
import type { Received } from './work.js';

// A clone or a restore whose origin is on another node, or is another back end's.

/** How long another back end's controller may take to begin. */
const PICK_UP_MS = 60_000;

export async function copyVolume(
  context: TransferContext,
  given: CreateVolumeRequest,
  origin: VolumeOrigin,
  operation: Call,
): Promise<VolumeInfo> {
  const { backend, catalog, jobRunner, steps } = context;
  const { name } = given;
  const isOwn = catalog.couldName(origin.handle, origin.kind);
  const required =
    given.size?.required || (isOwn ? (await steps.describeOrigin(origin, longCaller(operation))).size : undefined);
  const request = { ...given, size: { ...given.size, required } };
  await refuseOlderNodes(context, operation);
  const job = { kind: origin.kind === 'snapshot' ? 'restore' : 'clone', subject: name };
  const { volume } = await jobRunner.run(job, operation, (call) =>
    Scratch.around(context, `${job.kind} ${name}`, call, (scratch) =>
      makeFilled(context, scratch, request, call, (draft) =>
        isOwn
          ? fromOtherNode(context, scratch, origin, draft, call)
          : fromOtherBackend(context, parseHandle(origin.handle)?.backend ?? backend.name, origin, draft, call),
      ),
    ),
  );
  return volume;
}

async function fromOtherNode(
  context: TransferContext,
  scratch: Scratch,
  origin: VolumeOrigin,
  { node, ...draft }: Draft,
  call: Call,
): Promise<Received> {
  const info = await context.steps.describeOrigin(origin, longCaller(call));
  const source = await prepareSource(context, scratch, origin, info, undefined, call);
  const via = await listenFor(context, node, source.node, call);
  const send = (limited: Call): Promise<unknown> =>
    context.onNode(source.node).send({ handle: source.handle, id: scratch.id, via, opener: 'manifest' }, limited);
  const receive = (limited: Call): Promise<Received> =>
    context.onNode(node).receive({ ...draft, via, isFromNode: true }, limited);
  return runEnds(context, { nodes: [node, source.node], sender: { node: source.node, via }, send, receive }, call);
}

async function fromOtherBackend(
  context: TransferContext,
  backend: string,
  origin: VolumeOrigin,
  { node, ...draft }: Draft,
  call: Call,
): Promise<Received> {
  const store = (await context.openStoreOf?.(backend)) ?? notFound('The origin', origin.handle);
  try {
    const nodes = await store.list({ collection: 'nodes' }, call.signal);
    const peers = nodes.flatMap(({ value }) => NODE_FORMAT.schema.safeParse(value).data?.publicKey ?? []);
    if (peers.length === 0)
      throw new Unavailable(`No node of this cluster runs the ${backend} back end, which has ${origin.handle}.`);
    const via = await context.onNode(node).listen({ peers }, call);
    const send = (limited: Call): Promise<unknown> => askToSend(store, backend, origin, via, limited);
    const receive = (limited: Call): Promise<Received> =>
      context.onNode(node).receive({ ...draft, via, isFromNode: true }, limited);
    return await runEnds(context, { nodes: [node], send, receive }, call);
  } finally {
    await store.close();
  }
}

async function askToSend(store: Store, backend: string, origin: VolumeOrigin, to: Endpoint, call: Call): Promise<void> {
  const [records, key, askedAt] = [Records.in(store, SEND_FORMAT), sendKey(newId()), performance.now()];
  const summary = `send ${origin.handle}`;
  try {
    await records.create(
      key,
      { version: FORMAT_VERSION, kind: 'send', summary, state: 'pending', beat: 0, origin, to },
      call.signal,
    );
    await poll(async () => {
      const { state, error } =
        (await records.update(key, (old) => old && { ...old, beat: old.beat + 1 }, call.signal)) ?? {};
      if (error) throw new HawserError(error.code, error.message);
      if (!state || (state === 'pending' && performance.now() - askedAt > PICK_UP_MS))
        throw new Unavailable(
          `No controller of the ${backend} back end has sent ${origin.handle}. Check that one runs, and is upgraded.`,
        );
      return state === 'done' || undefined;
    }, call.signal);
  } finally {
    await cleanUp(call, ({ signal }) => records.update(key, () => undefined, signal));
  }
}

/** The leading controller's answer to `askToSend`. */
export async function answerSend(
  context: TransferContext,
  key: string,
  { origin, state, to: via }: SendRecord,
  leading: Call,
): Promise<void> {
  const { jobRunner, operations, steps, store } = context;
  const change = (fields: Partial<SendRecord>): Promise<unknown> =>
    Records.in(store, SEND_FORMAT).update(key, (old) => old && { ...old, ...fields }, leading.signal);
  const sendOrigin = async (operation: Call): Promise<void> => {
    // The receiver takes one connection only.
    if (state === 'running') throw new Unavailable('The controller that was sending has stopped.');
    await change({ state: 'running' });
    const info = await steps.describeOrigin(origin, longCaller(operation));
    await refuseOlderNodes(context, operation);
    await jobRunner.run({ kind: 'export', subject: info.name }, operation, (call) =>
      Scratch.around(context, `send ${info.name}`, call, async (scratch) => {
        const { handle, node } = await prepareSource(context, scratch, origin, info, undefined, call);
        const send = (limited: Call): Promise<unknown> =>
          context.onNode(node).send({ handle, id: scratch.id, via, opener: 'manifest' }, limited);
        await runEnds(context, { nodes: [node], sender: { node, via }, send, receive: () => Promise.resolve() }, call);
      }),
    );
  };
  await operations.run({ name: 'sendVolume', subject: origin.handle }, longCaller(leading), sendOrigin).then(
    () => change({ state: 'done' }),
    (thrown: unknown) => {
      const { code, message } = toHawserError(thrown);
      return change({ state: 'failed', error: { code, message } });
    },
  );
}
