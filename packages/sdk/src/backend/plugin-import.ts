import { readFile, stat } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { z } from 'zod';
import { InvalidArgument, errnoOf, messageOf } from '../errors.js';

export interface PluginKind {
  /** What errors call it. */
  readonly noun: string;
  /** Makes a package's name of a short name. */
  readonly prefix: string;
}

/** The default export of a plugin that is given by path, by package name or by short name. */
export async function importPlugin(kind: PluginKind, specifier: string, from: string): Promise<unknown> {
  const file = /^\.{0,2}\/|^\.{1,2}$/.test(specifier)
    ? await findPath(kind, specifier)
    : findPackage(kind, specifier, from);
  try {
    return defaultOf(await import(pathToFileURL(file).href));
  } catch (cause) {
    const reason = messageOf(cause).split('\n')[0] ?? '';
    const remedy = reason.includes("'@hawser/sdk' does not provide an export")
      ? 'It was built for another version of the sdk: upgrade whichever is older.'
      : 'Check that it is built and its dependencies are installed.';
    throw new InvalidArgument(`The ${kind.noun} ${specifier} failed to load (${reason}). ${remedy}`, { cause });
  }
}

/** The default export of a CommonJS module is all of `exports`, in which a compiler has put the real one. */
function defaultOf(module: unknown): unknown {
  const exported: unknown = Reflect.get(Object(module), 'default');
  return Reflect.get(Object(exported), 'default') ?? exported;
}

function findPackage({ noun, prefix }: PluginKind, specifier: string, from: string): string {
  const names = /^[a-z0-9-]+$/.test(specifier) ? [`${prefix}${specifier}`, specifier] : [specifier];
  for (const name of names) {
    for (const base of [join(process.cwd(), 'index.js'), from]) {
      try {
        return createRequire(base).resolve(name);
      } catch (cause) {
        // Node adds the path of the manifest when it found the package, but not the file that this names.
        if (errnoOf(cause) === 'MODULE_NOT_FOUND' && !(cause instanceof Object && 'path' in cause)) continue;
        throw new InvalidArgument(
          `The ${noun} ${specifier} has no entry point. Build it, and give its package.json a "default" export.`,
          { cause },
        );
      }
    }
  }
  throw new InvalidArgument(
    `The ${noun} ${specifier} is not installed. Install its package beside Hawser, or give its path, starting with ./`,
  );
}

/** A folder is resolved as its own package would be from within, since Node ignores `exports` for a plain path. */
async function findPath({ noun }: PluginKind, specifier: string): Promise<string> {
  const path = resolve(specifier);
  try {
    if (!(await stat(path)).isDirectory()) return path;
    const manifest = join(path, 'package.json');
    const { name, exports } = z
      .object({ name: z.string().optional(), exports: z.unknown().optional() })
      .parse(JSON.parse(await readFile(manifest, 'utf8')));
    return createRequire(manifest).resolve(name !== undefined && exports !== undefined ? name : path);
  } catch (cause) {
    throw new InvalidArgument(
      `There is no ${noun} at ${path}. Give the folder of a package that has been built, or its JavaScript file.`,
      { cause },
    );
  }
}
