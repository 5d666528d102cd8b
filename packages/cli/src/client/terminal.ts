import { once } from 'node:events';
import { createInterface } from 'node:readline/promises';
import type { Job } from '@hawser/frontend-csi/client';
import { Refused, formatSize } from '@hawser/sdk';
import { printable } from '../output.js';
import type { Connection } from './connection.js';

const PROGRESS_MS = 1000;

/** Asks a person before something that cannot be undone. A script is not asked. */
export async function confirm(question: string, yes: boolean | undefined): Promise<void> {
  if (yes === true || !process.stdin.isTTY) return;
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const closed = once(terminal, 'close').then(() => '');
  const answer = await Promise.race([terminal.question(`${printable(question)} [y/N] `).catch(() => ''), closed]);
  terminal.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new Refused('The answer was not yes, so nothing was changed.');
}

/** Rewrites the terminal's last line. An empty text clears it. */
export function showStatus(text: string): void {
  const { isTTY, columns } = process.stderr;
  if (isTTY) process.stderr.write(`\r\x1b[K${printable(text).slice(0, (columns || 80) - 1)}`);
}

/** Prints a line that stays, in place of the status. */
export function showLine(text: string): void {
  showStatus('');
  process.stderr.write(`${printable(text)}\n`);
}

/** Such as "40% of 10Gi". */
export function describeProgress({ doneBytes, totalBytes }: Pick<Job, 'doneBytes' | 'totalBytes'>): string | undefined {
  if (doneBytes === undefined || !totalBytes) return undefined;
  return `${Math.min(100, Math.floor((100 * doneBytes) / totalBytes))}% of ${formatSize(totalBytes)}`;
}

/** While `work` takes long, shows on a terminal what `describe` says, or else what the driver is doing about `subject`. */
export async function withProgress<T>(
  { admin }: Connection,
  subject: string,
  work: Promise<T>,
  describe?: () => Promise<string | undefined> | string | undefined,
): Promise<T> {
  if (!process.stderr.isTTY) return work;
  const done = new AbortController();
  const step = async (): Promise<string | undefined> => {
    const { operations } = await admin.listOperations({}, { timeoutMs: PROGRESS_MS });
    const found = operations.find((operation) => operation.subject === subject);
    return found && `${found.operation}: ${found.step}`;
  };
  const show = async (): Promise<void> => {
    const text = (await describe?.()) ?? (await step());
    if (text !== undefined && !done.signal.aborted) showStatus(text);
  };
  const timer = setInterval(() => void show().catch(() => undefined), PROGRESS_MS);
  try {
    return await work;
  } finally {
    done.abort();
    clearInterval(timer);
    showStatus('');
  }
}
