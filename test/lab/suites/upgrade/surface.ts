// Each function lists what one tree of Hawser offers, as lines that are comparable between trees.
import { readFileSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { execa } from 'execa';
import ts from 'typescript';
import { parse, parseAllDocuments } from 'yaml';

const read = (...path: string[]) => readFileSync(join(...path), 'utf8');

function entryPoints(root: string) {
  return readdirSync(join(root, 'packages')).flatMap((folder) => {
    const { name, exports } = JSON.parse(read(root, 'packages', folder, 'package.json'));
    return Object.entries<{ default?: string }>(exports).map(([path, { default: bundle }]) => ({
      specifier: join(name, path),
      source: bundle && join(root, 'packages', folder, bundle.replace('/dist/', '/src/').replace(/\.js$/, '.ts')),
    }));
  });
}

/** What a program can import from the bundles. */
export async function exportedValues(root: string) {
  const specifiers = entryPoints(root).flatMap(({ specifier, source }) => (source ? [specifier] : []));
  const program = `for (const entry of ${JSON.stringify(specifiers)})
    for (const [name, value] of Object.entries(await import(entry))) console.log(entry, name, typeof value);`;
  return (await execa('node', ['--input-type=module', '-e', program], { cwd: root })).stdout.split('\n');
}

/** The entry points and the names in their sources, types included. */
export function exportedNames(root: string) {
  const entries = entryPoints(root);
  const sources = new Map(entries.map(({ specifier, source }) => [specifier, source]));
  const options = { noLib: true, types: [], module: ts.ModuleKind.ESNext };
  const host = ts.createCompilerHost(options);
  // The libraries' types take seconds to load, and add no name.
  host.resolveModuleNameLiterals = (names, from) =>
    names.map(({ text }) => {
      const file = text.startsWith('.') ? join(dirname(from), text.replace(/\.js$/, '.ts')) : sources.get(text);
      return { resolvedModule: file ? { resolvedFileName: file, extension: ts.Extension.Ts } : undefined };
    });
  const program = ts.createProgram([...sources.values()].filter(Boolean), options, host);
  const checker = program.getTypeChecker();
  return entries.flatMap(({ specifier, source }) => {
    const names = source ? checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(source))) : [];
    return [specifier, ...names.map(({ name }) => `${specifier} ${name}`)];
  });
}

/** The commands with their aliases and arguments, and the flags with their choices and variables, from `--help`. */
export async function commandLine(root: string, words: string[] = []): Promise<string[]> {
  const { stdout } = await execa('node', ['packages/cli/bin/hawser.cjs', ...words, '--help'], { cwd: root });
  const command = ['hawser', ...words].join(' ');
  const section = (title: string) =>
    [...stdout.matchAll(new RegExp(`^${title}:\\n((?: .*\\n?)+)`, 'gm'))]
      .flatMap(([, text]) => text.trim().split(/\n {2}(?=\S)/))
      .map((item) => item.split(/\s{2,}/))
      .map(([term, ...text]) => ({ term, text: text.join(' ') }));

  const flags = section('(?:Global )?Options').flatMap(({ term, text }) => {
    const choices = /choices: ("[^"]*"(?:, "[^"]*")*)/.exec(text)?.[1].split(', ') ?? [];
    const uses = [term.includes('<') ? 'with a value' : 'alone', ...choices, ...(text.match(/env: \w+/) ?? [])];
    return term.match(/(?<=^| )-[\w-]+/g).flatMap((flag) => uses.map((use) => `${command} ${flag} ${use}`));
  });
  const below = section('Commands')
    .filter(({ term }) => !term.startsWith('help'))
    .map(async ({ term }) => {
      const names = term.split(' ')[0].split('|');
      return [...names.map((name) => `${command} ${name}`), ...(await commandLine(root, [...words, names[0]]))];
    });
  const usage = stdout.split('\n')[0].replace(/\[(options|command)\]/g, '');
  const [least, most] = [/</g, /[<[]/g].map((start) => usage.match(start)?.length ?? 0);
  const counts = Array.from({ length: most - least + 1 }, (_, n) => `${command} with ${least + n} arguments`);
  return [...counts, ...flags, ...(await Promise.all(below)).flat()];
}

/** Every property of a JSON schema, with its type and its choices. */
function propertiesOf(schema, path: string): string[] {
  const { type, enum: choices = [], properties = {}, items, additionalProperties: rest } = schema;
  const children = Object.entries({ ...properties, '[]': items, '*': rest }).filter(
    ([, child]) => child instanceof Object,
  );
  return [
    path,
    ...[type ?? []].flat().map((name) => `${path}: ${name}`),
    ...choices.map((choice) => `${path} = ${choice}`),
    ...children.flatMap(([name, child]) => propertiesOf(child, `${path}.${name}`)),
  ];
}

function requiredOf({ required = [], properties = {}, items }, path: string): string[] {
  const children = Object.entries({ ...properties, ...(items && { '[]': items }) });
  return [
    ...required.map((name) => `${path} requires ${name}`),
    ...children.flatMap(([name, child]) => requiredOf(child, `${path}.${name}`)),
  ];
}

function resourceVersions(root: string) {
  const folder = join(root, 'deploy/chart/crds');
  return readdirSync(folder)
    .flatMap((file) => parseAllDocuments(read(folder, file)).map((document) => document.toJS().spec))
    .flatMap(({ group, scope, names, versions }) =>
      versions
        .filter(({ served }) => served)
        .map(({ name, schema, subresources = {} }) => ({
          path: `${group}/${name}/${names.kind}`,
          traits: [scope, ...Object.values(names).flat(), ...Object.keys(subresources)],
          schema: schema.openAPIV3Schema,
        })),
    );
}

export const customResources = (root: string) =>
  resourceVersions(root).flatMap(({ path, traits, schema }) => [
    ...traits.map((trait) => `${path} (${trait})`),
    ...propertiesOf(schema, path),
  ]);

const chartSchema = (root: string) => JSON.parse(read(root, 'deploy/chart/values.schema.json'));

export function chartValues(root: string) {
  const keysOf = (value: unknown, path: string): string[] =>
    value instanceof Object && !Array.isArray(value)
      ? Object.entries(value).flatMap(([key, child]) => [`${path}.${key}`, ...keysOf(child, `${path}.${key}`)])
      : [];
  return [
    ...keysOf(parse(read(root, 'deploy/chart/values.yaml')), 'default'),
    ...propertiesOf(chartSchema(root), 'values'),
  ];
}

/** What a custom resource or the chart's values must have, as `PATH requires NAME`. */
export const requirements = (root: string) => [
  ...resourceVersions(root).flatMap(({ path, schema }) => requiredOf(schema, path)),
  ...requiredOf(chartSchema(root), 'values'),
];

/** The metrics with their types, and their series with each label's name. */
export function metricsIn(page: string) {
  return page.split('\n').flatMap((line) => {
    if (line.startsWith('# TYPE ')) return [line.slice('# TYPE '.length)];
    const [, name, labels] = /^(hawser_\w+)\{(.*)\}/.exec(line) ?? [];
    return name ? [...labels.matchAll(/(\w+)="/g)].map(([, label]) => `${name}{${label}}`) : [];
  });
}
