import { formatSize } from '../../backend/size.js';
import { InvalidArgument, OutOfRange } from '../../errors.js';
import type { SizeRange } from '../api.js';

export const MIB = 2 ** 20;
export const DEFAULT_SIZE = 2 ** 30;
export const MAX_SIZE = 2 ** 50;

/** The smallest whole number of steps in the range that is no less than `minimum`. With no size asked, `fallback`. */
export function chooseSize(range: SizeRange, fallback: number, step: number = MIB, minimum: number = MIB): number {
  const required = range.required ?? 0;
  const limit = limitOf(range);
  if (required < 0 || limit < 0 || Number.isNaN(required + limit))
    throw new InvalidArgument('A size cannot be negative.');
  if (required > MAX_SIZE)
    throw new OutOfRange(`${formatSize(required)} is over the limit of ${formatSize(MAX_SIZE)}.`);
  if (required > limit) {
    throw new OutOfRange(`The size asked for, ${formatSize(required)}, is over its own limit of ${formatSize(limit)}.`);
  }
  const wanted = required || Math.min(fallback, Math.floor(limit / step) * step);
  const size = Math.ceil(Math.max(wanted, minimum) / step) * step;
  if (size > limit) {
    throw new OutOfRange(
      `The smallest size that would do is ${size} bytes, which is over the limit of ${limit}. Sizes are ${step === MIB ? 'whole MiB' : `multiples of ${formatSize(step)}`}.`,
    );
  }
  return size;
}

export function inRange(size: number, range: SizeRange): boolean {
  return size >= (range.required ?? 0) && size <= limitOf(range);
}

/** As in CSI, a limit of zero is none. */
export function limitOf({ limit }: SizeRange): number {
  return limit === undefined || limit === 0 ? Infinity : limit;
}

/** A request for just `maxSize` is granted, although that rounds up to a whole MiB. */
export function refuseOverMax(volume: string, size: number, maxSize: number | undefined): void {
  if (maxSize === undefined || size <= Math.ceil(maxSize / MIB) * MIB) return;
  throw new OutOfRange(
    `Volume ${volume} cannot have ${formatSize(size)}: the "maxSize" of its class is ${formatSize(maxSize)}.`,
  );
}
