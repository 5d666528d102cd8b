import { mkdirSync } from 'node:fs';
import { readFile, readdir, symlink, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, join, relative } from 'node:path';
import { InvalidArgument, Refused, errnoOf, z } from '@hawser/sdk';

export const TEMPLATES = ['files', 'appliance'] as const;
export type Template = (typeof TEMPLATES)[number];

/** The back end's name in the templates. */
const PLACEHOLDER = /\bacme\b/g;

/** npm would leave a .gitignore out of this package, and tools would take a package.json for a nested package. */
const RENAMED: Readonly<Record<string, string>> = { gitignore: '.gitignore', 'manifest.json': 'package.json' };

const manifestSchema = z.record(z.string(), z.unknown());

/** Writes a back end's package into `target`. It holds no path of this machine, except in a link that git ignores. */
export async function scaffold(target: string, name: string, template: Template): Promise<void> {
  if (!/^[a-z]([a-z0-9-]{0,18}[a-z0-9])?$/.test(name)) {
    throw new InvalidArgument(
      `"${name}" cannot name a back end. Give --name up to 20 lower-case letters, digits and hyphens, a letter first.`,
    );
  }
  if (!(await isEmptyOrMissing(target)))
    throw new Refused(`${target} is not an empty folder, and was left alone. Choose another.`);

  const cli = packageFolder('@hawser/cli');
  const source = join(cli, 'dist/templates', template);
  for (const entry of await readdir(source, { recursive: true, withFileTypes: true })) {
    if (!entry.isFile()) continue;
    const path = relative(source, join(entry.parentPath, entry.name));
    const text = (await readFile(join(source, path), 'utf8')).replace(PLACEHOLDER, name);
    const file = join(target, RENAMED[path] ?? path);
    // The asynchronous form reports a full disk as ENOENT.
    mkdirSync(dirname(file), { recursive: true });
    await writeFile(file, path === 'manifest.json' ? await withSdkAsPeer(text) : text, { flag: 'wx' });
  }
  // For link-sdk.js, where no `hawser` is on PATH.
  await symlink(join(cli, 'bin/hawser.cjs'), join(target, '.hawser'));
}

async function isEmptyOrMissing(folder: string): Promise<boolean> {
  try {
    return (await readdir(folder)).every((name) => name === '.git');
  } catch (error) {
    if (errnoOf(error) !== 'ENOENT' && errnoOf(error) !== 'ENOTDIR') throw error;
    return errnoOf(error) === 'ENOENT';
  }
}

async function withSdkAsPeer(text: string): Promise<string> {
  const sdk = await readFile(join(packageFolder('@hawser/sdk'), 'package.json'), 'utf8');
  const { version } = z.object({ version: z.string() }).parse(JSON.parse(sdk));
  const peerDependencies = { '@hawser/sdk': `^${version}` };
  return `${JSON.stringify({ ...manifestSchema.parse(JSON.parse(text)), peerDependencies }, undefined, 2)}\n`;
}

/** The entry point of each of Hawser's packages is `dist/index.js`. */
function packageFolder(name: string): string {
  return dirname(dirname(createRequire(import.meta.url).resolve(name)));
}
