import { importYamlFile } from '@hawser/driver/internal';
import { type Schema, parseSettings, z } from '@hawser/sdk';
import { loadBackend } from '@hawser/sdk/engine';
import type { Command, Option } from 'commander';
import { overlay } from './backend-settings.js';
import type { Settings } from './settings.js';

/** The options whose value has commas on a command line, and may be a list in a file. */
const LISTS = ['take-over', 'front-ends'];

/** Gives the command's options the values in a YAML or JSON file, where neither a flag nor a variable gave one. */
export async function applyConfigFile(command: Command, path: string): Promise<void> {
  const file = await (await importYamlFile()).YamlFile.read(path, 'config file', '--config');
  const sets = file.pairs.filter(({ key }) => normalizeKey(String(key)) === 'set');
  const top = file.sectionOf(file.pairs.filter((pair) => !sets.includes(pair)));
  const set = file.sectionOf(sets.flatMap(({ value }) => file.pairsOf(value, 'The key "set"')));
  const parse = <T>(schema: Schema<T>, { values, lines }: typeof top, noun: string, alsoKnown?: string[]): T => {
    try {
      return parseSettings(schema, values, noun, alsoKnown);
    } catch (error) {
      throw file.locate(error, lines);
    }
  };

  const options = command.options.filter((option) => !['config', 'set'].includes(option.name()));
  const keyOf = (option: Option): string =>
    Object.keys(top.values).find((key) => normalizeKey(key) === normalizeKey(option.name())) ?? option.attributeName();
  const schema = z.object(Object.fromEntries(options.map((option) => [keyOf(option), schemaOf(option).optional()])));
  const values = parse(schema, top, 'key', ['set']);
  for (const option of options) {
    const [name, value] = [option.attributeName(), values[keyOf(option)]];
    const isUnset = [undefined, 'default'].includes(command.getOptionValueSource(name));
    if (value !== undefined && isUnset) command.setOptionValueWithSource(name, value, 'config');
  }

  const { backend: specifier, set: given = {} } = command.opts<Settings>();
  const merged = overlay(set.values, given);
  // The engine checks these too, but knows no line numbers.
  const { name, config = z.object({}) } = await loadBackend(specifier, import.meta.url);
  const lines = new Map([...set.lines].filter(([key]) => !(key in given)));
  parse(config, { values: merged, lines }, `${name} setting`);
  command.setOptionValueWithSource('set', merged, 'config');
}

function schemaOf(option: Option): z.ZodType {
  if (option.isBoolean()) return z.boolean();
  const text = z.string().trim().min(1, 'it is empty');
  if (option.argChoices) return text.toLowerCase().pipe(z.enum(option.argChoices));
  const parsed = text.transform((value): unknown =>
    option.parseArg ? option.parseArg<unknown>(value, undefined) : value,
  );
  if (!LISTS.includes(option.name())) return parsed;
  return z.preprocess((value) => (Array.isArray(value) ? value.join() || undefined : value), parsed.optional());
}

/** `dataDir`, `data-dir` and `DATA_DIR` are one key. */
function normalizeKey(key: string): string {
  return key.toLowerCase().replace(/[-_]/g, '');
}
