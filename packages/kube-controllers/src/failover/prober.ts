import { createHmac, timingSafeEqual } from 'node:crypto';
import { type IncomingMessage, get } from 'node:http';
import { connect, isIP } from 'node:net';
import { json } from 'node:stream/consumers';
import { Unavailable, errnoOf, z } from '@hawser/sdk';
import type { ProbeEndpoint } from '@hawser/sdk/engine';

// A probe is a TCP handshake. The node's kernel answers that, however busy or stuck its processes are.

/** A node is probed on each of these ports, at each of its addresses. */
export interface ProbeTarget {
  readonly addresses: readonly string[];
  readonly ports: readonly number[];
}

/** Best first. A refusal comes from a live node with nothing on that port, or else from a firewall. */
const REPLIES = ['connected', 'refused', 'silent'] as const;

export type Reply = (typeof REPLIES)[number];

/** The agent of a node that probes for the controller. */
export interface Witness extends ProbeEndpoint {
  readonly addresses: readonly string[];
}

/** Reaches nodes without the API server. */
export interface Prober {
  /** The best reply within `PROBE_MS`. It never throws. */
  probe(target: ProbeTarget): Promise<Reply>;
  /** The replies that the witness gets, in the order of `targets`. */
  ask(witness: Witness, targets: readonly ProbeTarget[], signal: AbortSignal): Promise<Reply[]>;
}

/** Less than the second after which Linux repeats a SYN, so that new probes find a link sooner after it is back. */
export const PROBE_MS = 700;

const targetsSchema = z.array(
  z.object({ addresses: z.array(z.string().refine(isIP)), ports: z.array(z.int().min(1).max(65_535)) }),
);

export const tcpProber: Prober = {
  async probe({ addresses, ports }) {
    const attempts = addresses.flatMap((host) => ports.map((port) => handshake(host, port)));
    // One connection is enough, and need not wait for a port that is firewalled.
    const connected = new Promise<Reply[]>((resolve) => {
      for (const attempt of attempts) void attempt.then((reply) => reply === 'connected' && resolve([reply]));
    });
    const replies = await Promise.race([connected, Promise.all(attempts)]);
    return REPLIES.find((reply) => replies.includes(reply)) ?? 'silent';
  },

  ask({ addresses, port, key }, targets, signal) {
    const text = JSON.stringify(targets);
    const path = `/probe?${new URLSearchParams({ targets: text, signature: sign(key, text) }).toString()}`;
    const askAt = async (host: string): Promise<Reply[]> => {
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        get({ host, port, path, signal, agent: false }, resolve).on('error', reject);
      });
      if (response.statusCode !== 200) {
        response.destroy();
        throw new Unavailable(`The agent at ${host} answered with status ${response.statusCode}.`);
      }
      return z
        .array(z.enum(REPLIES))
        .length(targets.length)
        .parse(await json(response));
    };
    return Promise.any(addresses.map(askAt));
  },
};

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
