import { randomUUID } from 'node:crypto';
import { messageOf } from '@hawser/sdk';
import { showStatus } from '../remote/terminal.js';
import type { Layer, Subject } from './life-cycle.js';

/** How one call did. */
export interface Figures {
  readonly call: string;
  readonly inFlight: number;
  readonly medianMs: number;
  readonly p99Ms: number;
  readonly perSecond: number;
}

/** Takes volumes through their life, a number at a time, and leaves none behind. */
export class Trial {
  /** How many layers each volume may have, counting one that was only attempted. */
  private readonly depths = new Map<Subject, number>();
  private readonly steps: readonly { call: string; run: (subject: Subject) => Promise<void> }[];

  constructor(
    private readonly layers: readonly Layer[],
    private readonly volumes: number,
    private readonly inFlight: number,
    private readonly signal: AbortSignal,
  ) {
    const ups = layers.map(([{ call, run }], depth) => ({
      call,
      run: async (subject: Subject): Promise<void> => {
        this.depths.set(subject, depth + 1);
        await run(subject);
      },
    }));
    const downs = layers.map(([, { call, run }], depth) => ({
      call,
      run: async (subject: Subject): Promise<void> => {
        await run(subject);
        this.depths.set(subject, depth);
      },
    }));
    this.steps = [...ups, ...downs.reverse()];
  }

  /** Makes each call for all volumes before the next, which gives it a rate of its own. Then runs whole cycles. */
  async run(): Promise<Figures[]> {
    try {
      const figures = [];
      const subjects = this.newSubjects();
      for (const { call, run } of this.steps) figures.push(await this.measure(call, subjects, run));
      const cycle = async (subject: Subject): Promise<void> => {
        for (const { run } of this.steps) await run(subject);
      };
      return [...figures, await this.measure('cycle', this.newSubjects(), cycle)];
    } finally {
      showStatus('');
      await this.cleanUp();
    }
  }

  private newSubjects(): Subject[] {
    return Array.from({ length: this.volumes }, () => ({ name: `bench-${randomUUID().slice(-12)}` }));
  }

  private async measure(call: string, subjects: Subject[], run: (subject: Subject) => Promise<void>): Promise<Figures> {
    const { inFlight } = this;
    showStatus(`${call}, ${inFlight} in flight`);
    const waiting = [...subjects];
    const times: number[] = [];
    const failures: unknown[] = [];
    const work = async (): Promise<void> => {
      for (let subject; failures.length === 0 && (subject = waiting.pop());) {
        this.signal.throwIfAborted();
        const began = performance.now();
        await run(subject);
        times.push(performance.now() - began);
      }
    };
    const start = performance.now();
    await Promise.all(Array.from({ length: inFlight }, () => work().catch((error: unknown) => failures.push(error))));
    if (failures.length > 0) throw failures[0];
    const perSecond = rounded((1000 * times.length) / (performance.now() - start));
    times.sort((a, b) => a - b);
    const percentile = (share: number): number => rounded(times[Math.ceil(share * times.length) - 1] ?? 0);
    return { call, inFlight, medianMs: percentile(0.5), p99Ms: percentile(0.99), perSecond };
  }

  private async cleanUp(): Promise<void> {
    for (const [subject, depth] of this.depths) {
      try {
        for (const [, down] of this.layers.slice(0, depth).reverse()) await down.run(subject);
      } catch (error) {
        process.stderr.write(`hawser: Volume ${subject.name} was left behind: ${messageOf(error)}\n`);
      }
    }
  }
}

function rounded(figure: number): number {
  return Number(figure.toPrecision(3));
}
