import type { StatusObject } from '@grpc/grpc-js';
import { Status as status } from '@grpc/grpc-js/build/src/constants.js';
import { type ErrorCode, InvalidArgument, toHawserError } from '@hawser/sdk';

const CODES: Readonly<Record<ErrorCode, status>> = {
  InvalidArgument: status.INVALID_ARGUMENT,
  OutOfRange: status.OUT_OF_RANGE,
  NotFound: status.NOT_FOUND,
  AlreadyExists: status.ALREADY_EXISTS,
  InUse: status.FAILED_PRECONDITION,
  Refused: status.FAILED_PRECONDITION,
  NoSpace: status.RESOURCE_EXHAUSTED,
  PermissionDenied: status.PERMISSION_DENIED,
  Unsupported: status.UNIMPLEMENTED,
  Unavailable: status.UNAVAILABLE,
  Timeout: status.DEADLINE_EXCEEDED,
  Internal: status.INTERNAL,
};

/** UNIMPLEMENTED tells a caller never to make the call again, so CSI has other codes for what one volume cannot do. */
const CODES_BY_METHOD: Readonly<Record<string, Partial<typeof CODES>>> = {
  CreateVolume: { Unsupported: status.INVALID_ARGUMENT },
  CreateSnapshot: { Unsupported: status.INVALID_ARGUMENT },
  CreateVolumeGroupSnapshot: { Unsupported: status.FAILED_PRECONDITION },
  ControllerModifyVolume: { Unsupported: status.INVALID_ARGUMENT },
  ControllerPublishVolume: { Unsupported: status.INVALID_ARGUMENT },
  ControllerExpandVolume: { Unsupported: status.INVALID_ARGUMENT },
  NodeExpandVolume: { Unsupported: status.INVALID_ARGUMENT },
  NodeStageVolume: { Unsupported: status.FAILED_PRECONDITION },
  NodePublishVolume: { Unsupported: status.FAILED_PRECONDITION },
};

/** The message travels percent-encoded in a header, and clients drop headers over 8 KiB. */
const MAX_MESSAGE_BYTES = 2048;

/** A page token that Hawser did not issue. CSI requires ABORTED for it, so that the caller starts over. */
export class InvalidPageToken extends InvalidArgument {}

/** The status with which the call `method` reports an error. */
export function statusOf(method: string, thrown: unknown): Pick<StatusObject, 'code' | 'details'> {
  const { code, message } = toHawserError(thrown);
  return {
    code: thrown instanceof InvalidPageToken ? status.ABORTED : (CODES_BY_METHOD[method]?.[code] ?? CODES[code]),
    details: Buffer.from(message).toString('utf8', 0, MAX_MESSAGE_BYTES),
  };
}
