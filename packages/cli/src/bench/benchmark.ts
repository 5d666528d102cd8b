import { randomUUID } from 'node:crypto';
import { messageOf } from '@hawser/sdk';
import { showStatus } from '../client/terminal.js';
import type { CallPair, TestVolume } from './life-cycle.js';

/** The measurements of one CSI call. */
export interface CallStats {
  readonly call: string;
  readonly inFlight: number;
  readonly medianMs: number;
  readonly p99Ms: number;
  readonly perSecond: number;
}

/** Takes volumes through their life cycle, `inFlight` at a time, and leaves none behind. */
export class Benchmark {
  /** For each volume, how many calls must be undone, counting one that was only attempted. */
  private readonly depths = new Map<TestVolume, number>();
  private readonly steps: readonly { call: string; run: (testVolume: TestVolume) => Promise<void> }[];

  constructor(
    private readonly pairs: readonly CallPair[],
    private readonly volumes: number,
    private readonly inFlight: number,
    private readonly signal: AbortSignal,
  ) {
    const ups = pairs.map(([{ call, run }], depth) => ({
      call,
      run: async (testVolume: TestVolume): Promise<void> => {
        this.depths.set(testVolume, depth + 1);
        await run(testVolume);
      },
    }));
    const downs = pairs.map(([, { call, run }], depth) => ({
      call,
      run: async (testVolume: TestVolume): Promise<void> => {
        await run(testVolume);
        this.depths.set(testVolume, depth);
      },
    }));
    this.steps = [...ups, ...downs.reverse()];
  }

  /** Makes each call for all volumes before the next, which gives it a rate of its own. Then runs whole cycles. */
  async run(): Promise<CallStats[]> {
    try {
      const stats = [];
      const testVolumes = this.newVolumes();
      for (const { call, run } of this.steps) stats.push(await this.measure(call, testVolumes, run));
      const cycle = async (testVolume: TestVolume): Promise<void> => {
        for (const { run } of this.steps) await run(testVolume);
      };
      return [...stats, await this.measure('cycle', this.newVolumes(), cycle)];
    } finally {
      showStatus('');
      await this.cleanUp();
    }
  }

  private newVolumes(): TestVolume[] {
    return Array.from({ length: this.volumes }, () => ({ name: `bench-${randomUUID().slice(-12)}` }));
  }

  private async measure(
    call: string,
    testVolumes: TestVolume[],
    run: (testVolume: TestVolume) => Promise<void>,
  ): Promise<CallStats> {
    const { inFlight } = this;
    showStatus(`${call}, ${inFlight} in flight`);
    const waiting = [...testVolumes];
    const times: number[] = [];
    const failures: unknown[] = [];
    const work = async (): Promise<void> => {
      for (let testVolume; failures.length === 0 && (testVolume = waiting.pop());) {
        this.signal.throwIfAborted();
        const began = performance.now();
        await run(testVolume);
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
    for (const [testVolume, depth] of this.depths) {
      try {
        for (const [, down] of this.pairs.slice(0, depth).reverse()) await down.run(testVolume);
      } catch (error) {
        process.stderr.write(`hawser: Volume ${testVolume.name} was left behind: ${messageOf(error)}\n`);
      }
    }
  }
}

function rounded(value: number): number {
  return Number(value.toPrecision(3));
}
