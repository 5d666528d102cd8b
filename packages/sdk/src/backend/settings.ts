import { closest } from 'fastest-levenshtein';
import { z } from 'zod';
import { InvalidArgument, messageOf } from '../errors.js';

/** A `z.object({ … })` that gives a `T`. */
export type Schema<T> = z.ZodType<T> & { readonly shape: z.ZodRawShape };

/** A setting is unknown, missing or wrong. */
export class InvalidSetting extends InvalidArgument {
  constructor(
    /** As the user wrote it, or as the schema does if it is missing. */
    readonly key: string,
    message: string,
  ) {
    super(message);
  }
}

const BOOLEANS = new Map([
  ...['true', 'yes', 'on'].map((word) => [word, true] as const),
  ...['false', 'no', 'off'].map((word) => [word, false] as const),
]);

/**
 * Checks settings as people write them. Keys match in any letter case, and an unknown one is refused with the nearest
 * known one named. Text becomes the number or boolean that the schema wants (`yes`, `off`, `"3"`), and the other way
 * round. `noun` is what an error calls a setting; `alsoKnown` are keys that were read elsewhere.
 */
export function parseSettings<T>(
  schema: Schema<T>,
  given: Readonly<Record<string, unknown>>,
  noun: string,
  alsoKnown: readonly string[] = [],
): T {
  const fields = new Map(Object.entries(schema.shape).map(([name, field]) => [name.toLowerCase(), { name, field }]));
  const values: Record<string, unknown> = {};
  const spelling = new Map<string, string>();

  for (const [key, value] of Object.entries(given)) {
    const known = fields.get(key.toLowerCase());
    if (!known) throw unknownSetting(key, noun, [...Object.keys(schema.shape), ...alsoKnown]);
    const earlier = spelling.get(known.name);
    if (earlier)
      throw new InvalidSetting(key, `The ${noun} "${key}" is given twice, once as "${earlier}". Remove one.`);
    spelling.set(known.name, key);
    try {
      values[known.name] = readings(value).find((reading) => z.safeParse(known.field, reading).success) ?? value;
    } catch (error) {
      throw wrongSetting(key, noun, messageOf(error));
    }
  }

  // Compiling the schema would cost more at start-up than it ever saves.
  const result = schema.safeParse(values, { jitless: true });
  if (result.success) return result.data;
  const { path = [], message = '' } = result.error.issues[0] ?? {};
  const [name, ...within] = path.map(String);
  if (name === undefined) throw new InvalidArgument(message);
  const key = spelling.get(name);
  if (key === undefined) throw new InvalidSetting(name, `The ${noun} "${name}" is required.`);
  throw wrongSetting(key, noun, within.length > 0 ? `at ${within.join('.')}, ${message}` : message);
}

/** What a value may mean, the most literal reading first. */
function readings(value: unknown): unknown[] {
  if (typeof value === 'number' || typeof value === 'boolean') return [value, String(value)];
  if (typeof value !== 'string') return [value];
  const word = value.trim().toLowerCase();
  const meant = BOOLEANS.get(word) ?? (/^-?\d+(\.\d+)?$/.test(word) ? Number(word) : undefined);
  return meant === undefined ? [value] : [value, meant];
}

function unknownSetting(key: string, noun: string, known: readonly string[]): InvalidSetting {
  const nearest = closest(
    key.toLowerCase(),
    known.map((name) => name.toLowerCase()),
  );
  const name = known.find((candidate) => candidate.toLowerCase() === nearest);
  const hint = name ? `The nearest known one is "${name}".` : 'None is taken here.';
  return new InvalidSetting(key, `The ${noun} "${key}" is unknown. ${hint}`);
}

function wrongSetting(key: string, noun: string, reason: string): InvalidSetting {
  const sentence = reason.replace(/^Invalid (input|option): /, '').replace(/\.?$/, '.');
  return new InvalidSetting(key, `The ${noun} "${key}" is wrong: ${sentence}`);
}
