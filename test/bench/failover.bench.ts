// The time from cutting a node's link to the first acknowledged write of its StatefulSet's pod on the other node.
import { uptime } from 'node:os';
import { otherThan, startFailoverCluster } from '../lab/failover-cluster.js';
import { uptimeAt } from '../lab/failover-history.js';

const CUTS = 5;

const round = (seconds: number) => Math.round(seconds * 100) / 100;
const median = (values: number[]) => round(values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)]);

export default async function failover() {
  const cluster = await startFailoverCluster();
  try {
    await cluster.onlyOn('node1', () => cluster.deploy('db').then(() => cluster.writesOn('db', 'node1')));
    const cuts = [];
    while (cuts.length < CUTS) {
      const lost = cluster.nodeOf('db');
      // Before the command that cuts, so that the figure errs on the long side.
      const cutAt = uptime();
      const mend = await cluster.cutLink(lost);
      const { at: writtenAt } = await cluster.writesOn('db', otherThan(lost), cutAt);
      const mendedAt = uptime();
      await mend();
      await cluster.recovered(lost);

      const when = (matches) => uptimeAt(cluster.logged().findLast(matches).time);
      const taintedAt = when(({ reason }) => reason === 'FailoverStarted');
      const fencedAt = when(({ step }) => step === 'fenced');
      const deletedAt = when(({ reason }) => reason === 'FailedOver');
      cuts.push({
        total: writtenAt - cutAt,
        noticing: taintedAt - cutAt,
        fencing: fencedAt - taintedAt,
        deletingThePod: deletedAt - fencedAt,
        startingElsewhere: writtenAt - deletedAt,
        cleaningUpOnceBack: uptime() - mendedAt,
      });
      console.error(
        `Cut ${cuts.length} of ${CUTS}:`,
        JSON.stringify(cuts.at(-1), (_key, it) => (it.toFixed ? round(it) : it)),
      );
    }
    const { lostWrites, writesAfterFence, clean } = await cluster.retire('db');
    const { total, ...steps } = Object.fromEntries(
      Object.keys(cuts[0]).map((step) => [step, median(cuts.map((cut) => cut[step]))]),
    );
    return {
      medianSeconds: total,
      seconds: cuts.map((cut) => round(cut.total)),
      medianStepSeconds: steps,
      acknowledgedWrites: cluster.acknowledged('db').length,
      lostWrites,
      writesAfterFence,
      filesystemClean: clean,
    };
  } finally {
    await cluster.stop();
  }
}
