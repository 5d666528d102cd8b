import { Conflict, type EventRecorder, type EventSubject, type KubeClient } from '@hawser/kube';
import { messageOf } from '@hawser/sdk';
import type { Controller, Engine } from '@hawser/sdk/engine';
import type { FrontEnd } from '../names.js';
import type { Adoptions } from '../takeover/adoptions.js';
import type { Recycler } from './recycler-pod.js';

/** What every volume controller works with. */
export interface ReconcileContext {
  /** Its `takenOver` has only the drivers whose own controllers have stopped. */
  readonly engine: Engine;
  readonly controller: Controller;
  readonly client: KubeClient;
  readonly events: EventRecorder;
  readonly frontEnds: readonly FrontEnd[];
  /** Where provisioning intents, recyclers and capacities are kept. */
  readonly namespace: string;
  readonly recycler: Recycler;
  /** Absent if no driver was taken over. */
  readonly adoptions?: Adoptions;
}

/** Runs `work`. If it fails, records a Warning Event on the subject, and throws again so that the queue retries. */
export async function withFailureEvent<T>(
  { events }: ReconcileContext,
  subject: EventSubject,
  reason: string,
  work: () => Promise<T>,
): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof Conflict)) events.record(subject, 'Warning', reason, messageOf(error));
    throw error;
  }
}
