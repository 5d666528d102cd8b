import type { Option } from 'commander';
import { envOption } from './options.js';

export type Format = 'table' | 'json' | 'yaml';

type Cell = string | number | undefined;

export function outputOption(): Option {
  return envOption('-o, --output <format>', 'how to print').choices(['table', 'json', 'yaml']).default('table');
}

/** Prints `value` for a script, or else the paragraphs that `forPeople` gives. */
export async function print(format: Format, value: unknown, forPeople: () => string | string[]): Promise<void> {
  if (format === 'yaml') process.stdout.write((await import('yaml')).default.stringify(value));
  else if (format === 'json') process.stdout.write(`${JSON.stringify(value, null, 2)}\n`);
  else process.stdout.write(`${[forPeople()].flat().filter(Boolean).join('\n\n')}\n`);
}

/** Rows under a heading, or nothing if there are no rows. */
export function table(heading: readonly string[], rows: readonly (readonly Cell[])[]): string {
  return rows.length === 0 ? '' : align([heading, ...rows]);
}

/** A `Name: value` line for each field that has a value. */
export function fields(values: Readonly<Record<string, Cell>>): string {
  return align(Object.entries(values).flatMap(([name, value]) => (value ? [[`${name}:`, value]] : [])));
}

export function pairs(map: Readonly<Record<string, string>>): string {
  return Object.entries(map)
    .map(([key, value]) => `${key}=${value}`)
    .join(', ');
}

export function byName<T extends { readonly name: string }>(items: readonly T[]): T[] {
  return items.toSorted((a, b) => (a.name < b.name ? -1 : 1));
}

/** Names come from a cluster's users, and must not be able to send control codes to an administrator's terminal. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, (character) => `\\x${character.charCodeAt(0).toString(16).padStart(2, '0')}`);
}

function align(rows: readonly (readonly Cell[])[]): string {
  const texts = rows.map((row) => row.map((cell) => printable(String(cell ?? '')) || '-'));
  const widths = texts.reduce<number[]>(
    (most, row) => row.map(({ length }, at) => Math.max(length, most[at] ?? 0)),
    [],
  );
  return texts
    .map((row) =>
      row
        .map((text, at) => text.padEnd(widths[at] ?? 0))
        .join('  ')
        .trimEnd(),
    )
    .join('\n');
}
