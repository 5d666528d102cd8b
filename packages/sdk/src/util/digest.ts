import { hash } from 'node:crypto';

/** The first `length` hex digits of a text's SHA-256. Stored names and labels depend on it. */
export function digest(text: string, length: number): string {
  return hash('sha256', text).slice(0, length);
}

/** JSON with the keys in order, so that equal values give equal text. */
export function canonicalJson(value: unknown): string {
  return JSON.stringify(value, (_key, part: unknown) =>
    typeof part === 'object' && part !== null && !Array.isArray(part)
      ? Object.fromEntries(Object.entries(part).sort(([a], [b]) => (a < b ? -1 : 1)))
      : part,
  );
}
