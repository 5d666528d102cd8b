import { readFile } from 'node:fs/promises';
import { CONFIG, type Call, type ErrorCode, HawserError, inject, toHawserError, z } from '@hawser/sdk';
import { fetchWithRetry, poll } from '@hawser/sdk/util';

export type Config = z.infer<typeof config>;
export const config = z.object({
  url: z.url(),
  zone: z.string().default('a'),
  tokenFile: z.string().default('/etc/hawser/secret/token'), // Only controllers have this file,
  chapFile: z.string().default('/etc/hawser/secret/chap'), // and only nodes this one.
  chapUser: z.string().default('hawser'),
});

/** Read at each use, so that a changed Secret needs no restart. */
export const readSecret = async (file: string) => (await readFile(file, 'utf8')).trim();

/** By the appliance's own code, never by the status: a proxy's 404 does not mean that a volume is gone. */
const ERRORS: Record<string, ErrorCode> = {
  missing: 'NotFound',
  taken: 'AlreadyExists',
  busy: 'InUse',
  limit: 'NoSpace',
  invalid: 'InvalidArgument',
  unauthorized: 'PermissionDenied',
};
const failure = z.object({ error: z.object({ code: z.string(), message: z.string() }) });
const job = z.object({ id: z.string(), done: z.boolean() });

/** Escapes each value, since a user can make up a ref. */
export const path = (text: TemplateStringsArray, ...values: string[]) =>
  String.raw(text, ...values.map(encodeURIComponent));

/** For `catch`: one kind of error is an answer, and any other stays an error. */
export const ignore = (code: ErrorCode) => (error: unknown) =>
  toHawserError(error).code === code ? undefined : Promise.reject(error);

/** The appliance's REST API. `fetchWithRetry` waits when it is busy. */
export class Api {
  constructor(@inject(CONFIG) private readonly config: Config) {}

  async read<T>(where: string, schema: z.ZodType<T>, call: Call, init: RequestInit = {}): Promise<T> {
    const headers = { authorization: `Bearer ${await readSecret(this.config.tokenFile)}` };
    const response = await fetchWithRetry(new URL(where, this.config.url), { ...init, headers }, call);
    const answer = await response.json().catch(() => undefined);
    const error = failure.safeParse(answer).data?.error;
    if (error) throw new HawserError(ERRORS[error.code] ?? 'Internal', `The appliance says: ${error.message}`);
    if (!response.ok) throw new HawserError('Unavailable', `${response.url} gave ${response.status}. Check "url".`);
    return schema.parse(answer);
  }

  async *list<T>(first: string, schema: z.ZodType<T>, call: Call): AsyncIterable<T> {
    const page = await this.read(first, z.object({ items: z.array(schema), next: z.string().nullable() }), call);
    yield* page.items;
    if (page.next !== null) yield* this.list(page.next, schema, call);
  }

  /** Every change is a job, and counts only once that is done. */
  async change(method: string, where: string, body: object, call: Call): Promise<void> {
    const { id } = await this.read(where, job, call, { method, body: JSON.stringify(body) });
    await poll(async () => (await this.read(path`/jobs/${id}`, job, call)).done || undefined, call.signal);
  }

  /** Names are unique, so a retry makes no second object, even while the first attempt's job still runs. */
  async ensure<T>(where: string, body: { name: string; [more: string]: unknown }, schema: z.ZodType<T>, call: Call) {
    await this.change('POST', where, body, call).catch(ignore('AlreadyExists'));
    return this.read(where + path`/by-name/${body.name}`, schema, call);
  }
}
