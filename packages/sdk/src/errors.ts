import { inspect } from 'node:util';
import { isNativeError } from 'node:util/types';

/** Every kind of failure. */
export const ERROR_CODES = [
  'InvalidArgument',
  'OutOfRange',
  'NotFound',
  'AlreadyExists',
  'InUse',
  'Refused',
  'NoSpace',
  'PermissionDenied',
  'Unsupported',
  'Unavailable',
  'Timeout',
  'Internal',
] as const;

/** What kind of failure an error is. Each front end maps these to its protocol in one table. */
export type ErrorCode = (typeof ERROR_CODES)[number];

/** An error whose message is fit to show: what failed, why, and what to do next. */
export class HawserError extends Error {
  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
    this.name = code;
  }

  /** Whether the attempt that failed is sure to have created no volume or snapshot. An earlier attempt may have. */
  get nothingCreated(): boolean {
    return ['NoSpace', 'InvalidArgument', 'OutOfRange', 'Unsupported', 'PermissionDenied'].includes(this.code);
  }
}

/** The request is wrong, and will be whenever it is repeated. */
export class InvalidArgument extends HawserError {
  constructor(message: string, options?: ErrorOptions) {
    super('InvalidArgument', message, options);
  }
}

/** No volume can have the size that was asked for. */
export class OutOfRange extends HawserError {
  constructor(message: string, options?: ErrorOptions) {
    super('OutOfRange', message, options);
  }
}

/** The volume, snapshot or node does not exist. For a missing pool, use `InvalidArgument` or `Unavailable`. */
export class NotFound extends HawserError {
  constructor(message: string, options?: ErrorOptions) {
    super('NotFound', message, options);
  }
}

/** Something else has that name or path. */
export class AlreadyExists extends HawserError {
  constructor(message: string, options?: ErrorOptions) {
    super('AlreadyExists', message, options);
  }
}

/** Somebody is using the volume. The message says who. */
export class InUse extends HawserError {
  constructor(message: string, options?: ErrorOptions) {
    super('InUse', message, options);
  }
}

/** Going on could harm data, or something else has to happen first. */
export class Refused extends HawserError {
  constructor(message: string, options?: ErrorOptions) {
    super('Refused', message, options);
  }
}

/** The pool is full, or no node that the request allows has room. */
export class NoSpace extends HawserError {
  constructor(message: string, options?: ErrorOptions) {
    super('NoSpace', message, options);
  }
}

/** The credentials are wrong, or lack a right. */
export class PermissionDenied extends HawserError {
  constructor(message: string, options?: ErrorOptions) {
    super('PermissionDenied', message, options);
  }
}

/** The back end does not have this ability. */
export class Unsupported extends HawserError {
  constructor(message: string, options?: ErrorOptions) {
    super('Unsupported', message, options);
  }
}

/** Something cannot be reached, or is too busy. The same request may work later. */
export class Unavailable extends HawserError {
  constructor(message: string, options?: ErrorOptions) {
    super('Unavailable', message, options);
  }
}

/** The deadline passed. The work may or may not have been done. */
export class Timeout extends HawserError {
  constructor(message: string, options?: ErrorOptions) {
    super('Timeout', message, options);
  }
}

const SYSTEM_ERRORS: Readonly<Record<string, ErrorCode>> = {
  ENOSPC: 'NoSpace',
  EDQUOT: 'NoSpace',
  EFBIG: 'OutOfRange',
  EACCES: 'PermissionDenied',
  EPERM: 'PermissionDenied',
  EBUSY: 'InUse',
  EROFS: 'Unavailable',
  EIO: 'Unavailable',
};

/** The `code` of a system error, such as `ENOENT`. */
export function errnoOf(error: unknown): string | undefined {
  return typeof error === 'object' && error !== null && 'code' in error && typeof error.code === 'string'
    ? error.code
    : undefined;
}

/** For `catch`: a missing file is an answer, and any other failure is not. */
export function undefinedIfMissing(error: unknown): undefined {
  if (errnoOf(error) === 'ENOENT') return undefined;
  throw error;
}

/** Turns whatever was thrown into a typed error. */
export function toHawserError(thrown: unknown): HawserError {
  if (thrown instanceof HawserError) return thrown;
  const code = SYSTEM_ERRORS[errnoOf(thrown) ?? ''] ?? 'Internal';
  return new HawserError(code, messageOf(thrown), { cause: thrown });
}

/** The message of whatever was thrown. */
export function messageOf(thrown: unknown): string {
  if (typeof thrown === 'string') return thrown;
  const hasMessage = typeof thrown === 'object' && thrown !== null && 'message' in thrown;
  return hasMessage && typeof thrown.message === 'string' ? thrown.message : `${inspect(thrown)} was thrown.`;
}

/** The stack of an error and of each of its causes. Their other fields are left out, since those may hold a request's headers. */
export function traceOf(thrown: unknown): string {
  const chain = new Set<unknown>();
  for (let link = thrown; link !== undefined && !chain.has(link); link = Reflect.get(Object(link), 'cause'))
    chain.add(link);
  return [...chain]
    .map((link) => (isNativeError(link) ? link.stack : undefined) ?? messageOf(link))
    .join('\nCaused by: ');
}

/** For `catch`: turns `NotFound` into `undefined`, and throws anything else. */
export function unlessNotFound(error: unknown): undefined {
  if (toHawserError(error).code !== 'NotFound') throw error;
  return undefined;
}
