import { readFileSync } from 'node:fs';

/** The code of a page under `docs/`, so that the tests run what the reader sees. */
export function codeBlocks(page: string, language: string) {
  const text = readFileSync(new URL(`../docs/${page}`, import.meta.url), 'utf8');
  return [...text.matchAll(new RegExp(`^\`\`\`${language}\\n(.*?)^\`\`\`$`, 'gms'))].map(([, code]) => code);
}
