// Node's `fetch` takes no CA of its own, so this uses `node:https`.
import { type IncomingMessage, request as httpRequest } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { Unavailable, messageOf } from '@hawser/sdk';
import { withTimeout } from '@hawser/sdk/util';
import { readCertificates } from './files.js';
import type { Settings } from './settings.js';

const ANSWER_MS = 20_000;
const LARGEST_ANSWER = 1 << 20;

export interface Request {
  readonly method: 'GET' | 'POST' | 'DELETE';
  /** Below `/v1/`. */
  readonly path: string;
  readonly body?: object;
}

export interface Answer {
  /** Names the request and the server, for an error. */
  readonly request: string;
  readonly status: number;
  /** `undefined` unless it is JSON. It may hold secrets. */
  readonly body: unknown;
}

/** Sends a request once, on a connection of its own. It follows no redirect, which would pass the token on. */
export async function send(
  settings: Settings,
  { method, path, body }: Request,
  { token, namespace }: { token?: string; namespace: string },
  parent: AbortSignal | undefined,
): Promise<Answer> {
  const { vaultAddress, vaultCAFile, vaultCAVerify, vaultTLSServerName } = settings;
  const url = new URL(`${vaultAddress.replace(/\/+$/, '')}/v1/${path.split('/').map(encodeURIComponent).join('/')}`);
  const request = `${method} ${url.href}`;
  const options = {
    method,
    agent: false,
    headers: {
      // Vault Agent and Vault Proxy can be set to require it.
      'X-Vault-Request': 'true',
      ...(token && { 'X-Vault-Token': token }),
      ...(namespace && { 'X-Vault-Namespace': namespace }),
      ...(body && { 'Content-Type': 'application/json' }),
    },
    ca: vaultCAFile && (await readCertificates(vaultCAFile)),
    rejectUnauthorized: vaultCAVerify,
    ...(vaultTLSServerName && { servername: vaultTLSServerName }),
  };
  return withTimeout(ANSWER_MS, parent, async (signal) => {
    try {
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        (url.protocol === 'https:' ? httpsRequest : httpRequest)(url, { ...options, signal }, resolve)
          .on('error', reject)
          .end(body && JSON.stringify(body));
      });
      return { request, status: response.statusCode ?? 0, body: await readJson(response) };
    } catch (cause) {
      parent?.throwIfAborted();
      throw new Unavailable(`Vault did not answer ${request}: ${reasonOf(signal.reason ?? cause)}`, { cause });
    }
  });
}

async function readJson(response: AsyncIterable<Buffer>): Promise<unknown> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of response) {
    size += chunk.length;
    if (size > LARGEST_ANSWER) return undefined;
    chunks.push(chunk);
  }
  try {
    return JSON.parse(Buffer.concat(chunks).toString());
  } catch {
    // The parser's message would quote the text.
    return undefined;
  }
}

/** If each address of a host fails, Node's error has no message of its own. */
function reasonOf(error: unknown): string {
  const reason = error instanceof AggregateError ? error.errors.map(messageOf).join(', ') : messageOf(error);
  const remedy = /certificate/i.test(reason) ? ' Check vaultCAFile and vaultTLSServerName.' : '';
  return `${reason.trim().replace(/\.$/, '')}.${remedy}`;
}
