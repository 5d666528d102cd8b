import type { Call } from '../contracts/call.js';
import { Unavailable, messageOf } from '../errors.js';
import { backOff } from './back-off.js';
import { seconds, sleep } from './time.js';

const ATTEMPTS = 8;
const LONGEST_BACK_OFF_MS = 5000;

/** A server that asks for a longer pause than this is reported as unavailable, since no call lasts that long. */
const LONGEST_PAUSE_MS = 60_000;

/** These may be sent twice, by RFC 9110. */
const IDEMPOTENT = ['GET', 'HEAD', 'OPTIONS', 'PUT', 'DELETE'];

/**
 * `fetch`, as a step of the call. It tries again while the server says that it is busy, after the pause that its
 * `Retry-After` asks for. It throws `Unavailable` if the server stays busy or cannot be reached, and returns any other
 * response. A request that got no answer is not sent again, since it may have been carried out.
 */
export function fetchWithRetry(url: string | URL, init: Omit<RequestInit, 'signal'>, call: Call): Promise<Response> {
  const method = init.method?.toUpperCase() ?? 'GET';
  // The query and the user's part of a URL can hold secrets.
  const { origin, pathname } = new URL(url);
  const request = `${method} ${origin}${pathname}`;
  return call.step(request, async () => {
    for (let attempt = 1; ; attempt += 1) {
      const response = await fetch(url, { ...init, signal: call.signal }).catch((cause: unknown) => {
        call.signal.throwIfAborted();
        const reason = messageOf((cause instanceof Error ? cause.cause : undefined) ?? cause);
        throw new Unavailable(`${request} got no answer: ${reason}`, { cause });
      });
      const { status, headers } = response;
      if (status !== 429 && status !== 503) return response;
      await response.body?.cancel();
      const askedMs = retryAfterMs(headers);
      // A bare 503 may be a proxy's, which has passed the request on.
      const mayRepeat = status === 429 || askedMs !== undefined || IDEMPOTENT.includes(method);
      if (!mayRepeat || attempt === ATTEMPTS || (askedMs ?? 0) > LONGEST_PAUSE_MS) {
        const when = askedMs === undefined ? 'later' : `in ${seconds(askedMs)}`;
        throw new Unavailable(`${request} was turned away with status ${status}. Try again ${when}.`);
      }
      const pauseMs = Math.max(askedMs ?? 0, backOff(attempt, LONGEST_BACK_OFF_MS));
      await call.step('waiting for a busy server', () => sleep(pauseMs, call.signal));
    }
  });
}

/** The header has either seconds or a date, which is by the server's clock. */
function retryAfterMs(headers: Headers): number | undefined {
  const value = headers.get('retry-after') ?? '';
  const now = Date.parse(headers.get('date') ?? '') || Date.now();
  const ms = /^\d+$/.test(value) ? Number(value) * 1000 : Date.parse(value) - now;
  return Number.isNaN(ms) ? undefined : Math.max(ms, 0);
}
