import { toHawserError } from '@hawser/sdk';
import type { Caller, Controller, VolumeOrigin } from '@hawser/sdk/engine';

/** A request for a volume or a snapshot that has failed. */
export interface FailedRequest {
  readonly kind: 'volume' | 'snapshot';
  readonly name: string;
  /** What it was to be a copy of. */
  readonly source: VolumeOrigin | undefined;
  /** There may have been an earlier attempt, whose outcome is unknown. */
  readonly resumed: boolean;
  readonly error: unknown;
}

/** Whether the attempt has ended, and repeating it is unlikely to help. After any other error it may still be under way. */
export function isFinal(error: unknown): boolean {
  return isFinalCode(toHawserError(error).code);
}

export function isFinalCode(code: string): boolean {
  return !['Unavailable', 'Timeout'].includes(code);
}

/** Whether it is certain that no attempt created anything, so that the record of the request can be deleted. */
export async function noAttemptCreated(
  controller: Controller,
  request: FailedRequest,
  caller: Caller,
): Promise<boolean> {
  const { kind, name, source, resumed, error } = request;
  const { code, nothingCreated } = toHawserError(error);
  // A listing with the wrong credentials would prove nothing about an earlier attempt.
  if (code === 'PermissionDenied') return !resumed;
  // NotFound may also mean that the node that was creating it has left the cluster.
  const refused = code === 'NotFound' ? await isGone(controller, source, caller) : nothingCreated;
  if (!refused || !resumed) return refused;
  const listing = kind === 'volume' ? controller.listVolumes(caller) : controller.listSnapshots(caller);
  return listing.then(
    (all) => all.every((made) => made.name !== name),
    () => false,
  );
}

async function isGone(controller: Controller, source: VolumeOrigin | undefined, caller: Caller): Promise<boolean> {
  if (!source) return false;
  try {
    await controller[source.kind === 'volume' ? 'getVolume' : 'getSnapshot']({ handle: source.handle }, caller);
    return false;
  } catch (error) {
    return toHawserError(error).code === 'NotFound';
  }
}
