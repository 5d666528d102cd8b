import { randomUUID } from 'node:crypto';
import { withSignal } from '../contracts/call.js';
import type { ClientId, Source, Volume } from '../contracts/volume-manager.js';
import { abortable, withTimeout } from '../util/time.js';
import { ensure } from './assertions.js';
import type { CheckContext } from './check-context.js';
import type { NodeAccess } from './node-access.js';
import { type OpenVolume, randomData, succeeds, writeDurably } from './open-volume.js';

/** A fenced client may block instead of failing. */
const BLOCKED_MS = 15_000;

export interface Writer {
  /** Throws if a write still lands. `when` ends the sentence that says so. */
  ensureCutOff(when?: string): Promise<void>;
}

export interface FenceableWriter extends Writer {
  readonly volume: Volume;
  readonly source: Source;
  readonly client: ClientId;
  fence(signal?: AbortSignal): Promise<void>;
}

/** Opens the volume's file now, for a write that comes after the fence. */
export async function startWriter(context: CheckContext, opened: OpenVolume): Promise<Writer> {
  const file = await opened.openForWriting();
  // A fenced file may report its lost write once more when it is closed.
  const close = context.defer(() => context.harness.callBackend(() => file.close().catch(() => undefined)));
  return {
    async ensureCutOff(when = 'after fence() had resolved') {
      const late = withTimeout(BLOCKED_MS, undefined, (signal) => abortable(writeDurably(file, randomData()), signal));
      ensure(!(await succeeds(late)), `A write and its fsync succeeded ${when}.`);
      await close();
    },
  };
}

/** Fences or unfences from the main engine, with no secrets, as in a failover. */
type Fence = (verb: 'fence' | 'unfence', client: ClientId, signal?: AbortSignal) => Promise<void>;

/** The fence of one hold on a volume. */
export function fenceOn({ harness }: CheckContext, { ref }: Volume): Fence {
  const hold = harness.engine.scope === 'cluster' ? randomUUID() : undefined;
  return (verb, client, signal) =>
    harness.callBackend(
      (call) => harness.part('fencer')[verb](ref, client, withSignal(call, signal ?? call.signal), hold),
      {},
    );
}

/** Starts a writer on a node, by default on a new volume. When the check ends, the node detaches and is unfenced. */
export async function startFenceableWriter(
  context: CheckContext,
  node: NodeAccess = context.node,
  given?: Volume,
): Promise<FenceableWriter> {
  context.ability('fencer');
  const volume = given ?? (await context.createDirectly());
  const act = fenceOn(context, volume);
  const fenced = new Set<ClientId>();
  context.defer(async () => {
    for (const client of fenced) await act('unfence', client);
    // Lifting a fence may give back the access that it took.
    await node.withdraw(volume);
  });
  const { source, opened } = await node.attach(volume);
  const client = await node.identify(volume, source);
  const fence = (signal?: AbortSignal): Promise<void> => {
    fenced.add(client);
    return act('fence', client, signal);
  };
  return { ...(await startWriter(context, opened)), volume, source, client, fence };
}
