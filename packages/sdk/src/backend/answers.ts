import { isDate, isPromise } from 'node:util/types';
import { z } from 'zod';
import type { BackendTraits } from '../contracts/traits.js';
import { HawserError, messageOf, toHawserError } from '../errors.js';

// Back ends may be plain JavaScript, and pass on whatever their storage system said. An answer that is not what the
// contract promises is an error: it is never stored, and never acted on.

type Answers = Readonly<Record<string, Readonly<Record<string, z.ZodType>>>>;

/** Built at the first call, which keeps it out of start-up. */
const answers = new Map<BackendTraits | undefined, Answers>();

/** By part, what each method returns, resolves to, or yields. With traits, before the engine has completed the part. */
function buildAnswers(declared: BackendTraits | undefined): Answers {
  const text = z.string().min(1);
  const path = z.string().startsWith('/');
  const bytes = z.number().nonnegative();
  const strings = z.record(z.string(), z.string());
  const kind = z.enum(['block', 'filesystem']);
  const traits = { kind, shared: z.boolean().nullish(), pool: z.string().nullish() };
  const ownership = declared?.labels === 'store' ? { name: z.string() } : { labels: strings };

  const volume = z.object({
    ...traits,
    ...ownership,
    ref: text,
    id: declared ? text.optional() : text,
    size: bytes,
    attributes: strings.nullish(),
    topology: strings.nullish(),
    empty: z.boolean().nullish(),
    problem: z.string().nullish(),
  });

  const snapshot = z.object({
    ...ownership,
    ...(declared?.snapshotsGoWithVolume && { volume: text }),
    ref: text,
    kind,
    size: bytes,
    createdAt: z.unknown().refine((date) => isDate(date) && !Number.isNaN(date.getTime()), 'expected a date'),
  });

  const pool = z.object({
    name: text,
    size: bytes,
    // A quota that was lowered leaves less than nothing.
    free: z.number(),
    health: z.enum(['healthy', 'degraded', 'failed']),
    topology: strings.nullish(),
  });

  return {
    volumes: {
      plan: z.object({
        ...traits,
        pods: z.enum(['one', 'many']).nullish(),
        mkfsOptions: z.array(z.string()).nullish(),
      }),
      create: volume,
      get: volume.nullish(),
      list: volume,
      listNamed: volume,
      attach: z.discriminatedUnion('kind', [
        z.object({ kind: z.literal('block'), device: path }),
        z.object({ kind: z.literal('filesystem'), type: text, from: text, options: z.array(z.string()).nullish() }),
        z.object({ kind: z.literal('directory'), path }),
        // Each connector checks the rest.
        ...[...new Set(declared?.connectors)].map((connector) => z.object({ kind: z.literal(connector) })),
      ]),
      check: z.object({ state: z.enum(['stuck', 'dead']), problem: text }).optional(),
    },
    inventory: {
      describe: z.object({ pools: z.array(pool), topology: strings.nullish() }),
      locateNode: z.object({ id: text.optional(), topology: strings.optional() }),
    },
    fencer: { identify: text },
    snapshots: { createSnapshot: snapshot, getSnapshot: snapshot.nullish(), listSnapshots: snapshot, restore: volume },
    cloning: { clone: volume },
    expansion: { expand: bytes },
    statics: { resolve: z.string().optional() },
    takeover: {
      findForeign: z
        .object({ ref: text, name: text, encryption: z.object({ provider: text.optional() }).optional() })
        .optional(),
      isForeignUnused: z.boolean(),
    },
    classes: { parametersOf: strings, isEncrypted: z.boolean() },
    rollback: { rollBack: z.boolean() },
    replication: { lastMark: text.optional() },
    capacity: { available: bytes },
    grants: { grant: strings.nullish() },
  };
}

/**
 * A part of a back end, whose methods throw where they would give an answer that breaks the contract, and name
 * themselves when they fail in a way that their author did not foresee.
 */
export function withCheckedAnswers<T extends object>(
  instance: T,
  part: string,
  backend: string,
  traits?: BackendTraits,
): T {
  const schemaOf = (method: string): z.ZodType | undefined => {
    // `Lifecycle` gives no answers, and is called during start-up.
    if (part === 'lifecycle') return undefined;
    if (!answers.has(traits)) answers.set(traits, buildAnswers(traits));
    return answers.get(traits)?.[part]?.[method];
  };
  // A proxy must give a frozen target's own members unchanged, so the target is an empty object.
  return new Proxy({} as T, {
    getPrototypeOf: () => instance,
    has: (_target, name) => name in instance,
    get(_target, name): unknown {
      const member: unknown = Reflect.get(instance, name);
      if (typeof member !== 'function' || typeof name !== 'string') return member;
      const [schema, method] = [schemaOf(name), `The ${backend} back end's ${name}()`];
      const check = (answer: unknown): unknown => {
        const [issue] = schema?.safeParse(answer).error?.issues ?? [];
        if (!issue) return answer;
        const kind: unknown = Reflect.get(Object(answer), 'kind');
        if (name === 'attach' && issue.path[0] === 'kind' && (kind === 'iscsi' || kind === 'nvme' || kind === 'disk'))
          throw new HawserError(
            'Internal',
            `${method} gave an answer that is wrong at "kind": its "connectors" lack ${kind}.`,
          );
        const where = issue.path.length > 0 ? ` at "${issue.path.join('.')}"` : '';
        throw new HawserError('Internal', `${method} gave an answer that is wrong${where}: ${issue.message}.`);
      };
      const fail = (cause: unknown): never => {
        if (cause instanceof HawserError || toHawserError(cause).code !== 'Internal') throw cause;
        throw new HawserError('Internal', `${method} failed: ${explain(cause)}`, { cause });
      };
      return (...args: unknown[]): unknown => {
        try {
          const answer: unknown = Reflect.apply(member, instance, args);
          if (name === 'plan') return check(answer);
          if (['list', 'listNamed', 'listSnapshots'].includes(name)) return checkEach(answer, check, fail);
          return schema || isPromise(answer) ? Promise.resolve(answer).then(check, fail) : answer;
        } catch (error) {
          return fail(error);
        }
      };
    },
  });
}

async function* checkEach(
  items: unknown,
  check: (item: unknown) => unknown,
  fail: (error: unknown) => never,
): AsyncIterable<unknown> {
  try {
    if (isPromise(items)) {
      await items;
      throw new TypeError('It returned a promise, and must yield each item. Write it with `async *`.');
    }
    // Anything else that cannot be iterated throws here.
    for await (const item of items as AsyncIterable<unknown>) yield check(item);
  } catch (error) {
    fail(error);
  }
}

/** A back end that parses its server's replies throws a `ZodError`, whose own message is pages of JSON. */
function explain(thrown: unknown): string {
  const [issue] = thrown instanceof z.ZodError ? thrown.issues : [];
  return issue ? `a value is wrong at "${issue.path.join('.')}": ${issue.message}.` : messageOf(thrown);
}
