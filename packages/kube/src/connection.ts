import type { IncomingMessage } from 'node:http';
import { Agent, type RequestOptions, request } from 'node:https';
import { text } from 'node:stream/consumers';
import { HawserError, Unavailable, errnoOf, messageOf } from '@hawser/sdk';
import { abortable, sleep, withTimeout } from '@hawser/sdk/util';
import type { KubeConfig } from '@kubernetes/client-node';
import { errorOf } from './errors.js';

export interface Request {
  /** Completes "Kubernetes would not …". */
  readonly action: string;
  readonly method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  readonly path: string;
  readonly query?: Readonly<Record<string, string | undefined>>;
  readonly body?: object;
  readonly contentType?: string;
  readonly accept?: string;
  /** For this request, status 429 is an answer, and not a sign of overload. */
  readonly neverRepeat?: boolean;
}

const REQUEST_MS = 10_000;

/** An abort that comes sooner than this does not suggest a broken connection. */
const SLOW_MS = 1000;

/** Tokens and certificates rotate on disk, but are too costly to read for each request. */
const CREDENTIALS_MS = 10_000;

/** Below the 60 s after which common load balancers silently drop an idle connection. */
const IDLE_MS = 30_000;

/**
 * HTTPS to one API server. client-node supplies the credentials; its own agents make a new TLS handshake for each
 * request.
 */
export class Connection {
  private readonly agent = new Agent({ keepAlive: true, maxFreeSockets: 16, timeout: IDLE_MS });
  private credentials: { readonly options: RequestOptions; readonly until: number } | undefined;

  constructor(
    private readonly config: KubeConfig,
    private readonly server: string,
  ) {}

  /** Returns the response's JSON. */
  send(call: Request, signal: AbortSignal): Promise<unknown> {
    return this.exchange(call, REQUEST_MS, signal, bodyOf);
  }

  /** `read` must be done with the response within `limitMs`. */
  async exchange<T>(
    call: Request,
    limitMs: number,
    parent: AbortSignal,
    read: (response: IncomingMessage) => Promise<T>,
  ): Promise<T> {
    parent.throwIfAborted();
    const began = performance.now();
    return withTimeout(limitMs, parent, async (signal) => {
      try {
        return await read(await this.openSuccessful(call, signal));
      } catch (error) {
        if (error instanceof HawserError && error !== signal.reason) throw error;
        // Whatever broke or silenced this connection has probably done the same to the idle ones.
        if (!parent.aborted || performance.now() - began > SLOW_MS) this.dropIdle();
        const why = messageOf(signal.aborted ? signal.reason : error).replace(/\.$/, '');
        throw new Unavailable(`The Kubernetes API at ${this.server} cannot be reached to ${call.action}: ${why}.`, {
          cause: error,
        });
      }
    });
  }

  close(): void {
    this.agent.destroy();
  }

  private async openSuccessful(call: Request, signal: AbortSignal): Promise<IncomingMessage> {
    for (let attempt = 1; ; attempt++) {
      const response = await this.open(call, signal);
      const code = response.statusCode ?? 0;
      if (code >= 200 && code < 300) return response;
      const failure = errorOf(call.action, code, await bodyOf(response));
      if (code === 401) this.credentials = undefined;
      // A request that was rejected with 429 has had no effect, so even a write can be repeated.
      if (code !== 429 || attempt === 4 || call.neverRepeat) throw failure;
      await sleep(1000 * (Number(response.headers['retry-after']) || 1), signal);
    }
  }

  private async open(call: Request, signal: AbortSignal): Promise<IncomingMessage> {
    const options = await abortable(this.authenticate(), signal);
    const url = new URL(this.server + call.path);
    for (const [name, value] of Object.entries(call.query ?? {})) if (value) url.searchParams.set(name, value);
    const body = call.body && JSON.stringify(call.body);
    const headers = Object.assign({}, options.headers, {
      accept: call.accept ?? 'application/json',
      'user-agent': 'hawser',
      'content-type': call.contentType ?? 'application/json',
      'content-length': Buffer.byteLength(body ?? ''),
    });
    return new Promise((resolve, reject) => {
      let answered = false;
      const sent = request(url, { ...options, method: call.method, headers, signal }, (response) => {
        answered = true;
        resolve(response);
      });
      sent.on('error', (error) => {
        // The server may close a kept connection just as it is reused. Only a read is sure to be safe to repeat.
        const stale = !answered && sent.reusedSocket && errnoOf(error) === 'ECONNRESET';
        if (stale && call.method === 'GET') resolve(this.open(call, signal));
        else reject(error);
      });
      sent.end(body);
    });
  }

  private async authenticate(): Promise<RequestOptions> {
    if (this.credentials && performance.now() < this.credentials.until) return this.credentials.options;
    const options: RequestOptions = {};
    await this.config.applyToHTTPSOptions(options);
    if (!this.config.getCurrentCluster()?.proxyUrl) options.agent = this.agent;
    this.credentials = { options, until: performance.now() + CREDENTIALS_MS };
    return options;
  }

  private dropIdle(): void {
    for (const socket of Object.values(this.agent.freeSockets).flat()) socket?.destroy();
  }
}

async function bodyOf(response: IncomingMessage): Promise<unknown> {
  const body = await text(response);
  return response.headers['content-type']?.startsWith('application/json') ? JSON.parse(body) : body;
}
