// Real engines and the real failover controller, on simulated machines. SEEDS=7 replays one schedule and prints its
// history; SEEDS=1001-50000 plays more.
import { expect, it } from '@jest/globals';
import { play, seeds, useProgram } from './simulation/program.js';

const SEEDS = seeds(1000);

useProgram();

it(
  `loses no write, raises no false alarm and settles again, in ${SEEDS.count} schedules of faults`,
  async () => {
    const { failures, played } = await play('failover', SEEDS);
    expect(failures).toEqual([]);
    expect(played).toBe(SEEDS.count);
  },
  60_000 + SEEDS.count * 200,
);

it('catches a storage system that only pretends to fence, in schedules that take every step of a failover', async () => {
  const { violations, reasons } = await play('failover', { first: 1, last: 60 }, '--broken=fences');
  for (const kind of ['landed after its fence', 'had two writers', 'acknowledged writes'])
    expect(violations).toContain(kind);
  expect(reasons).toEqual(
    expect.arrayContaining([
      'FailoverStarted',
      'Fencing',
      'Fenced',
      'FailedOver',
      'FailoverSkipped',
      'Unfenced',
      'NodeRecovered',
    ]),
  );
});

it('catches probes that never connect, by false alarms and by slow failovers', async () => {
  const { violations } = await play('failover', { first: 1, last: 60 }, '--broken=probes');
  for (const kind of ['A false alarm', 'Too soon', 'did not move in time']) expect(violations).toContain(kind);
});

it('catches witnesses that deny reaching a node', async () => {
  const { violations } = await play('failover', { first: 1, last: 200 }, '--broken=witnesses');
  expect(violations).toContain('A false alarm');
});
