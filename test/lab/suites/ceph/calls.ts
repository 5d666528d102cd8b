import backend from '@hawser/backend-ceph';
import { type Call, Refused, backgroundCall, createLogger, parseSettings } from '@hawser/sdk';
import { MIB } from './harness.js';

// For calling the back end itself, and getting between its calls to Ceph.

export const healthy = () => backgroundCall(createLogger('silent'), new AbortController().signal);

export const specOf = (name: string, given: Record<string, string>, size = 8 * MIB) => ({
  name,
  size,
  parameters: parseSettings(backend.parameters!, given, 'parameter'),
  topology: [],
  labels: () => ({ own: 'yes' }),
});

/** Runs `work` as a process that dies before its `point`th call to Ceph. Says whether it got that far. */
export async function diesAt(point: number, work: (call: Call) => Promise<unknown>) {
  let [steps, last] = [0, ''];
  const step: Call['step'] = (description, inner) => {
    // However often it asks how a copy is getting on, that is one point.
    if (description !== last || !description.includes('clone status')) steps++;
    last = description;
    return steps >= point ? Promise.reject(new Error('killed')) : inner();
  };
  await work({ ...healthy(), step }).catch((error) => {
    if (steps < point) throw error;
  });
  return steps >= point;
}

/** A call that stalls before its first step that matches, for as long as `meanwhile` takes. */
export function stallingAt(pattern: RegExp, meanwhile: () => Promise<unknown>): Call {
  let stalled = false;
  const step: Call['step'] = async (description, inner) => {
    if (!stalled && pattern.test(description)) {
      stalled = true;
      await meanwhile();
    }
    return inner();
  };
  return { ...healthy(), step };
}

/** A call whose process dies after its first step that matches. */
export function dyingAfter(pattern: RegExp): Call {
  let dead = false;
  const step: Call['step'] = async (description, inner) => {
    if (dead) throw new Error('killed');
    const result = await inner();
    dead ||= pattern.test(description);
    return result;
  };
  return { ...healthy(), step };
}

/** The call of a job that is cancelled just after its first step that matches. */
export function cancelledAfter(pattern: RegExp): Call {
  const controller = new AbortController();
  const step: Call['step'] = async (description, inner) => {
    const result = await inner();
    if (pattern.test(description)) controller.abort(new Refused('The job was cancelled.'));
    return result;
  };
  return { ...healthy(), step, signal: controller.signal };
}
