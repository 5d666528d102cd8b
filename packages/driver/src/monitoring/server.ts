import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { Unavailable, messageOf } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import type { Component } from '../component.js';
import { createProbeServer } from '../internal/index.js';
import { parseAddress } from './address.js';
import type { ClusterChecks } from './cluster-checks.js';
import { createRegistry } from './metrics.js';
import { Readiness } from './readiness.js';

type Page = readonly [status: number, body: string, type?: string];

/**
 * Serves `/metrics`, `/livez`, `/readyz` and, with a key, failover's `/probe`. Start it last, because an answer means that
 * all else has started.
 */
export async function serveMonitoring(
  engine: Engine,
  address: string,
  cluster: ClusterChecks = {},
  probeKey?: string,
): Promise<Component & { readonly port: number }> {
  const where = parseAddress(address);
  const stopping = new AbortController();
  const readiness = new Readiness(engine, cluster);
  const registry = createRegistry(engine, () => readiness.storeIsUp(), cluster, stopping.signal);

  const pageAt = async (url = ''): Promise<Page> => {
    const [path, query] = url.split('?');
    if (path === '/probe' && probeKey !== undefined) return witnessPage(probeKey, new URLSearchParams(query));
    switch (path) {
      case '/metrics':
        return [200, await registry.metrics(), registry.contentType];
      // A restart fixes neither the store, the storage nor the data disk, and a node must go on unmounting without them.
      case '/livez':
        return [200, textOf(readiness.processProblems())];
      case '/readyz': {
        const problems = await readiness.problems();
        return [problems.length > 0 ? 503 : 200, textOf(problems)];
      }
      default:
        return [404, 'There are /metrics, /livez and /readyz.\n'];
    }
  };
  const server = createProbeServer((request, response) => {
    void pageAt(request.url)
      .catch((error: unknown): Page => [500, `${messageOf(error)}\n`])
      .then(([status, body, type = 'text/plain']) => response.writeHead(status, { 'Content-Type': type }).end(body));
  });

  try {
    await once(server.listen(where), 'listening');
  } catch (cause) {
    stopping.abort();
    throw new Unavailable(`Metrics cannot be served (${messageOf(cause)}). Choose another --metrics-address.`, {
      cause,
    });
  }
  server.on('error', (error) => engine.log.error('The metrics server failed.', { error: messageOf(error) }));
  const { port } = server.address() as AddressInfo;
  engine.log.info('Serving metrics.', { port });
  return {
    port,
    async stop() {
      stopping.abort();
      const closed = once(server.close(), 'close');
      server.closeAllConnections();
      await closed;
    },
  };
}

async function witnessPage(key: string, query: URLSearchParams): Promise<Page> {
  const { answerAsWitness } = await import('@hawser/kube-controllers/internal');
  const replies = await answerAsWitness(key, query);
  return replies ? [200, JSON.stringify(replies), 'application/json'] : [403, 'The signature is wrong.\n'];
}

function textOf(problems: readonly string[]): string {
  return `${problems.join('\n') || 'ok'}\n`;
}
