// Moves, exports, imports, copies and rollbacks by real engines, on simulated machines. With `-t NAME`, SEEDS=7 replays one
// schedule and prints its history; SEEDS=1-2000 plays more, and has a kill at every effect.
import { expect, it } from '@jest/globals';
import { play, seeds, useProgram } from './simulation/program.js';

const [FAULTS, KILLS] = [seeds(50), seeds(56)];

useProgram();

it(
  `keeps one whole volume in charge, and leaves nothing, in ${FAULTS.count} schedules of faults`,
  async () => {
    const { failures, played, reasons } = await play('transfers', FAULTS);
    expect(failures).toEqual([]);
    expect(played).toBe(FAULTS.count);
    if (FAULTS.count >= 50)
      expect(reasons).toEqual(expect.arrayContaining(['move done', 'move cancelled', 'move failed', 'a node left']));
  },
  60_000 + FAULTS.count * 1000,
);

it(
  `does so after ${KILLS.count} kills, each just before or just after an effect`,
  async () => {
    const { failures, played } = await play('kills', KILLS);
    expect(failures).toEqual([]);
    expect(played).toBe(KILLS.count);
  },
  60_000 + KILLS.count * 1000,
);

it("catches a storage system that drops a volume's mark, or skips the changes of a round", async () => {
  const { violations } = await play('transfers', { first: 1, last: 12 }, '--broken=storage');
  for (const kind of ['two mountable copies', 'lacks acknowledged writes']) expect(violations).toContain(kind);
});
