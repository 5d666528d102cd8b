// Simulations run in processes of their own, which share the cores, and whose clock is not Jest's.
import { rm } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { afterAll, beforeAll } from '@jest/globals';
import { execa } from 'execa';
import { NODE_ARGS, PROGRAM, buildProgram } from './build.js';

export function useProgram() {
  beforeAll(buildProgram);
  afterAll(() => rm(PROGRAM, { force: true }));
}

/** Those of `SEEDS`, or else from 1 to `count`. */
export function seeds(count: number) {
  const [first, last = first] = (process.env.SEEDS ?? `1-${count}`).split('-').map(Number);
  return { first, last, count: last - first + 1 };
}

export async function play(simulation: string, { first, last }, ...flags: string[]) {
  const count = last - first + 1;
  const share = Math.ceil(count / Math.min(availableParallelism(), 4));
  const playFrom = async (start: number) => {
    const args = [...NODE_ARGS, simulation, `${start}`, `${Math.min(start + share - 1, last)}`, ...flags];
    return JSON.parse((await execa(process.execPath, args, { stderr: 'inherit' })).stdout);
  };
  const parts = await Promise.all(
    Array.from({ length: Math.ceil(count / share) }, (_, index) => playFrom(first + index * share)),
  );
  const failures = parts.flatMap((part) => part.failures);
  return {
    played: parts.reduce((sum, { played }) => sum + played, 0),
    reasons: [...new Set(parts.flatMap(({ reasons }) => Object.keys(reasons)))],
    failures,
    violations: failures.flatMap(({ violations }) => violations).join('\n'),
  };
}
