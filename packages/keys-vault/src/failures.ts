import { type HawserError, PermissionDenied, Refused, Unavailable, z } from '@hawser/sdk';
import type { Answer } from './http.js';

const failure = z.object({ errors: z.array(z.string()) });

/** What Vault gives as the reasons for a failure. `undefined` if the answer is not a failure in Vault's format. */
export function errorsOf({ body }: Answer): string[] | undefined {
  return failure.safeParse(body).data?.errors;
}

/** The error for an answer that the caller has no use for. It is never `NotFound`. `ifRefused` says what to check then. */
export function failureOf(answer: Answer, ifRefused: string): HawserError {
  const { request, status } = answer;
  const errors = errorsOf(answer);
  if (!errors) {
    return new Unavailable(
      `${request} got an answer that is not Vault's, with status ${status}. Check vaultAddress, and any proxy before Vault.`,
    );
  }
  const reasons = errors.flatMap((error) => error.replace(/^\d+ errors? occurred:/, '').split('\n\t* '));
  const reason = reasons
    .map((line) => line.trim())
    .filter(Boolean)
    .join(', ')
    .slice(0, 500);
  const said = `Vault answered ${request} with status ${status}${reason && ` (${reason})`}.`;
  if (/\bsealed\b/.test(reason)) return new Unavailable(`${said} Unseal it.`);
  if (status >= 500 || status === 412 || status === 429) return new Unavailable(`${said} Try again later.`);
  return new (status === 401 || status === 403 ? PermissionDenied : Refused)(`${said} ${ifRefused}`);
}
