import { createHash } from 'node:crypto';

/** A sequence of choices that its seed decides. Each actor has its own, so that timing does not reorder the draws. */
export class Random {
  private draws = 0;

  constructor(private readonly seed: string) {}

  fork(name: string) {
    return new Random(`${this.seed}/${name}`);
  }

  /** Both ends are included. */
  between(least: number, most: number) {
    const drawn = createHash('sha256').update(`${this.seed}#${this.draws++}`).digest().readUInt32BE();
    return least + (drawn % (most - least + 1));
  }

  oneIn(count: number) {
    return this.between(1, count) === 1;
  }

  pick<T>(items: readonly T[]): T | undefined {
    return items[this.between(0, Math.max(items.length - 1, 0))];
  }

  shuffle<T>(items: readonly T[]) {
    const left = [...items];
    return items.map(() => left.splice(this.between(0, left.length - 1), 1)[0]);
  }
}
