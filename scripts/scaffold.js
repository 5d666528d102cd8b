// Gathers the templates of `hawser new-backend` in the cli's dist. Each file has one source: packages/cli/template,
// examples/appliance or docs.
import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';

const REPO = new URL('..', import.meta.url).pathname;
const BASE = join(REPO, 'packages/cli/template');
const EXAMPLE = join(REPO, 'examples/appliance');
const TEMPLATES = join(REPO, 'packages/cli/dist/templates');
const PAGES = ['writing-a-backend.md', 'remote-storage.md', 'conformance.md'];

const readJson = (file) => JSON.parse(readFileSync(file, 'utf8'));

/** A link to a page that is left behind becomes plain text. */
function copyPages(folder) {
  mkdirSync(folder);
  for (const page of PAGES) {
    const text = readFileSync(join(REPO, 'docs', page), 'utf8');
    const keep = (link, words, target) => (target === '' || PAGES.includes(target) ? link : words);
    writeFileSync(join(folder, page), text.replace(/\[([^\]\n]+)\]\((?!https:)([\w./-]*)(?:#[\w-]+)?\)/g, keep));
  }
}

/** The example's own files and scripts, in the package that the other template has. */
function gatherAppliance(folder) {
  for (const name of ['Containerfile', 'gitignore', 'link-sdk.js', 'tsconfig.json'])
    cpSync(join(BASE, name), join(folder, name));
  for (const name of ['README.md', 'server', 'src', 'test'])
    cpSync(join(EXAMPLE, name), join(folder, name), { recursive: true, filter: (path) => basename(path) !== 'dist' });
  const manifest = readJson(join(BASE, 'manifest.json'));
  const scripts = { ...manifest.scripts, ...readJson(join(EXAMPLE, 'package.json')).scripts };
  writeFileSync(join(folder, 'manifest.json'), JSON.stringify({ ...manifest, scripts }));
}

export function gatherScaffold() {
  rmSync(TEMPLATES, { recursive: true, force: true });
  cpSync(BASE, join(TEMPLATES, 'files'), { recursive: true });
  gatherAppliance(join(TEMPLATES, 'appliance'));
  for (const name of ['files', 'appliance']) copyPages(join(TEMPLATES, name, 'docs'));
}
