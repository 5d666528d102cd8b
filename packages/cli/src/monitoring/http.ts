import { type RequestListener, type Server, createServer } from 'node:http';

const SILENCE_MS = 10_000;

/** A server for probes and scrapes, which drops a client that connects and then sends no request. */
export function createProbeServer(listener: RequestListener): Server {
  return createServer((request, response) => {
    // The client is rightly silent while it waits. Afterwards Node's limit for a kept connection applies.
    request.socket.setTimeout(0);
    listener(request, response);
  }).setTimeout(SILENCE_MS);
}
