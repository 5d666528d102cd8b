import { type Event, type EventOf, type Span, TORN, ZEROS, indexBy, only, overlap } from './history.js';
import type { Judge } from './checker.js';

type Write = EventOf<'write'>;

/** Each block is a register: a read gives the last acknowledged write, or one whose outcome is open. */
export function checkReads(history: Event[], judge: Judge) {
  const writesOf = indexBy(only(history, 'write'), ({ volume, block }) => `${volume}/${block}`);
  const declared = indexBy(only(history, 'volume'), ({ volume }) => volume);
  const calls = indexBy(only(history, 'call'), ({ rpc, volume, snapshot }) => `${rpc}/${snapshot ?? volume}`);

  /** A copy shows its origin at some instant between the first request and the first OK. */
  function copiedDuring(volume: string, snapshot?: string): Span {
    const tries = calls(snapshot ? `CreateSnapshot/${snapshot}` : `CreateVolume/${volume}`);
    return { start: tries[0].start, end: tries.find(({ ok }) => ok)?.end ?? Infinity };
  }

  function expected(volume: string, block: number, read: Span): { values: string[]; last?: Write } {
    const writes = writesOf(`${volume}/${block}`).filter(({ start }) => start <= read.end);
    const last = writes
      .filter(({ ok, end }) => ok && end < read.start)
      .reduce<Write | undefined>((latest, write) => (latest?.start > write.start ? latest : write), undefined);
    // A write that failed, or whose pod was killed, may land at any later time, and in part.
    const open = writes.filter(({ ok, end }) => !ok || !last || end >= last.start);
    const mayTear = open.some((write) => !write.ok || overlap(write, read));
    const values = [...open.map(({ value }) => value), ...(mayTear ? [TORN] : [])];
    if (last) return { values, last };
    const { from, noisy } = declared(volume)[0];
    const atFirst = { values: noisy ? [ZEROS, TORN] : [ZEROS] };
    const inherited = from ? expected(from.volume, block, copiedDuring(volume, from.snapshot)) : atFirst;
    return { ...inherited, values: [...values, ...inherited.values] };
  }

  const lineage = (volume?: string): string[] => (volume ? [volume, ...lineage(declared(volume)[0].from?.volume)] : []);

  for (const read of only(history, 'read')) {
    for (const [block, value] of Object.entries(read.blocks)) {
      const { values, last } = expected(read.volume, Number(block), read);
      const found = `Block ${block} of ${read.volume} reads as ${value}`;
      const isForeign = ![ZEROS, TORN, ...lineage(read.volume)].includes(value.split('/')[0]);
      judge('isolation', read, isForeign && { kind: "another volume's block", detail: `${found}.` });
      if (isForeign) continue;
      const wrong = !values.includes(value);
      const detail = `${found}, and not as ${last?.value ?? 'it was at first'}.`;
      if (last?.value === ZEROS) judge('zeroing', read, wrong && { kind: 'old data after a zeroing', detail });
      else judge('durability', read, wrong && { kind: 'a block differs from its last write', detail });
    }
  }
  for (const files of only(history, 'files')) {
    const detail = `Pod ${files.pod} found ${files.names.join(', ')} in ${files.volume}.`;
    judge('isolation', files, files.names.length > 0 && { kind: 'files that none of its pods made', detail });
  }
}

/** Two pods have a volume at once if one is acknowledged both before and after a write of the other. */
export function checkWriters(history: Event[], judge: Judge) {
  const acknowledged = only(history, 'write').filter(({ ok }) => ok);
  const writesOf = indexBy(acknowledged, ({ volume }) => volume);
  for (const { volume, sharing } of only(history, 'volume')) {
    if (sharing === 'any') continue;
    const ofPod = indexBy(writesOf(volume), ({ pod }) => pod);
    const pods = [...new Set(writesOf(volume).map(({ pod }) => pod))].map(ofPod);
    for (const [index, writes] of pods.entries()) {
      const [first] = writes;
      const rival = pods
        .slice(0, index)
        .map((earlier) => earlier.at(-1))
        .find(({ node, start }) => start > first.end && (sharing === 'one pod' || node !== first.node));
      const detail = `${volume} is for ${sharing}, and ${first.pod} wrote on ${first.node} while ${rival?.pod} did on ${rival?.node}.`;
      judge('exclusion', first, rival && { kind: `a second writer of a volume for ${sharing}`, detail });
    }
  }
}
