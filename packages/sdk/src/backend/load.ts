import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { readFile, stat } from 'node:fs/promises';
import { InvalidArgument, errnoOf, messageOf } from '../errors.js';
import { type Backend, CONTRACT_VERSION, definedHere } from './define.js';
import { z } from 'zod';

const specifiers = new WeakMap<Backend, string>();

/**
 * Loads a back end by path (`./acme`, `/opt/acme/index.js`), by package name, or by short name: `ceph` is
 * `@hawser/backend-ceph`. Packages are looked for from the working directory, and then from the module `from`.
 */
export async function loadBackend(specifier: string, from: string = import.meta.url): Promise<Backend> {
  const file = /^\.{0,2}\/|^\.{1,2}$/.test(specifier) ? await findPath(specifier) : findPackage(specifier, from);
  let exported: unknown;
  try {
    exported = defaultOf(await import(pathToFileURL(file).href));
  } catch (cause) {
    const reason = messageOf(cause).split('\n')[0] ?? '';
    const remedy = reason.includes("'@hawser/sdk' does not provide an export")
      ? 'It was built for another version of the sdk: upgrade whichever is older.'
      : 'Check that it is built and its dependencies are installed.';
    throw new InvalidArgument(`The back end ${specifier} failed to load (${reason}). ${remedy}`, { cause });
  }
  if (!isDefinedHere(exported)) throw new InvalidArgument(`${specifier} ${whyUnusable(exported)}`);
  specifiers.set(exported, specifier);
  return exported;
}

/** A back end's name, with the package or path that it came from if that is another. */
export function titleOf(backend: Backend): string {
  const specifier = specifiers.get(backend) ?? backend.name;
  return specifier === backend.name ? specifier : `${backend.name} (${specifier})`;
}

/** The default export of a CommonJS module is all of `exports`, in which a compiler has put the real one. */
function defaultOf(module: unknown): unknown {
  const exported: unknown = Reflect.get(Object(module), 'default');
  return Reflect.get(Object(exported), 'default') ?? exported;
}

function isDefinedHere(exported: unknown): exported is Backend {
  return typeof exported === 'object' && exported !== null && definedHere.has(exported);
}

function whyUnusable(exported: unknown): string {
  const contract = z.object({ contract: z.number() }).safeParse(exported).data?.contract;
  if (contract === undefined) return 'is not a Hawser back end. Its default export must come from defineBackend().';
  if (contract === CONTRACT_VERSION) {
    return 'uses its own copy of @hawser/sdk. Make that a peer dependency, and install the back end beside Hawser.';
  }
  const remedy = contract > CONTRACT_VERSION ? 'Upgrade Hawser.' : 'Upgrade the back end.';
  return `was built for version ${contract} of the sdk's contracts, and this Hawser has ${CONTRACT_VERSION}. ${remedy}`;
}

function findPackage(specifier: string, from: string): string {
  const names = /^[a-z0-9-]+$/.test(specifier) ? [`@hawser/backend-${specifier}`, specifier] : [specifier];
  for (const name of names) {
    for (const base of [join(process.cwd(), 'index.js'), from]) {
      try {
        return createRequire(base).resolve(name);
      } catch (cause) {
        // Node adds the path of the manifest when it found the package, but not the file that this names.
        if (errnoOf(cause) === 'MODULE_NOT_FOUND' && !(cause instanceof Object && 'path' in cause)) continue;
        throw new InvalidArgument(
          `The back end ${specifier} has no entry point. Build it, and give its package.json a "default" export.`,
          { cause },
        );
      }
    }
  }
  throw new InvalidArgument(
    `The back end ${specifier} is not installed. Install its package beside Hawser, or give its path, starting with ./`,
  );
}

/** A folder is resolved as its own package would be from within, since Node ignores `exports` for a plain path. */
async function findPath(specifier: string): Promise<string> {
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
      `There is no back end at ${path}. Give the folder of a package that has been built, or its JavaScript file.`,
      { cause },
    );
  }
}
