import { Conflict, type EventRecorder, type EventSubject, type KubeClient } from '@hawser/kube';
import { messageOf } from '@hawser/sdk';
import type { Controller, Engine } from '@hawser/sdk/engine';
import type { FrontEnd } from '../names.js';
import type { Recycler } from './recycler-pod.js';

/** What every volume controller works with. */
export interface Context {
  readonly engine: Engine;
  readonly controller: Controller;
  readonly client: KubeClient;
  readonly events: EventRecorder;
  readonly frontEnds: readonly FrontEnd[];
  /** Where orders, recyclers and capacities are kept. */
  readonly namespace: string;
  readonly recycler: Recycler;
}

/** Runs `work`. If it fails, whoever describes the subject sees why, and the failure goes on to be retried. */
export async function explained<T>(
  { events }: Context,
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
