import { readFileSync } from 'node:fs';

const read = (page: string) => readFileSync(new URL(`../docs/${page}`, import.meta.url), 'utf8');

/** The code of a page under `docs/`, so that the tests run what the reader sees. */
export function codeBlocks(page: string, language: string) {
  return [...read(page).matchAll(new RegExp(`^\`\`\`${language}\\n(.*?)^\`\`\`$`, 'gms'))].map(([, code]) => code);
}

/** The shell commands of one section of a page and of its subsections, block by block, those in a list too. */
export function commandsIn(page: string, heading: string, level: '##' | '###' = '##') {
  const [, rest] = read(page).split(`\n${level} ${heading}\n`);
  if (rest === undefined) throw new Error(`docs/${page} has no heading "${level} ${heading}".`);
  const [section] = rest.split(new RegExp(`\\n#{2,${level.length}} `));
  return [...section.matchAll(/```sh\n(.*?) *```/gs)].map(([, commands]) => commands);
}
