// Real engines and the real failover controller, on simulated machines. SEEDS=7 replays one schedule and prints its
// history; SEEDS=1001-50000 plays more.
import { rm } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { build } from 'esbuild';
import { execa } from 'execa';

const [FIRST, LAST = FIRST] = (process.env.SEEDS ?? '1-1000').split('-').map(Number);
const COUNT = LAST - FIRST + 1;

const path = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));
const PROGRAM = path(`../node_modules/.cache/hawser-simulation-${process.pid}.mjs`);

// In processes of their own, which share the cores, and whose clock is not Jest's.
beforeAll(() =>
  build({
    entryPoints: [path('simulation/main.ts')],
    outfile: PROGRAM,
    bundle: true,
    format: 'esm',
    platform: 'node',
    packages: 'external',
    alias: { '@hawser/sdk': path('../packages/sdk/src') },
    tsconfig: path('../tsconfig.base.json'),
  }),
);

afterAll(() => rm(PROGRAM, { force: true }));

async function play(first: number, last: number, ...flags: string[]) {
  const { stdout } = await execa(process.execPath, [PROGRAM, `${first}`, `${last}`, ...flags], { stderr: 'inherit' });
  return JSON.parse(stdout);
}

it(
  `loses no write, raises no false alarm and settles again, in ${COUNT} schedules of faults`,
  async () => {
    const share = Math.ceil(COUNT / Math.min(availableParallelism(), 4));
    const firsts = Array.from({ length: Math.ceil(COUNT / share) }, (_, index) => FIRST + index * share);
    const outcomes = await Promise.all(firsts.map((first) => play(first, Math.min(first + share - 1, LAST))));
    expect(outcomes.flatMap(({ failures }) => failures)).toEqual([]);
    expect(outcomes.reduce((sum, { played }) => sum + played, 0)).toBe(COUNT);
  },
  60_000 + COUNT * 200,
);

it('catches a storage system that only pretends to fence, in schedules that take every step of a failover', async () => {
  const { failures, reasons } = await play(1, 60, '--no-fencing');
  const violations = failures.flatMap(({ violations }) => violations).join('\n');
  for (const kind of ['landed after its fence', 'had two writers', 'acknowledged writes'])
    expect(violations).toContain(kind);
  expect(Object.keys(reasons)).toEqual(
    expect.arrayContaining([
      'FailoverStarted',
      'Fencing',
      'Fenced',
      'FailedOver',
      'FailoverSkipped',
      'Unfenced',
      'NodeRecovered',
    ]),
  );
});
