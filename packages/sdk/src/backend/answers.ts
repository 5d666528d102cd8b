import { isDate } from 'node:util/types';
import { z } from 'zod';
import { HawserError } from '../errors.js';

// Back ends may be plain JavaScript, and pass on whatever their storage system said. An answer that is not what the
// contract promises is an error: it is never stored, and never acted on.

type Answers = Readonly<Record<string, Readonly<Record<string, z.ZodType>>>>;

/** Built at the first call, which keeps it out of start-up. */
let answers: Answers | undefined;

/** By part, what each method returns, resolves to, or yields. */
function buildAnswers(): Answers {
  const text = z.string().min(1);
  const path = z.string().startsWith('/');
  const bytes = z.number().nonnegative();
  const strings = z.record(z.string(), z.string());
  const kind = z.enum(['block', 'filesystem']);
  const traits = { kind, shared: z.boolean().nullish(), pool: z.string().nullish() };

  const volume = z.object({
    ...traits,
    ref: text,
    id: text,
    size: bytes,
    labels: strings,
    attributes: strings.nullish(),
    topology: strings.nullish(),
    problem: z.string().nullish(),
  });

  const snapshot = z.object({
    ref: text,
    kind,
    size: bytes,
    createdAt: z.unknown().refine((date) => isDate(date) && !Number.isNaN(date.getTime()), 'expected a date'),
    labels: strings,
  });

  const pool = z.object({
    name: text,
    size: bytes,
    // A quota that was lowered leaves less than nothing.
    free: z.number(),
    health: z.enum(['healthy', 'degraded', 'failed']),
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
      attach: z.discriminatedUnion('kind', [
        z.object({ kind: z.literal('block'), device: path }),
        z.object({ kind: z.literal('filesystem'), type: text, from: text, options: z.array(z.string()).nullish() }),
        z.object({ kind: z.literal('directory'), path }),
      ]),
      check: z.object({ state: z.enum(['stuck', 'dead']), problem: text }).optional(),
    },
    inventory: { describe: z.object({ pools: z.array(pool), topology: strings.nullish() }) },
    fencer: { identify: text },
    snapshots: { createSnapshot: snapshot, getSnapshot: snapshot.nullish(), listSnapshots: snapshot, restore: volume },
    cloning: { clone: volume },
    expansion: { expand: bytes },
    statics: { resolve: z.string().optional() },
    capacity: { available: bytes },
    grants: { grant: strings.nullish() },
  };
}

/** A part of a back end, whose methods throw where they would give an answer that breaks the contract. */
export function withCheckedAnswers<T extends object>(instance: T, part: string, backend: string): T {
  // A proxy must give a frozen target's own members unchanged, so the target is an empty object that inherits them.
  return new Proxy(Object.create(instance) as T, {
    get(_target, name): unknown {
      const member: unknown = Reflect.get(instance, name);
      if (typeof member !== 'function') return member;
      // `Lifecycle` gives no answers, and is called during start-up.
      const schema =
        typeof name === 'string' && part !== 'lifecycle' ? (answers ??= buildAnswers())[part]?.[name] : undefined;
      const check = (answer: unknown): unknown => {
        const [issue] = schema?.safeParse(answer).error?.issues ?? [];
        if (!issue) return answer;
        const where = issue.path.length > 0 ? ` at "${issue.path.join('.')}"` : '';
        throw new HawserError(
          'Internal',
          `The ${backend} back end's ${String(name)}() gave an answer that is wrong${where}: ${issue.message}.`,
        );
      };
      return (...args: unknown[]): unknown => {
        const answer: unknown = Reflect.apply(member, instance, args);
        if (!schema) return answer;
        if (name === 'plan') return check(answer);
        return name === 'list' || name === 'listSnapshots'
          ? checkEach(answer, check)
          : Promise.resolve(answer).then(check);
      };
    },
  });
}

async function* checkEach(items: unknown, check: (item: unknown) => unknown): AsyncIterable<unknown> {
  // Anything that cannot be iterated throws here.
  for await (const item of items as AsyncIterable<unknown>) yield check(item);
}
