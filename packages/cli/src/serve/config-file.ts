import { readFile } from 'node:fs/promises';
import { InvalidArgument, InvalidSetting, messageOf, parseSettings, z } from '@hawser/sdk';
import { loadBackend } from '@hawser/sdk/engine';
import type { Command, Option } from 'commander';
import { type Document, LineCounter, type YAMLMap, isAlias, isMap, isNode, isScalar, parseDocument, visit } from 'yaml';
import { overlay } from './backend-settings.js';
import type { Settings } from './settings.js';

/** One mapping of the file. */
interface Section {
  readonly values: Record<string, unknown>;
  readonly lines: ReadonlyMap<string, number>;
}

/** Gives the command's options the values in a YAML or JSON file, where neither a flag nor a variable gave one. */
export async function applyConfigFile(command: Command, path: string): Promise<void> {
  const { top, set } = parse(path, await readText(path));
  const options = command.options.filter((option) => !['config', 'set'].includes(option.name()));
  const keyOf = (option: Option): string =>
    Object.keys(top.values).find((key) => normalizeKey(key) === normalizeKey(option.name())) ?? option.attributeName();
  const schema = z.object(Object.fromEntries(options.map((option) => [keyOf(option), schemaOf(option).optional()])));
  const values = withLineNumber(path, top, () => parseSettings(schema, top.values, 'key', ['set']));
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
  withLineNumber(path, { values: merged, lines }, () => parseSettings(config, merged, `${name} setting`));
  command.setOptionValueWithSource('set', merged, 'config');
}

async function readText(path: string): Promise<string> {
  const bytes = await readFile(path).catch((cause: unknown) => {
    throw new InvalidArgument(`The config file cannot be read (${messageOf(cause)}). Check --config.`, { cause });
  });
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch (cause) {
    throw new InvalidArgument(`${path} is not UTF-8 text. Save it as UTF-8.`, { cause });
  }
}

function parse(path: string, text: string): { top: Section; set: Section } {
  const counter = new LineCounter();
  // yaml's pretty errors quote the line, which may hold a secret.
  const document = parseDocument(text.replace(/\r\n?/g, '\n'), {
    lineCounter: counter,
    prettyErrors: false,
    uniqueKeys: false,
  });
  const lineOf = (node: unknown): number => counter.linePos(isNode(node) ? (node.range?.[0] ?? 0) : 0).line;
  const [problem] = [...document.errors, ...document.warnings];
  if (problem)
    throw errorAt(path, counter.linePos(problem.pos[0]).line, `This is not valid YAML or JSON: ${problem.message}.`);

  // A file that was cut short must not start a driver on the defaults.
  if (document.contents === null) throw errorAt(path, 1, 'The file is empty. Write {} to take the defaults.');
  visit(document, {
    Alias(_key, alias) {
      if (!alias.resolve(document))
        throw errorAt(path, lineOf(alias), `No anchor is named ${alias.source}. Quote a value that starts with *.`);
    },
  });

  const pairsOf = (node: unknown, what: string): YAMLMap['items'] => {
    if (isMap(node)) return node.items;
    if (node === undefined || valueOf(node, document) === undefined) return [];
    throw errorAt(path, lineOf(node), `${what} must be a mapping, with lines such as "key: value".`);
  };
  const sectionOf = (pairs: YAMLMap['items']): Section => {
    const lines = new Map<string, number>();
    for (const { key } of pairs) {
      if (lines.has(String(key)))
        throw errorAt(path, lineOf(key), `The key "${String(key)}" is given twice. Remove one.`);
      lines.set(String(key), lineOf(key));
    }
    const entries = pairs.map(({ key, value }) => [String(key), valueOf(value, document)] as const);
    return { values: Object.fromEntries(entries.filter(([, value]) => value !== undefined)), lines };
  };
  const pairs = pairsOf(document.contents, 'The file');
  const sets = pairs.filter(({ key }) => normalizeKey(String(key)) === 'set');
  return {
    top: sectionOf(pairs.filter((pair) => !sets.includes(pair))),
    set: sectionOf(sets.flatMap(({ value }) => pairsOf(value, 'The key "set"'))),
  };
}

/** A scalar is kept as it was written, like a flag's text: only a schema knows if `007` is a number, or `no` a name. */
function valueOf(node: unknown, document: Document): unknown {
  const resolved = isAlias(node) ? node.resolve(document) : node;
  if (isScalar(resolved)) return resolved.value === null ? undefined : resolved.source;
  return isNode(resolved) ? resolved.toJS(document) : undefined;
}

function schemaOf(option: Option): z.ZodType {
  if (option.isBoolean()) return z.boolean();
  const text = z.string().trim().min(1, 'it is empty');
  if (option.argChoices) return text.toLowerCase().pipe(z.enum(option.argChoices));
  return text.transform((value): unknown => (option.parseArg ? option.parseArg<unknown>(value, undefined) : value));
}

/** `dataDir`, `data-dir` and `DATA_DIR` are one key. */
function normalizeKey(key: string): string {
  return key.toLowerCase().replace(/[-_]/g, '');
}

function withLineNumber<T>(path: string, { lines }: Section, check: () => T): T {
  try {
    return check();
  } catch (error) {
    const line = error instanceof InvalidSetting ? lines.get(error.key) : undefined;
    throw line === undefined ? error : errorAt(path, line, messageOf(error));
  }
}

function errorAt(path: string, line: number, message: string): InvalidArgument {
  return new InvalidArgument(`${path}, line ${line}: ${message}`);
}
