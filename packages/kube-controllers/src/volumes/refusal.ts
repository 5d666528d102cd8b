import { type ErrorCode, toHawserError } from '@hawser/sdk';
import type { Caller, Controller, VolumeOrigin } from '@hawser/sdk/engine';

/** A request for a volume or a snapshot that has failed. */
export interface FailedRequest {
  readonly kind: 'volume' | 'snapshot';
  readonly name: string;
  /** What it was to be a copy of. */
  readonly source: VolumeOrigin | undefined;
  /** An earlier attempt ended with no answer, or may have. */
  readonly resumed: boolean;
  readonly error: unknown;
}

/** With these, the attempt that failed has made nothing. They say nothing of an earlier one. */
const REFUSALS: readonly ErrorCode[] = ['NoSpace', 'InvalidArgument', 'OutOfRange', 'Unsupported'];

/** Whether it is certain that nothing was made, so that the record of the request can go. */
export async function madeNothing(controller: Controller, request: FailedRequest, caller: Caller): Promise<boolean> {
  const { kind, name, source, resumed, error } = request;
  const { code } = toHawserError(error);
  if (code === 'PermissionDenied') return !resumed;
  // NotFound may also mean that the node which was at work on it has left the cluster.
  const refused = code === 'NotFound' ? await isGone(controller, source, caller) : REFUSALS.includes(code);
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
