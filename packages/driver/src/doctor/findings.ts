import { type Finding, messageOf } from '@hawser/sdk';
import { abortable, withTimeout } from '@hawser/sdk/util';

/** Each check has a time limit, because the doctor is often run when something hangs. */
const CHECK_MS = 30_000;

export const STORE_REMEDY =
  'Check that the API server or etcd is up, and that Hawser has its address and the right to use it. The embedded store is in the state file.';

/** What is wrong, and what to do about it. */
export type Problem = readonly [detail: string, remedy: string];

export const ok = (check: string, detail: string): Finding => ({ check, status: 'ok', detail });
export const warning = (check: string, [detail, remedy]: Problem): Finding => ({
  check,
  status: 'warning',
  detail,
  remedy,
});
export const failure = (check: string, [detail, remedy]: Problem): Finding => ({
  check,
  status: 'failure',
  detail,
  remedy,
});

/** A warning for each problem, or else one line that says that there is none. */
export function warnings(check: string, problems: readonly Problem[], otherwise: string): Finding[] {
  return problems.length > 0 ? problems.map((problem) => warning(check, problem)) : [ok(check, otherwise)];
}

/** Like `warnings`, for problems that keep Hawser or a volume from working. */
export function failures(check: string, problems: readonly Problem[], otherwise: string): Finding[] {
  return problems.length > 0 ? problems.map((problem) => failure(check, problem)) : [ok(check, otherwise)];
}

/** Runs a check. If it throws or times out, that is a failure with this remedy, and the other checks go on. */
export function runCheck(
  check: string,
  remedy: string,
  work: (signal: AbortSignal) => Promise<readonly Finding[]>,
): Promise<readonly Finding[]> {
  return withTimeout(CHECK_MS, undefined, (signal) => abortable(work(signal), signal)).catch((error: unknown) => {
    // A gRPC error has its message in `details`.
    const detail = messageOf(error instanceof Error && 'details' in error ? error.details : error);
    return [failure(check, [detail, remedy])];
  });
}
