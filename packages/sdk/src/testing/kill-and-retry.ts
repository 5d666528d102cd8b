import { toHawserError } from '../errors.js';
import { sleep } from '../util/time.js';
import { type Problem, problemOf } from './advice.js';
import { Breach, ExcusedSkip, Skip } from './assertions.js';
import { CheckContext } from './check-context.js';
import { type KillPoint, Killer } from './effects/kill.js';
import type { Harness } from './harness.js';
import { removeLeaks, takeStock } from './leaks.js';
import { watchSpace } from './space.js';

/** Is killed and retried, and returns a check of its outcome. */
type Operation = () => Promise<(() => Promise<void>) | undefined>;

/** Makes what the operation needs afresh for each kill. */
export type Round = (context: CheckContext) => Operation | Promise<Operation>;

const RETRY_MS = 500;

const STUMBLES = 'Have the retry take over or clear away what the killed call left, such as a lock or a draft.';
const LEAKS = 'Name whatever a call makes after its request, so that the retry finds it instead of making another.';

/** Runs an operation once to learn its points, and then once more for each, to kill it there. */
export async function killEverywhere(
  context: CheckContext,
  prepare: (shared: CheckContext) => Promise<Round>,
): Promise<void> {
  const { harness } = context;
  const ensureSpaceBack = await watchSpace(harness, LEAKS);
  const round = await prepare(context);
  const spared = await takeStock(harness);
  const play = (isFatal: (point: KillPoint) => boolean): Promise<Outcome> => playRound(harness, round, spared, isFatal);

  const { passed } = await play(() => false);
  const points = passed.filter(({ key }) => !harness.killedReads.has(key));
  if (points.length === 0) throw new ExcusedSkip('The operation has no command, step or request of its own.');
  const known = new Set(passed.map(({ key }) => key));
  let kills = 0;
  for (const wanted of spread(points, harness.options.maxKills ?? Infinity)) {
    // A point that has a random word in it looks new in each round, and is known only by its place.
    const { killed } = await play(({ key, index }) => key === wanted.key || (index >= wanted.index && !known.has(key)));
    if (killed) kills += 1;
    if (killed?.reads) harness.killedReads.add(killed.key);
  }
  context.extent = `Killed at ${kills} of ${points.length} points.`;
  const [problem] = await context.end();
  if (problem) throw new Breach(problem.detail, problem.remedy);
  await ensureSpaceBack();
}

function spread<T>(all: readonly T[], most: number): T[] {
  const share = Math.min(1, most / all.length);
  return all.filter((_, index) => Math.floor((index + 1) * share + 0.5) > Math.floor(index * share + 0.5));
}

interface Outcome {
  readonly passed: readonly KillPoint[];
  readonly killed: KillPoint | undefined;
}

async function playRound(
  harness: Harness,
  round: Round,
  spared: readonly string[],
  isFatal: (point: KillPoint) => boolean,
): Promise<Outcome> {
  const context = new CheckContext(harness);
  const killer = new Killer(isFatal, harness.options.backend.lifecycle !== undefined);
  const problems: Problem[] = [];
  let killed: KillPoint | undefined;
  try {
    const operation = await round(context);
    killed = await killer.run(operation);
    if (killed) {
      await harness.restartAfterKill();
      await (
        await retry(harness, operation)
      )?.();
    }
  } catch (error) {
    if (error instanceof Skip) throw error;
    const problem = problemOf(error);
    problems.push(killed && !(error instanceof Breach) ? { ...problem, remedy: STUMBLES } : problem);
  } finally {
    problems.push(...(await context.end()));
  }
  for (const leak of await removeLeaks(harness, spared)) problems.push(killed ? { ...leak, remedy: LEAKS } : leak);
  if (problems.length === 0) return { passed: killer.points, killed };
  const situation = killed ? `Killed ${killed.where} (point ${killed.index + 1}) and retried` : 'With no kill';
  throw new Breach(`${situation}: ${problems.map(({ detail }) => detail).join('\n')}`, problems[0]?.remedy);
}

/** The storage system may still be at the killed call's work, or hold its lease. A real caller would try again too. */
async function retry(harness: Harness, operation: Operation): ReturnType<Operation> {
  const end = performance.now() + (harness.options.settleMs ?? 30_000);
  for (;;) {
    try {
      return await operation();
    } catch (error) {
      if (!['InUse', 'Unavailable'].includes(toHawserError(error).code) || performance.now() > end) throw error;
      await sleep(RETRY_MS, new AbortController().signal);
    }
  }
}
