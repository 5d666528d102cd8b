import { Unavailable, z } from '@hawser/sdk';
import { reasonOf } from '../native/replies.js';
import { readIfPresent } from '../read-if-present.js';

/** An entry that cannot be used, and why, as a sentence. */
export interface BadEntry {
  readonly entry: unknown;
  readonly problem: string;
}

/** Go writes an empty list as `null`. */
const listSchema = z.array(z.unknown()).nullable();

/** A JSON list in a file that may change, be empty or be missing. One bad entry does not spoil the others. */
export class JsonListFile<T> {
  private last = { text: '', good: new Array<T>(), bad: new Array<BadEntry>() };

  constructor(
    private readonly path: string | undefined,
    private readonly schema: z.ZodType<T>,
  ) {}

  read(): { readonly good: readonly T[]; readonly bad: readonly BadEntry[] } {
    const text = readIfPresent(this.path);
    if (text === this.last.text) return this.last;
    const next: typeof this.last = { text, good: [], bad: [] };
    for (const [index, entry] of this.entriesIn(text).entries()) {
      const parsed = this.schema.safeParse(entry);
      if (parsed.success) next.good.push(parsed.data);
      else next.bad.push({ entry, problem: this.problemWith(`Entry ${index + 1} of `, parsed.error) });
    }
    return (this.last = next);
  }

  private entriesIn(text: string): unknown[] {
    try {
      return text === '' ? [] : (listSchema.parse(JSON.parse(text)) ?? []);
    } catch (cause) {
      throw new Unavailable(this.problemWith('', cause), { cause });
    }
  }

  private problemWith(part: string, cause: unknown): string {
    return `${part}${String(this.path)} cannot be understood (${reasonOf(cause)}). Correct it.`;
  }
}
