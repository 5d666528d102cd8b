/** How long to wait after so many failures in a row. It doubles from 0.2 s, and varies so that nodes do not retry in step. */
export function backOff(failures: number, longestMs: number): number {
  return Math.min(100 * 2 ** failures, longestMs) * (1 - Math.random() / 4);
}
