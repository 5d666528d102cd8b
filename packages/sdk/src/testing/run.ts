import { closest } from 'fastest-levenshtein';
import { checkConnectors } from '../engine/diagnosis.js';
import { InvalidArgument } from '../errors.js';
import { type Problem, problemOf } from './advice.js';
import { ExcusedSkip, Skip } from './assertions.js';
import type { Check } from './check.js';
import { attachChecks } from './checks/attaching.js';
import { copyChecks } from './checks/copies.js';
import { diagnosticChecks } from './checks/diagnostics.js';
import { encryptionChecks } from './checks/encryption.js';
import { expansionChecks } from './checks/expansion.js';
import { fencingChecks } from './checks/fencing.js';
import { freezeChecks } from './checks/freezing.js';
import { grantChecks } from './checks/grants.js';
import { groupChecks } from './checks/groups.js';
import { interruptionChecks } from './checks/interruption.js';
import { limitChecks } from './checks/limits.js';
import { listingChecks } from './checks/listing.js';
import { modificationChecks } from './checks/modification.js';
import { newPoolChecks } from './checks/new-pools.js';
import { nodeChecks } from './checks/nodes.js';
import { outageChecks } from './checks/outages.js';
import { poolChecks } from './checks/pools.js';
import { refChecks } from './checks/refs.js';
import { reportChecks } from './checks/reports.js';
import { restartChecks } from './checks/restarts.js';
import { safetyChecks } from './checks/safety.js';
import { staticChecks } from './checks/statics.js';
import { traitChecks } from './checks/traits.js';
import { trimChecks } from './checks/trimming.js';
import { volumeChecks } from './checks/volumes.js';
import { removeLeaks } from './leaks.js';
import type { CheckInfo, CheckResult, ConformanceOptions, Selection } from './options.js';
import { Harness } from './harness.js';
import { CheckContext } from './check-context.js';

const CHECKS: readonly Check[] = [
  ...volumeChecks,
  ...attachChecks,
  ...grantChecks,
  ...copyChecks,
  ...expansionChecks,
  ...fencingChecks,
  ...poolChecks,
  ...refChecks,
  ...reportChecks,
  ...safetyChecks,
  ...restartChecks,
  ...outageChecks,
  ...nodeChecks,
  ...traitChecks,
  ...staticChecks,
  ...diagnosticChecks,
  ...interruptionChecks,
  ...encryptionChecks,
  ...limitChecks,
  ...modificationChecks,
  ...freezeChecks,
  ...groupChecks,
  ...trimChecks,
  // Last, since the space of their volumes may come back slowly, and a new pool changes the figures.
  ...listingChecks,
  ...newPoolChecks,
];

/** A list of expected skips covers these groups. It is complete without the others, so that it stays valid as the kit grows. */
const BASIC_GROUPS = 'volume attach mount grant snapshot clone order expand fence pool interrupt'.split(' ');

function selectorsOf({ id }: Check): string[] {
  return [id, id.slice(0, id.indexOf('/'))];
}

function isIn(list: readonly string[], check: Check): boolean {
  return selectorsOf(check).some((word) => list.includes(word));
}

export function selectChecks({ only = [], skip = [], expectedSkips = [] }: Selection): Check[] {
  const known = CHECKS.flatMap(selectorsOf);
  const unknown = [...only, ...skip, ...expectedSkips].find((word) => !known.includes(word));
  if (unknown !== undefined) {
    throw new InvalidArgument(`"${unknown}" is no check or group. The nearest is "${closest(unknown, known)}".`);
  }
  const chosen = CHECKS.filter((check) => (only.length === 0 || isIn(only, check)) && !isIn(skip, check));
  if (chosen.length === 0) throw new InvalidArgument('Every check that was chosen is also skipped. Skip fewer.');
  return chosen;
}

/** The checks, in the order in which they run. */
export function listChecks(selection: Selection = {}): CheckInfo[] {
  return selectChecks(selection).map(({ id, promise, remedy }) => ({ id, promise, remedy }));
}

/**
 * Runs the checks one by one, with no test runner. It throws only if the back end cannot be started, or cleaned up
 * afterwards. Leaving the loop early cleans up too.
 */
export async function* runConformance(
  options: ConformanceOptions,
  selection: Selection = {},
): AsyncGenerator<CheckResult, void> {
  const checks = selectChecks(selection);
  const harness = await Harness.start(options);
  try {
    for (const check of checks) yield await runCheck(harness, check, selection);
  } finally {
    await harness.stop();
  }
}

export async function runCheck(
  harness: Harness,
  check: Check,
  { skip, expectedSkips }: Selection,
): Promise<CheckResult> {
  const startedAt = performance.now();
  const context = new CheckContext(harness, isIn(BASIC_GROUPS, check) ? [] : skip);
  const problems: Problem[] = [];
  let skipped: Skip | undefined;
  try {
    await check.run(context);
  } catch (error) {
    if (error instanceof Skip) skipped = error;
    else problems.push(problemOf(error));
  }
  problems.push(...(await context.end()), ...(await removeLeaks(harness)));

  const { id, promise, remedy } = check;
  const result = { id, promise, remedy, durationMs: performance.now() - startedAt };
  const detail = [...new Set(problems.map((problem) => problem.detail))].join('\n');
  // The later problems are mostly what the first one left behind.
  if (problems[0])
    return {
      ...result,
      status: 'failed',
      detail,
      remedy: (await lackOfMachine(harness)) ?? problems[0].remedy ?? remedy,
    };
  const mismatch = expectedSkips && skipMismatchOf(check, skipped, isIn(expectedSkips, check));
  if (mismatch) return { ...result, status: 'failed', ...mismatch };
  return skipped
    ? { ...result, status: 'skipped', detail: skipped.message }
    : { ...result, status: 'passed', detail: context.extent };
}

/** What this machine lacks for the back end's connectors, which is no fault of the back end's. */
async function lackOfMachine(harness: Harness): Promise<string | undefined> {
  const { engine, privileged } = harness;
  if (!privileged) return undefined;
  const findings = await harness.callBackend((call) =>
    checkConnectors(engine.traits, (token) => engine.resolve(token), call),
  );
  const failure = findings.find(({ status }) => status === 'failure');
  return failure && `Set up this machine first. ${failure.detail} ${failure.remedy ?? ''}`;
}

function skipMismatchOf(
  check: Check,
  skipped: Skip | undefined,
  expected: boolean,
): { detail: string; remedy: string } | undefined {
  if ((skipped !== undefined) === expected) return undefined;
  if (skipped && (skipped instanceof ExcusedSkip || !isIn(BASIC_GROUPS, check))) return undefined;
  if (!skipped && check.skipVaries) return undefined;
  return skipped
    ? {
        detail: `It was skipped, and is not among the expected skips. ${skipped.message}`,
        remedy: 'Give the check what it needs, or add it to the expected skips if it does not apply to this back end.',
      }
    : {
        detail: 'It ran and passed, but is among the expected skips.',
        remedy: 'Remove it from the expected skips, so that it cannot stop running unnoticed.',
      };
}

/** A failure for people: the promise, what happened instead, and how to fix it. */
export function explainFailure({ promise, detail = '', remedy }: CheckResult): string {
  return `Promise:  ${promise}\nBroken:   ${detail.replaceAll('\n', '\n          ')}\nTo fix:   ${remedy}`;
}
