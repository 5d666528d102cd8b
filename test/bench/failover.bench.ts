// The time from cutting a node's link to the first acknowledged write of its StatefulSet's pod on the other node, with the
// chart's defaults. Then one more cut, of a node with many volumes.
import { uptime } from 'node:os';
import { setTimeout as wait } from 'node:timers/promises';
import { otherThan } from '../lab/failover-cluster.js';
import { deployFailover } from '../lab/installed-failover.js';
import { startInstalled } from '../lab/installed.js';

const CUTS = Number(process.env.CUTS ?? 20);
const VOLUMES = 20;

/** A controller that was cut off trusts no probe until it has watched the cluster for 15 s again. */
const SETTLE_MS = 23_000;
const HEARTBEAT_MS = 3000;

const round = (seconds: number) => Math.round(seconds * 100) / 100;
const median = (values: number[]) => round(values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)]);
const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

export default async function failover() {
  const lab = await startInstalled({
    controllerFlags: '--pvclaimbinder-sync-period=1s',
    settings: { controllerReplicas: undefined },
  });
  try {
    const cluster = await deployFailover(lab);
    let mendedAt = uptime();

    /** `phase` spreads the cuts evenly over the time between two heartbeats. */
    const cut = async (lost: string, names: string[], phase: number) => {
      await wait(Math.max(SETTLE_MS - (uptime() - mendedAt) * 1000, 0));
      const heartbeat = [
        '-n',
        'hawser',
        'get',
        'lease',
        `hawser-ceph.node.${lost}`,
        '-o',
        'jsonpath={.spec.renewTime}',
      ];
      const sinceHeartbeat = -Date.parse(await lab.kube.kubectl(...heartbeat)) + Date.now();
      await wait(((2 + phase) * HEARTBEAT_MS - sinceHeartbeat) % HEARTBEAT_MS);
      // Before the command that cuts, so that the figure errs on the long side.
      const cutAt = uptime();
      await lab.kube.on('cp', ['ip', 'link', 'set', lost, 'down']);
      const writtenAt = [];
      for (const name of names) writtenAt.push((await cluster.writesOn(name, otherThan(lost), cutAt)).at);
      await lab.kube.on('cp', ['ip', 'link', 'set', lost, 'up']);
      mendedAt = uptime();
      await cluster.recovered(lost);
      const cleaningUpOnceBack = uptime() - mendedAt;
      const lines = (await cluster.logged()).filter(({ at }) => at > cutAt);
      const when = (matches) => lines.filter(matches).map(({ at }) => at - cutAt);
      return {
        tainted: when(({ reason }) => reason === 'FailoverStarted')[0],
        fenced: when(({ step }) => step === 'fenced'),
        deleted: when(({ reason }) => reason === 'FailedOver')[0],
        written: writtenAt.map((at) => at - cutAt),
        cleaningUpOnceBack,
      };
    };

    await cluster.startWriters('node1', ['db']);
    const cuts = [];
    let node = 'node1';
    for (; cuts.length < CUTS; node = otherThan(node)) {
      const { tainted, fenced, deleted, written, cleaningUpOnceBack } = await cut(node, ['db'], cuts.length / CUTS);
      const steps = {
        total: written[0],
        noticing: tainted,
        fencing: fenced[0] - tainted,
        deletingThePod: deleted - fenced[0],
        startingElsewhere: written[0] - deleted,
        cleaningUpOnceBack,
      };
      cuts.push(steps);
      console.error(
        `Cut ${cuts.length} of ${CUTS}:`,
        JSON.stringify(steps, (_key, it) => (it.toFixed ? round(it) : it)),
      );
    }

    const names = ['db', ...Array.from({ length: VOLUMES - 1 }, (_, index) => `w${index}`)];
    await cluster.startWriters(node, names.slice(1));
    const many = await cut(node, names, 0.5);

    const [lines, verdicts] = [await cluster.logged(), []];
    for (const name of names) verdicts.push(await cluster.judge(name, lines));
    cluster.stop();
    const { total, ...steps } = Object.fromEntries(
      Object.keys(cuts[0]).map((step) => [step, median(cuts.map((it) => it[step]))]),
    );
    return {
      medianSeconds: total,
      slowestSeconds: round(Math.max(...cuts.map((it) => it.total))),
      seconds: cuts.map((it) => round(it.total)),
      medianStepSeconds: steps,
      manyVolumes: {
        fenced: many.fenced.length,
        firstFenceSeconds: round(many.fenced[0]),
        firstToLastFenceSeconds: round(many.fenced.at(-1) - many.fenced[0]),
        allWriteSeconds: round(Math.max(...many.written)),
      },
      fences: sum(verdicts.map(({ fences }) => fences.length)),
      acknowledgedWrites: sum(verdicts.map(({ acknowledged }) => acknowledged)),
      lostWrites: sum(verdicts.map(({ lostWrites }) => lostWrites)),
      writesAfterFence: sum(verdicts.map(({ writesAfterFence }) => writesAfterFence)),
    };
  } catch (error) {
    console.error(await lab.report());
    throw error;
  } finally {
    await lab.stop();
  }
}
