// Reads a YAML or JSON file of settings, with the line of each key for errors.
import { readFile } from 'node:fs/promises';
import { InvalidArgument, InvalidSetting, messageOf } from '@hawser/sdk';
import { type Document, LineCounter, type Pair, isAlias, isMap, isNode, isScalar, parseDocument, visit } from 'yaml';

/** One mapping of a file. A key with no value is left out of `values`. */
export interface Section {
  readonly values: Record<string, unknown>;
  readonly lines: ReadonlyMap<string, number>;
}

export class YamlFile {
  /** The entries of the outermost mapping. */
  readonly pairs: readonly Pair[];
  private readonly counter = new LineCounter();
  private readonly document: Document;

  /** `noun` is what an error calls the file, and `flag` is the option that named it. */
  static async read(path: string, noun: string, flag: string): Promise<YamlFile> {
    const bytes = await readFile(path).catch((cause: unknown) => {
      throw new InvalidArgument(`The ${noun} cannot be read (${messageOf(cause)}). Check ${flag}.`, { cause });
    });
    let text;
    try {
      text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
    } catch (cause) {
      throw new InvalidArgument(`${path} is not UTF-8 text. Save it as UTF-8.`, { cause });
    }
    return new YamlFile(path, text);
  }

  private constructor(
    private readonly path: string,
    text: string,
  ) {
    // yaml's pretty errors quote the line, which may hold a secret.
    const options = { lineCounter: this.counter, prettyErrors: false, uniqueKeys: false, stringKeys: true };
    this.document = parseDocument(text.replace(/\r\n?/g, '\n'), options);
    const [problem] = [...this.document.errors, ...this.document.warnings];
    if (problem)
      throw this.errorAt(
        this.counter.linePos(problem.pos[0]).line,
        `This is not valid YAML or JSON: ${problem.message}.`,
      );

    // A file that was cut short must not start a driver on the defaults.
    if (this.document.contents === null) throw this.errorAt(1, 'The file is empty. Write {} to take the defaults.');
    visit(this.document, {
      Alias: (_key, alias) => {
        if (!alias.resolve(this.document))
          throw this.errorAt(
            this.lineOf(alias),
            `No anchor is named ${alias.source}. Quote a value that starts with *.`,
          );
      },
    });
    this.pairs = this.pairsOf(this.document.contents, 'The file');
  }

  pairsOf(node: unknown, what: string): Pair[] {
    const resolved = isAlias(node) ? node.resolve(this.document) : node;
    if (isMap(resolved)) return resolved.items;
    if (this.valueOf(node) === undefined) return [];
    throw this.errorAt(this.lineOf(node), `${what} must be a mapping, with lines such as "key: value".`);
  }

  sectionOf(pairs: readonly Pair[]): Section {
    const lines = new Map<string, number>();
    for (const { key } of pairs) {
      if (lines.has(String(key)))
        throw this.errorAt(this.lineOf(key), `The key "${String(key)}" is given twice. Remove one.`);
      lines.set(String(key), this.lineOf(key));
    }
    const entries = pairs.map(({ key, value }) => [String(key), this.valueOf(value)] as const);
    return { values: Object.fromEntries(entries.filter(([, value]) => value !== undefined)), lines };
  }

  /** Puts the file and the line before an error about one of these keys. Any other error gets the line `otherwise`. */
  locate(error: unknown, lines: Section['lines'], otherwise?: number): unknown {
    const line = (error instanceof InvalidSetting ? lines.get(error.key) : undefined) ?? otherwise;
    return line === undefined ? error : this.errorAt(line, messageOf(error));
  }

  private errorAt(line: number, message: string): InvalidArgument {
    return new InvalidArgument(`${this.path}, line ${line}: ${message}`);
  }

  private lineOf(node: unknown): number {
    return this.counter.linePos(isNode(node) ? (node.range?.[0] ?? 0) : 0).line;
  }

  /** A scalar is kept as it was written, like a flag's text: only a schema knows if `007` is a number, or `no` a name. */
  private valueOf(node: unknown): unknown {
    const resolved = isAlias(node) ? node.resolve(this.document) : node;
    if (isScalar(resolved)) return resolved.value === null ? undefined : resolved.source;
    return isNode(resolved) ? resolved.toJS(this.document) : undefined;
  }
}
