import { mkdirSync } from 'node:fs';
import { readFile, readdir, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { basename, dirname, join, relative, resolve } from 'node:path';
import { HawserError, InvalidArgument, Refused, errnoOf, messageOf, toHawserError, z } from '@hawser/sdk';
import type { Command } from 'commander';
import { examples } from '../options.js';
import { readPath } from '../paths.js';

/** The back end's name in the template. */
const PLACEHOLDER = /\bacme\b/g;

/** npm would leave a .gitignore out of this package, and tools would take a package.json for a nested package. */
const RENAMED: Readonly<Record<string, string>> = { gitignore: '.gitignore', 'manifest.json': 'package.json' };

const manifestSchema = z.record(z.string(), z.unknown());

export function define(command: Command): void {
  command
    .argument('<dir>', 'a new or empty folder', readPath)
    .option('--name <name>', "the back end's name, which is the folder's by default")
    .addHelpText('after', examples('hawser new-backend acme', 'hawser new-backend ./driver --name acme'))
    .action(async (dir: string, flags: { name?: string }) => {
      const name = flags.name ?? basename(resolve(dir)).replace(/^(hawser-)?backend-/, '');
      await scaffold(resolve(dir), name).catch((cause: unknown) => {
        if (cause instanceof HawserError) throw cause;
        const message = `The back end cannot be written to ${dir} (${messageOf(cause)}). Choose another folder.`;
        throw new HawserError(toHawserError(cause).code, message, { cause });
      });
      process.stdout.write(
        `The back end ${name} is in ${dir}. In that folder:\n\n  npm install\n  npm test\n  hawser serve --backend .\n`,
      );
    });
}

async function scaffold(target: string, name: string): Promise<void> {
  if (!/^[a-z]([a-z0-9-]{0,18}[a-z0-9])?$/.test(name)) {
    throw new InvalidArgument(
      `"${name}" cannot name a back end. Give --name up to 20 lower-case letters, digits and hyphens, a letter first.`,
    );
  }
  if (!(await isEmptyOrMissing(target)))
    throw new Refused(`${target} is not an empty folder, and was left alone. Choose another.`);

  const template = join(packageFolder('@hawser/cli'), 'template');
  for (const entry of await readdir(template, { recursive: true, withFileTypes: true })) {
    if (!entry.isFile()) continue;
    const path = relative(template, join(entry.parentPath, entry.name));
    const text = (await readFile(join(template, path), 'utf8')).replace(PLACEHOLDER, name);
    const file = join(target, RENAMED[path] ?? path);
    // The asynchronous form reports a full disk as ENOENT.
    mkdirSync(dirname(file), { recursive: true });
    await writeFile(file, path === 'manifest.json' ? await withLinkedSdk(text) : text, { flag: 'wx' });
  }
}

async function isEmptyOrMissing(folder: string): Promise<boolean> {
  try {
    return (await readdir(folder)).every((name) => name === '.git');
  } catch (error) {
    if (errnoOf(error) !== 'ENOENT' && errnoOf(error) !== 'ENOTDIR') throw error;
    return errnoOf(error) === 'ENOENT';
  }
}

/** npm makes a link of a `file:` folder, so the back end and this command share one copy of the sdk, as they must. */
async function withLinkedSdk(text: string): Promise<string> {
  const sdk = packageFolder('@hawser/sdk');
  const { version } = z
    .object({ version: z.string() })
    .parse(JSON.parse(await readFile(join(sdk, 'package.json'), 'utf8')));
  const manifest = manifestSchema.parse(JSON.parse(text));
  const devDependencies = { '@hawser/sdk': `file:${sdk}`, ...manifestSchema.parse(manifest.devDependencies) };
  const peerDependencies = { '@hawser/sdk': `^${version}` };
  return `${JSON.stringify({ ...manifest, devDependencies, peerDependencies }, undefined, 2)}\n`;
}

/** The entry point of each of Hawser's packages is `dist/index.js`. */
function packageFolder(name: string): string {
  return dirname(dirname(createRequire(import.meta.url).resolve(name)));
}
