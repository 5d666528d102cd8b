// npm run bench [-- NAME...] [--json]. Each NAME.bench.ts exports a function that measures something beside its
// baseline, and returns the figures.
import { readdirSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { stringify } from 'yaml';

const { values, positionals } = parseArgs({ options: { json: { type: 'boolean' } }, allowPositionals: true });
const known = readdirSync(import.meta.dirname).flatMap((file) => /^(.+)\.bench\.ts$/.exec(file)?.[1] ?? []);
const unknown = positionals.find((name) => !known.includes(name));
if (unknown) {
  console.error(`There is no benchmark "${unknown}". Choose from: ${known.join(', ')}.`);
  process.exit(2);
}

for (const name of positionals.length > 0 ? positionals : known) {
  const figures = { benchmark: name, ...(await (await import(`./${name}.bench.ts`)).default()) };
  console.log(values.json ? JSON.stringify(figures) : stringify(figures));
}
