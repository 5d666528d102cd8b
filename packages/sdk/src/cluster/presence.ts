import { type Call, backgroundCall } from '../contracts/call.js';
import { canonicalJson } from '../util/digest.js';
import type { Disk, NodeInfo } from '../engine/api.js';
import { WORK_VERSION } from '../engine/node/work.js';
import { nodeTopology } from '../engine/volumes/topology.js';
import { messageOf } from '../errors.js';
import { listAddresses, listDisks } from '../host/disks.js';
import { Loop } from '../util/loop.js';
import { noteAnswer } from '../store/ping.js';
import { FORMAT_VERSION, parseRecord, refuseIfNewer } from '../store/records.js';
import { abortable, sleep, withTimeout } from '../util/time.js';
import type { Core } from '../engine/core.js';
import { ROUND_MS } from '../store/records.js';
import { HEARTBEAT_FORMAT, type Heartbeat, type NodeRecord } from './formats.js';
import { PLACEMENT_VERSION } from './routing/placement-record.js';

export const HEARTBEAT_MS = 3000;
/** The time that writing a heartbeat may take before a ping asks the store itself. */
const LATE_MS = 200;
const REFRESH_MS = 60_000;

/** During a burst of changes, the pools are read and the record is written at most this often. */
const SETTLE_MS = 1000;

/** How long reading the pools or the disks may take before their last figures are used again. */
const READ_MS = 10_000;

interface LastBeat {
  readonly beat: number;
  readonly revision: string | undefined;
}

/** Describes this node. Whatever cannot be read keeps its figures from `last`, and marks them as stale. */
export async function describeNode(
  core: Core,
  call: Call,
  last?: NodeInfo,
  disks?: readonly Disk[],
): Promise<NodeInfo> {
  const { executor, inventory, machine } = core;
  const problems: string[] = [];
  const read = <T>(what: string, work: (call: Call) => Promise<T>): Promise<T | undefined> =>
    withTimeout(READ_MS, call.signal, (signal) => abortable(work(backgroundCall(call.log, signal)), signal)).catch(
      (error: unknown) => {
        problems.push(`Its ${what} could not be read: ${messageOf(error)}`);
        return undefined;
      },
    );
  const report = (await read('pools', (limited) => inventory.report(limited))) ?? last;
  const location = await read('location', (limited) => inventory.location(limited));
  return {
    name: machine.node,
    topology: { ...report?.topology, ...location?.topology, ...nodeTopology(machine.node) },
    addresses: listAddresses(),
    identity: (await read('identity', (limited) => inventory.identity(limited))) ?? last?.identity,
    pools: report?.pools ?? [],
    disks: disks ?? (await read('disks', (limited) => listDisks(executor, limited))) ?? last?.disks ?? [],
    stale: problems[0],
  };
}

/** Shows that this node's agent is alive. It depends on nothing but the store, so that slow storage does not look like a dead node. */
export function sendHeartbeats({ store, machine, log }: Core, signal: AbortSignal): Promise<void> {
  const { node: key } = machine;
  /** What this process last wrote, which saves a read before each write. */
  let written: LastBeat | undefined;
  const read = async (limited: AbortSignal): Promise<LastBeat> => {
    const entry = await store.get('heartbeats', key, limited);
    const beat = entry ? parseRecord(HEARTBEAT_FORMAT.schema, entry.value, `The record of ${key}`).beat : 0;
    return { beat, revision: entry?.revision };
  };
  const write = (): Promise<void> =>
    withTimeout(2 * HEARTBEAT_MS, signal, async (limited) => {
      do {
        limited.throwIfAborted();
        const last = written ?? (await read(limited));
        // A write that throws may still have happened.
        written = undefined;
        const value: Heartbeat = { version: FORMAT_VERSION, beat: last.beat + 1 };
        const revision = await store.put('heartbeats', { key, value, tags: [], expected: last.revision }, limited);
        if (revision !== undefined) written = { beat: value.beat, revision };
      } while (!written);
      noteAnswer(store, HEARTBEAT_MS + LATE_MS);
    });
  return new Loop({ name: 'writing the heartbeat', log, intervalMs: HEARTBEAT_MS }, write).run(signal);
}

/** Publishes this node's record: each minute, after its own changes, and when somebody edits or deletes it. */
export async function publishNode(
  core: Core,
  contact: Pick<NodeRecord, 'publicKey' | 'probe'>,
  signal: AbortSignal,
): Promise<void> {
  const { events, log, machine, store } = core;
  let record: NodeRecord | undefined;
  let disksDue = 0;

  const refresh = async (): Promise<void> => {
    const disks = performance.now() < disksDue && record?.stale === undefined ? record?.disks : undefined;
    if (!disks) disksDue = performance.now() + REFRESH_MS;
    const value = {
      ...(await describeNode(core, backgroundCall(log, signal), record, disks)),
      version: FORMAT_VERSION,
      ...contact,
      placementVersion: PLACEMENT_VERSION,
      workVersion: WORK_VERSION,
    };
    record = value;
    await withTimeout(ROUND_MS, signal, async (limited) => {
      const stored = await store.get('nodes', machine.node, limited);
      if (canonicalJson(stored?.value) === canonicalJson(value)) return;
      refuseIfNewer(stored?.value, `The record of node ${machine.node}`);
      const write = { key: machine.node, value, tags: [], expected: stored?.revision };
      if (!(await store.put('nodes', write, limited))) loop.trigger();
    });
    await sleep(SETTLE_MS, signal);
  };
  const loop = new Loop({ name: 'publishing this node', log, intervalMs: REFRESH_MS }, refresh);

  const stopListening = events.on('operation', ({ operation }) => {
    if (operation === 'createPool') disksDue = 0;
    if (/^(create|delete|expand)/.test(operation)) loop.trigger();
  });
  const watching = store.watch(
    { collection: 'nodes', key: machine.node },
    (_key, entry) => {
      if (record && canonicalJson(entry?.value) !== canonicalJson(record)) loop.trigger();
    },
    signal,
  );
  await Promise.all([watching, loop.run(signal)]).finally(stopListening);
}
