import { createHmac, timingSafeEqual } from 'node:crypto';
import { type IncomingMessage, get } from 'node:http';
import { connect, isIP } from 'node:net';
import { json } from 'node:stream/consumers';
import { Unavailable, errnoOf, z } from '@hawser/sdk';
import type { ProbeEndpoint } from '@hawser/sdk/engine';

// A probe is a TCP handshake. The node's kernel answers that, however busy or stuck its processes are.

/** Where a node is probed. */
export interface ProbeTarget {
  readonly address: string;
  readonly agentPort?: number;
  readonly kubeletPort?: number;
}

/**
 * `connected` is on either port. `refused` is on the agent's alone: it comes from a live node whose agent is down, or else
 * from a firewall, and only that port is known to be open or not.
 */
const REPLIES = ['connected', 'refused', 'silent'] as const;

export type Reply = (typeof REPLIES)[number];

/** The agent of a node that probes for the controller. */
export interface Witness extends ProbeEndpoint {
  readonly address: string;
}

/** Reaches nodes without the API server. */
export interface Prober {
  /** Resolves within `PROBE_MS`, and never throws. */
  probe(target: ProbeTarget): Promise<Reply>;
  /** The replies that the witness gets, in the order of `targets`. */
  ask(witness: Witness, targets: readonly ProbeTarget[], signal: AbortSignal): Promise<Reply[]>;
}

/** Less than the second after which Linux repeats a SYN, so that new probes find a link sooner after it is back. */
export const PROBE_MS = 700;

const portSchema = z.int().min(1).max(65_535).optional();
const targetsSchema = z.array(
  z.object({ address: z.string().refine(isIP), agentPort: portSchema, kubeletPort: portSchema }),
);

export const tcpProber: Prober = {
  probe({ address, agentPort, kubeletPort }) {
    const attempts = [agentPort, kubeletPort].map(async (port) => (port ? handshake(address, port) : 'silent'));
    return new Promise((resolve) => {
      // One connection is enough, and need not wait for a port that is firewalled.
      for (const attempt of attempts) void attempt.then((reply) => reply === 'connected' && resolve(reply));
      void Promise.all(attempts).then(([agent = 'silent']) => resolve(agent));
    });
  },

  async ask({ address, port, key }, targets, signal) {
    const text = JSON.stringify(targets);
    const path = `/probe?${new URLSearchParams({ targets: text, signature: sign(key, text) }).toString()}`;
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      get({ host: address, port, path, signal, agent: false }, resolve).on('error', reject);
    });
    if (response.statusCode !== 200) {
      response.destroy();
      throw new Unavailable(`The agent at ${address} answered with status ${response.statusCode}.`);
    }
    return z
      .array(z.enum(REPLIES))
      .length(targets.length)
      .parse(await json(response));
  },
};

export function agentOf({ address, port }: Witness): ProbeTarget {
  return { address, agentPort: port };
}

/**
 * The witness's half of `ask`. Returns `undefined` unless the query is signed with this agent's key, so that nobody
 * without access to the store can scan ports from a node.
 */
export async function answerAsWitness(key: string, query: URLSearchParams): Promise<Reply[] | undefined> {
  const text = query.get('targets') ?? '';
  const [given, expected] = [Buffer.from(query.get('signature') ?? ''), Buffer.from(sign(key, text))];
  if (given.length !== expected.length || !timingSafeEqual(given, expected)) return undefined;
  return Promise.all(targetsSchema.parse(JSON.parse(text)).map((target) => tcpProber.probe(target)));
}

function sign(key: string, text: string): string {
  return createHmac('sha256', key).update(text).digest('base64url');
}

function handshake(host: string, port: number): Promise<Reply> {
  return new Promise((resolve) => {
    const end = (reply: Reply): void => {
      socket.destroy();
      resolve(reply);
    };
    const socket = connect({ host, port, timeout: PROBE_MS })
      .on('connect', () => end('connected'))
      .on('error', (error) => end(errnoOf(error) === 'ECONNREFUSED' ? 'refused' : 'silent'))
      // If this process was held up, its timers run before it reads the answer that has come meanwhile.
      .on('timeout', () => setImmediate(end, 'silent'));
  });
}
