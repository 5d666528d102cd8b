import { InvalidArgument } from '../errors.js';

const PREFIXES = 'KMGTPE';

/**
 * Reads a size such as `10Gi`, `500M` or `1e9`, in bytes. `Ki`, `Mi`, … are powers of 1024. `k`, `M`, … are powers of
 * 1000 as in Kubernetes, or of 1024 as in ZFS if `plainUnit` says so.
 */
export function parseSize(text: string, plainUnit: 1000 | 1024 = 1000): number {
  const match = /^(\d+(?:\.\d+)?(?:e\d+)?) ?(?:([KMGTPE])(i)?)?B?$/i.exec(text.trim());
  if (!match) throw new InvalidArgument(`"${text}" is not a size. Write it as 10Gi, 500M or a number of bytes.`);
  const [, amount, prefix, binary] = match;
  const power = prefix ? PREFIXES.indexOf(prefix.toUpperCase()) + 1 : 0;
  // Rounding to 15 digits first keeps 1.1k from becoming 1101 bytes.
  const exact = Number(amount) * (binary ? 1024 : plainUnit) ** power;
  const bytes = Number.isInteger(exact) ? exact : Math.ceil(Number(exact.toPrecision(15)));
  if (!Number.isSafeInteger(bytes)) throw new InvalidArgument(`"${text}" is too large to be a size.`);
  return bytes;
}

/** Writes a size for people, as `10Gi` or `1.5Mi`. */
export function formatSize(bytes: number): string {
  let power = 0;
  while (power < PREFIXES.length && bytes >= 1024 ** (power + 1)) power += 1;
  return power === 0 ? `${bytes}B` : `${Number((bytes / 1024 ** power).toFixed(2))}${PREFIXES.charAt(power - 1)}i`;
}
