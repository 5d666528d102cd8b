import { readFile } from 'node:fs/promises';
import { CONFIG, type Call, type ErrorCode, HawserError, Unavailable, inject, messageOf, z } from '@hawser/sdk';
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
const failure = z
  .object({ code: z.string(), message: z.string() })
  .transform(({ code, message }) => new HawserError(ERRORS[code] ?? 'Internal', `The appliance says: ${message}`));
const job = z.object({ id: z.string(), done: z.boolean(), error: failure.optional() });

/** Escapes each value, since a user can make up a ref. */
export const path = (text: TemplateStringsArray, ...values: string[]) =>
  String.raw(text, ...values.map(encodeURIComponent));

export const ignore = (code: ErrorCode) => (error: unknown) =>
  error instanceof HawserError && error.code === code ? undefined : Promise.reject(error);

/** For failures after a job has started. `PermissionDenied`, for one, would promise that nothing was created. */
const unsure = (cause: unknown) => Promise.reject(new Unavailable(messageOf(cause), { cause }));

export class Api {
  constructor(@inject(CONFIG) private readonly config: Config) {}

  async read<T>(where: string, schema: z.ZodType<T>, call: Call, init: RequestInit = {}): Promise<T> {
    const headers = { authorization: `Bearer ${await readSecret(this.config.tokenFile)}` };
    const response = await fetchWithRetry(new URL(where, this.config.url), { ...init, headers }, call);
    const answer = await response.json().catch(() => undefined);
    if (response.ok) return schema.parse(answer);
    throw failure.safeParse(answer).data ?? new Unavailable(`${response.url} gave ${response.status}. Check "url".`);
  }

  async *list<T>(first: string, schema: z.ZodType<T>, call: Call): AsyncIterable<T> {
    const page = await this.read(first, z.object({ items: z.array(schema), next: z.string().nullable() }), call);
    yield* page.items;
    if (page.next !== null) yield* this.list(page.next, schema, call);
  }

  /** Every change is a job, and counts only once that is done. */
  async change(method: string, where: string, body: object, call: Call): Promise<void> {
    const { id } = await this.read(where, job, call, { method, body: JSON.stringify(body) });
    const ask = () => this.read(path`/jobs/${id}`, job, call).then((now) => (now.done ? now : undefined), unsure);
    const { error } = await poll(ask, call.signal);
    if (error) throw error;
  }

  /** Names are unique, so a retry makes no second object, even while the first attempt's job still runs. */
  async ensure<T>(where: string, body: { name: string; [more: string]: unknown }, schema: z.ZodType<T>, call: Call) {
    await this.change('POST', where, body, call).catch(ignore('AlreadyExists'));
    return this.read(where + path`/by-name/${body.name}`, schema, call).catch(unsure);
  }
}
