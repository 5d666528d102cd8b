import { createInterface } from 'node:readline';
import { setTimeout } from 'node:timers/promises';
import type { KubeLab } from './labs.js';

/** Overwrites a file with each line that it reads, and answers once that is on disk. */
const HALF = `
  const fs = require('node:fs');
  const file = fs.openSync(process.argv[1], 'w');
  require('node:readline').createInterface({ input: process.stdin }).on('line', (line) => {
    fs.writeSync(file, line.padEnd(15) + '\\n', 0);
    fs.fsyncSync(file);
    console.log(line);
  });`;

/** Writes 1 to each file in turn, then 2, and so on. No write begins before the last is synced. */
export function startAlternatingWriter(kube: KubeLab, files: { node: string; path: string }[]) {
  const halves = files.map(({ node, path }) => {
    const child = kube.on(node, [process.execPath, '-e', HALF, path], { reject: false, buffer: { stdout: false } });
    return { child, answers: createInterface({ input: child.stdout })[Symbol.asyncIterator]() };
  });
  let count = 0;
  let stopped = false;
  const running = (async () => {
    for (; !stopped; count++)
      for (const { child, answers } of halves) {
        child.stdin.write(`${count + 1}\n`);
        if ((await answers.next()).done) throw new Error(`A write failed: ${(await child).stderr}`);
        await setTimeout(1);
      }
  })();
  // `advance` and `stop` report a failure.
  running.catch(() => undefined);
  return {
    /** Resolves once each file has been written at least twice more. */
    async advance() {
      for (const goal = count + 3; count < goal;) await Promise.race([running, setTimeout(5)]);
    },
    async stop() {
      stopped = true;
      await running.finally(() => halves.forEach(({ child }) => child.stdin.end()));
      await Promise.all(halves.map(({ child }) => child));
    },
  };
}
