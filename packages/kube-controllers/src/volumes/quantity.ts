import { parseSize } from '@hawser/sdk';

/** The API server writes 1.1Gi as thousandths of a byte, with the suffix `m`. */
export function bytesOf({ storage = '0' }: Readonly<Record<string, string>> = {}): number {
  return storage.endsWith('m') ? Math.ceil(Number(storage.slice(0, -1)) / 1000) : parseSize(storage);
}

/** Exact, and in a unit that people read. The API server shortens it further where it can. */
export function quantityOf(bytes: number): string {
  return bytes % 2 ** 20 === 0 ? `${bytes / 2 ** 20}Mi` : String(bytes);
}
