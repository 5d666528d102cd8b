import { type RequestListener, type Server, createServer } from 'node:http';

const IDLE_MS = 10_000;

/** A server for probes and scrapes, which drops a client that connects and then sends no request. */
export function createProbeServer(listener: RequestListener): Server {
  return createServer((request, response) => {
    // A client sends nothing while it waits for the answer. After the answer, Node's keep-alive timeout applies.
    request.socket.setTimeout(0);
    listener(request, response);
  }).setTimeout(IDLE_MS);
}
