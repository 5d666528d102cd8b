import { Agent, type ClientRequest } from 'node:http';
import { Socket } from 'node:net';
import { abortable } from '../../util/time.js';
import { type Effect, currentInterceptor, intercept } from './interception.js';

type AddRequest = (this: Agent, request: ClientRequest, ...rest: unknown[]) => void;

const FAILURE = 'HTTP/1.1 500 Internal Server Error\r\nConnection: close\r\nContent-Length: 0\r\n\r\n';

let users = 0;
let restore: () => void;

/** Makes effects of the requests of `fetch`, `node:http` and `node:https`. Returns a function that ends that. */
export function interceptRequests(): () => void {
  if (users++ === 0) {
    const realFetch = globalThis.fetch;
    // Each request goes through an agent, even one from a library that took hold of `http.request` as it loaded.
    const realAdd = Reflect.get(Agent.prototype, 'addRequest') as AddRequest;
    const addRequest: AddRequest = function (request, ...rest) {
      const send = (): void => realAdd.call(this, request, ...rest);
      if (currentInterceptor()) interceptClientRequest(request, send);
      else send();
    };
    globalThis.fetch = (input, init) =>
      currentInterceptor() ? intercept(fetchEffect(input, init, realFetch)) : realFetch(input, init);
    Reflect.set(Agent.prototype, 'addRequest', addRequest);
    restore = () => {
      globalThis.fetch = realFetch;
      Reflect.set(Agent.prototype, 'addRequest', realAdd);
    };
  }
  return () => {
    if (--users === 0) restore();
  };
}

function describe(method: string, path: string, body = ''): Pick<Effect<unknown>, 'kind' | 'description' | 'text'> {
  // A query can hold secrets.
  const description = `the request ${method.toUpperCase()} ${path.replace(/\?.*/s, '')}`;
  return { kind: 'request', description, text: `${method} ${path} ${body}` };
}

function fetchEffect(
  input: string | URL | Request,
  init: RequestInit | undefined,
  real: typeof fetch,
): Effect<Response> {
  const request = input instanceof Request ? input : undefined;
  const url = input instanceof Request ? input.url : input.toString();
  const body = typeof init?.body === 'string' ? init.body : '';
  return {
    ...describe(init?.method ?? request?.method ?? 'GET', url.replace(/^\w+:\/\/[^/]*/, ''), body),
    perform: () => real(input, init),
    async simulate(trouble) {
      if (trouble === 'failing') return new Response(null, { status: 500, statusText: 'Internal Server Error' });
      if (trouble === 'unreachable') throw new TypeError('fetch failed', { cause: refused() });
      const signal = init?.signal ?? request?.signal ?? new AbortController().signal;
      return abortable(new Promise<Response>(() => undefined), signal);
    },
  };
}

/** The request's owner hears of its answer only once the interceptor has let it through. */
function interceptClientRequest(request: ClientRequest, send: () => void): void {
  const emit = request.emit.bind(request) as (...event: unknown[]) => boolean;
  const held: unknown[][] = [];
  let started = false;
  const answer = (start: () => void): Promise<void> =>
    new Promise((resolve) => {
      request.emit = (...event: unknown[]): boolean => {
        if (held.length === 0 && event[0] !== 'response' && event[0] !== 'error') return emit(...event);
        held.push(event);
        resolve();
        return true;
      };
      started = true;
      start();
    });
  const simulate: Effect<void>['simulate'] = (trouble) =>
    answer(() => {
      const socket = deadEnd();
      request.once('socket', () => {
        if (trouble === 'failing') socket.push(FAILURE);
        if (trouble === 'unreachable') socket.destroy(refused());
      });
      request.onSocket(socket);
    });
  void intercept({ ...describe(request.method, request.path), perform: () => answer(send), simulate })
    .catch(() => (started ? undefined : simulate('unreachable')))
    .then(() => {
      request.emit = emit;
      for (const event of held) emit(...event);
    });
}

/** A socket that is connected to nothing, and drops what is written to it. */
function deadEnd(): Socket {
  const socket = new Socket();
  socket._write = (_chunk, _encoding, done) => done();
  socket._writev = (_chunks, done) => done();
  return socket;
}

function refused(): Error {
  return Object.assign(new Error('connect ECONNREFUSED'), { code: 'ECONNREFUSED' });
}
