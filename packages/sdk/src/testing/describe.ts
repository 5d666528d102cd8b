import { ensure } from './assertions.js';
import { skipRunningJestTest } from './jest-skip.js';
import type { ConformanceOptions, Selection } from './options.js';
import { Harness } from './harness.js';
import { explainFailure, runCheck, selectChecks } from './run.js';

/** The functions of Jest, or of a runner like it. Outsiders implement it. */
export interface TestRunner {
  readonly describe: (name: string, body: () => void) => unknown;
  readonly it: (name: string, test: (context?: unknown) => Promise<void>, timeoutMs: number) => unknown;
  readonly beforeAll: (hook: () => Promise<void>, timeoutMs: number) => unknown;
  readonly afterAll: (hook: () => Promise<void>, timeoutMs: number) => unknown;
}

/** Each call has a deadline of its own. A runner that gave up first would start the next check beside this one. */
const RUNNER_LIMIT_MS = 3600_000;

/**
 * Declares a test for each check. `options` may be a function, which is called once earlier hooks have run. A check
 * that does not apply shows as skipped. Jest shows no reason, so there the reasons are printed at the end.
 */
export function describeConformance(
  { describe, it, beforeAll, afterAll }: TestRunner,
  name: string,
  options: ConformanceOptions | (() => ConformanceOptions | Promise<ConformanceOptions>),
  selection: Selection = {},
): void {
  describe(name, () => {
    let harness: Harness | undefined;
    const skipped = new Map<string, string[]>();

    beforeAll(async () => {
      harness = await Harness.start(typeof options === 'function' ? await options() : options);
    }, RUNNER_LIMIT_MS);

    afterAll(async () => {
      for (const [reason, ids] of skipped) process.stderr.write(`${name}: skipped ${ids.join(', ')}. ${reason}\n`);
      await harness?.stop();
    }, RUNNER_LIMIT_MS);

    for (const check of selectChecks(selection)) {
      // With a parameter of its own, Jest would wait for the test to call a `done` callback.
      const test = async (...[context]: unknown[]): Promise<void> => {
        ensure(harness, 'The back end did not start.');
        const result = await runCheck(harness, check, selection);
        const { status, detail = '', id } = result;
        ensure(status !== 'failed', explainFailure(result));
        if (status !== 'skipped') return;
        if (canSkip(context)) {
          context.skip(detail);
        } else {
          skipRunningJestTest();
          skipped.set(detail, [...(skipped.get(detail) ?? []), id]);
        }
      };
      it(`${check.id}: ${check.promise}`, test, RUNNER_LIMIT_MS);
    }
  });
}

function canSkip(context: unknown): context is { skip(reason: string): unknown } {
  return typeof context === 'object' && context !== null && 'skip' in context && typeof context.skip === 'function';
}
