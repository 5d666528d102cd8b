import { randomUUID } from 'node:crypto';
import type { IncomingMessage, RequestListener } from 'node:http';
import { text } from 'node:stream/consumers';
import { messageOf, z } from '@hawser/sdk';
import { Fault } from './fault.js';
import type { Routes } from './routes.js';

const THROTTLE_EVERY_MS = 15_000;
const KEEP_JOBS_MS = 600_000;

interface Job {
  readonly id: string;
  done: boolean;
  error?: object;
}

/** Serves `routes` behind a bearer token. It runs jobs in the order that they came, and is busy now and then. */
export function serve(routes: Routes, token: string): RequestListener {
  const jobs = new Map<string, Job>();
  let queue: Promise<unknown> = Promise.resolve();
  let lastThrottled = 0;

  const all: Routes = {
    ...routes,
    'GET /jobs/*': ({ args: [id = ''] }) => jobs.get(id) ?? unknown(`job ${id}`),
  };

  function startJob(work: () => unknown): Job {
    const job: Job = { id: randomUUID(), done: false };
    jobs.set(job.id, job);
    queue = queue
      .then(work)
      .catch((error: unknown) => (job.error = bodyOf(toFault(error))))
      .finally(() => {
        job.done = true;
        setTimeout(() => jobs.delete(job.id), KEEP_JOBS_MS).unref();
      });
    return { ...job };
  }

  async function answer(request: IncomingMessage): Promise<unknown> {
    if (request.headers.authorization !== `Bearer ${token}`) throw new Fault('unauthorized', 'The token is wrong.');
    const { pathname, searchParams: query } = new URL(request.url ?? '', 'http://appliance');
    const body: unknown = JSON.parse((await text(request)) || '{}');
    for (const [route, handle] of Object.entries(all)) {
      const match = new RegExp(`^${route.replaceAll('*', '([^/]+)')}$`).exec(`${request.method} ${pathname}`);
      if (!match) continue;
      const args = match.slice(1).map(decodeURIComponent);
      const work = () => handle({ args, query, body });
      return request.method === 'GET' ? work() : startJob(work);
    }
    return unknown(`route ${request.method} ${pathname}`);
  }

  return (request, response) => {
    const send = (status: number, body: unknown, headers = {}) =>
      response.writeHead(status, { 'content-type': 'application/json', ...headers }).end(JSON.stringify(body));
    if (Date.now() - lastThrottled > THROTTLE_EVERY_MS) {
      lastThrottled = Date.now();
      send(429, {}, { 'retry-after': '1' });
      return;
    }
    answer(request).then(
      (body) => send(request.method === 'GET' ? 200 : 202, body),
      (error: unknown) => send(toFault(error).status, bodyOf(toFault(error))),
    );
  };
}

function unknown(what: string): never {
  throw new Fault('unknown', `There is no ${what}.`);
}

function toFault(error: unknown): Fault {
  if (error instanceof Fault) return error;
  if (error instanceof z.ZodError) return new Fault('invalid', z.prettifyError(error));
  return new Fault(error instanceof SyntaxError || error instanceof URIError ? 'invalid' : 'failed', messageOf(error));
}

function bodyOf({ code, message }: Fault) {
  return { code, message };
}
