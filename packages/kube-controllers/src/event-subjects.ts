import type { EventSubject } from '@hawser/kube';

/** How often a lasting problem is reported again. The API server forgets an Event after an hour. */
export const REMINDER_MS = 10 * 60_000;

/** A PV may have no claim, and a mount by hand has no pod. */
export function subjectOf(
  { apiVersion, kind }: Omit<EventSubject, 'metadata'>,
  { name, namespace, uid }: Partial<EventSubject['metadata']> = {},
): EventSubject[] {
  return name && namespace ? [{ apiVersion, kind, metadata: { name, namespace, uid } }] : [];
}
