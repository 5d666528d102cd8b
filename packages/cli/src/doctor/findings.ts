import { type Finding, messageOf } from '@hawser/sdk';
import { abortable, withTimeout } from '@hawser/sdk/util';

/** What the doctor is called for is often what hangs. */
const CHECK_MS = 30_000;

/** What is wrong, and what to do about it. */
export type Trouble = readonly [detail: string, remedy: string];

export const ok = (check: string, detail: string): Finding => ({ check, status: 'ok', detail });
export const warning = (check: string, [detail, remedy]: Trouble): Finding => ({
  check,
  status: 'warning',
  detail,
  remedy,
});
export const failure = (check: string, [detail, remedy]: Trouble): Finding => ({
  check,
  status: 'failure',
  detail,
  remedy,
});

/** A warning for each trouble, or else one line that says that there is none. */
export function warnings(check: string, troubles: readonly Trouble[], otherwise: string): Finding[] {
  return troubles.length > 0 ? troubles.map((trouble) => warning(check, trouble)) : [ok(check, otherwise)];
}

/** Like `warnings`, for troubles that keep Hawser or a volume from working. */
export function failures(check: string, troubles: readonly Trouble[], otherwise: string): Finding[] {
  return troubles.length > 0 ? troubles.map((trouble) => failure(check, trouble)) : [ok(check, otherwise)];
}

/** Runs a check within its time. One that throws is a failure with this remedy, and does not stop the others. */
export function attempt(
  check: string,
  remedy: string,
  work: (signal: AbortSignal) => Promise<readonly Finding[]>,
): Promise<readonly Finding[]> {
  return withTimeout(CHECK_MS, undefined, (signal) => abortable(work(signal), signal)).catch((error: unknown) => {
    // A gRPC error has its sentence in `details`.
    const detail = messageOf(error instanceof Error && 'details' in error ? error.details : error);
    return [failure(check, [detail, remedy])];
  });
}
