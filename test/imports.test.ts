import { existsSync, readFileSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, it } from '@jest/globals';
import ts from 'typescript';
import { REPO } from './lab/labs.js';

/** The first circle of imports that is reached from these files. Imports of types count. */
function findCircle(files, path = [], clear = new Set()) {
  for (const file of files.filter((one) => !clear.has(one))) {
    if (path.includes(file)) return [...path.slice(path.indexOf(file)), file];
    const imported = ts
      .preProcessFile(readFileSync(file, 'utf8'))
      .importedFiles.filter(({ fileName }) => fileName.startsWith('.'))
      .map(({ fileName }) => join(dirname(file), fileName.replace(/\.js$/, '.ts')));
    const circle = findCircle(imported.filter(existsSync), [...path, file], clear);
    if (circle) return circle;
    clear.add(file);
  }
  return undefined;
}

it.each(readdirSync(join(REPO, 'packages')))('%s has no circle of imports', (name) => {
  const source = join(REPO, 'packages', name, 'src');
  const files = readdirSync(source, { recursive: true }).filter((file) => file.endsWith('.ts'));
  expect(findCircle(files.map((file) => join(source, file)))).toBeUndefined();
});
