import { type HawserError, NoSpace, PermissionDenied, Refused, Timeout, Unavailable, messageOf } from '@hawser/sdk';
import { abortable, withTimeout } from '@hawser/sdk/util';
import {
  EtcdLeaseInvalidError,
  EtcdPermissionDeniedError,
  type IDuplexStream,
  type IEvent,
  type IRangeRequest,
  type IRangeResponse,
  type ITxnRequest,
  type ITxnResponse,
  KVClient,
  LeaseClient,
  WatchClient,
} from 'etcd3';
import type { Member } from './members.js';

/** One key, or with `range_end` all from it up to that. */
export interface Range {
  readonly key: Buffer;
  readonly range_end?: Buffer;
}

type Call<T> = (member: Member, options: { deadline: number }) => Promise<T>;

const REQUEST_MS = 5000;

/** An abort that comes sooner than this does not suggest that the server has failed. */
const SLOW_MS = 1000;

/** The calls that Hawser makes, on one server at a time. After a failure it moves on to the next. */
export class Etcd {
  private current: Member;

  constructor(private readonly members: readonly [Member, ...Member[]]) {
    this.current = members[Math.floor(Math.random() * members.length)] ?? members[0];
  }

  range(request: IRangeRequest, signal: AbortSignal): Promise<IRangeResponse> {
    return this.onAnyMember((member, options) => new KVClient(member).range(request, options).then(checkPage), signal);
  }

  /** A transaction that only reads. */
  read(request: ITxnRequest, signal: AbortSignal): Promise<ITxnResponse> {
    return this.onAnyMember((member, options) => transact(member, request, options), signal);
  }

  write(request: ITxnRequest, signal: AbortSignal): Promise<ITxnResponse> {
    return this.onCurrentMember((member, options) => transact(member, request, options), signal);
  }

  grant(seconds: number, signal: AbortSignal): Promise<string> {
    return this.onAnyMember(async (member, options) => {
      const { ID, error } = await new LeaseClient(member).leaseGrant({ TTL: seconds }, options);
      // A key that is put with the lease 0 never expires.
      if (!Number(ID)) throw new Error(error || 'It granted no lease.');
      return ID;
    }, signal);
  }

  /** Returns `false` if the lease has run out. */
  keepAlive(ID: string, signal: AbortSignal): Promise<boolean> {
    return this.onAnyMember(async (member, options) => {
      for await (const { TTL } of responses(await new LeaseClient(member).leaseKeepAlive(options), { ID }, signal)) {
        return Number(TTL) > 0;
      }
      throw new Error('The renewal got no answer.');
    }, signal);
  }

  revoke(ID: string, signal: AbortSignal): Promise<void> {
    return this.onAnyMember(async (member, options) => {
      await new LeaseClient(member).leaseRevoke({ ID }, options).catch((error: unknown) => {
        if (!(error instanceof EtcdLeaseInvalidError)) throw error;
      });
    }, signal);
  }

  /** The changes after a revision. It ends only by throwing, or when the caller stops iterating. */
  async *changes(range: Range, after: string, signal: AbortSignal): AsyncGenerator<IEvent[]> {
    const member = this.current;
    const request = { create_request: { ...range, start_revision: String(BigInt(after) + 1n) } };
    try {
      for await (const answer of responses(await new WatchClient(member).watch(), request, signal)) {
        if (answer.canceled) throw new Error(answer.cancel_reason || 'Its history was compacted.');
        if (answer.events.length > 0) yield answer.events;
      }
      throw new Error('It ended the watch.');
    } catch (error) {
      throw this.failure(member, error, !signal.aborted);
    }
  }

  close(): void {
    for (const member of this.members) member.close();
  }

  /** Tries each member in turn, so the call must be safe to repeat. */
  private async onAnyMember<T>(call: Call<T>, signal: AbortSignal): Promise<T> {
    for (let left = this.members.length - 1; ; left--) {
      try {
        return await this.onCurrentMember(call, signal);
      } catch (error) {
        if (left === 0 || signal.aborted || !(error instanceof Unavailable)) throw error;
      }
    }
  }

  private async onCurrentMember<T>(call: Call<T>, signal: AbortSignal): Promise<T> {
    signal.throwIfAborted();
    const [member, began] = [this.current, performance.now()];
    try {
      return await abortable(call(member, { deadline: Date.now() + REQUEST_MS }), signal);
    } catch (error) {
      throw this.failure(member, error, !signal.aborted || performance.now() - began > SLOW_MS);
    }
  }

  private failure(member: Member, cause: unknown, switchMember: boolean): HawserError {
    const why = messageOf(cause)
      .replace(/^\d+ [A-Z_]+: | Resolution note:.*$/g, '')
      .replace(/[.\s]+$/, '');
    const at = `etcd at ${member.address}`;
    if (cause instanceof EtcdPermissionDeniedError || why.includes('user name is empty')) {
      return new PermissionDenied(`${at} refused: ${why}. Let this certificate's user write Hawser's keys.`, { cause });
    }
    if (why.includes('database space exceeded')) {
      return new NoSpace(`${at} is full. Compact and defragment it, then disarm its alarm.`, { cause });
    }
    if (/request is too large|too many operations|larger than max/.test(why)) {
      return new Refused(`${at} cannot take a record this large: ${why}.`, { cause });
    }
    if (switchMember && this.current === member) {
      this.current = this.members[this.members.indexOf(member) + 1] ?? this.members[0];
    }
    return new Unavailable(`${at} cannot be reached: ${why}.`, { cause });
  }
}

/** An empty message decodes as "no keys" or "the comparison failed". Every answer of etcd's has a revision. */
function requireHeader({ header }: { readonly header?: { readonly revision: string } | null }): void {
  if (!Number(header?.revision)) throw new Error('Its answer is empty.');
}

function checkPage(page: IRangeResponse): IRangeResponse {
  requireHeader(page);
  if (page.more && page.kvs.length === 0) throw new Error('Its answer lacks the keys that it announces.');
  return page;
}

async function transact(member: Member, request: ITxnRequest, options: { deadline: number }): Promise<ITxnResponse> {
  const answer = await new KVClient(member).txn(request, options);
  requireHeader(answer);
  const expected = (answer.succeeded || !request.compare ? request.success : request.failure) ?? [];
  if (answer.responses.length !== expected.length) throw new Error('Its answer lacks part of the transaction.');
  return answer;
}

/** Sends one request, and yields what comes back until the stream ends or the signal aborts. */
async function* responses<Request, Answer>(
  stream: IDuplexStream<Request, Answer>,
  request: Request,
  signal: AbortSignal,
): AsyncGenerator<Answer> {
  const received = new ReadableStream<Answer>({
    start(controller) {
      stream.on('data', (answer) => {
        // gRPC may still hand over buffered answers after its error.
        if (controller.desiredSize !== null) controller.enqueue(answer);
      });
      stream.on('error', (error) => controller.error(error));
      stream.on('end', () => controller.error(new Error('It ended the stream.')));
    },
  }).getReader();
  stream.write(request);
  let silent = false;
  try {
    // gRPC has no time limit for a handshake, and only pings a connection that has had one.
    let next = await withTimeout(REQUEST_MS, signal, (soon) => abortable(received.read(), soon));
    for (; !next.done; next = await abortable(received.read(), signal)) yield next.value;
  } catch (error) {
    silent = error instanceof Timeout && !signal.aborted;
    throw error;
  } finally {
    // etcd3 takes the cancellation of a stream that was not ended for a failure, and reconnects.
    if (!silent) stream.end();
    stream.cancel();
  }
}
